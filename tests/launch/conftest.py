import pytest

from tests.support.cluster import two_nodes
from tests.support.runs import Run

# Long enough to be interrupted in the middle, at a rate too low to amplify rounding.
LONG = {"train.steps": 100, "checkpoint.every": 5, "optim.lr": 1e-3}


@pytest.fixture
def cluster(tmp_path):
    with two_nodes(tmp_path / "cluster") as made:
        yield made


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, packed):
    """The losses of one process that nothing disturbs."""
    return Run(tmp_path_factory.mktemp("unbroken"), packed, LONG).train().series()


@pytest.fixture
def long_run(packed):
    return lambda out: Run(out, packed, LONG)
