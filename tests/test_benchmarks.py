import re

import pytest

from tests.support.runs import command

pytestmark = pytest.mark.drill


def test_a_short_fault_drill_ends_with_the_unbroken_weights():
    output = command("python", "-m", "benchmarks.fault_drill", "--kills=12").stdout
    assert len(re.findall("identical after 3 kills, resumed from [1-9]", output)) == 4 and "inside a save" in output


def test_the_gpu_check_runs_shrunken_on_a_cpu():
    output = command("python", "-m", "benchmarks.gpu_check").stdout
    assert int(re.search(r"(\d+) passed", output)[1]) >= 9
    assert re.search(r"speed ratio: \d", output) and re.search(r"time ratio: \d", output)
