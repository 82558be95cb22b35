import pytest

from tests.support.runs import command

SCRIPT = """
import contextlib, pathlib
from gpt2zh.errors import UserError
from gpt2zh.train.ranks import Ranks

def gloo_threads():
    return sum("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))

ranks = Ranks()
assert gloo_threads()
with contextlib.suppress(UserError):
    ranks.{ending}
assert not gloo_threads()
"""


@pytest.mark.parametrize("ending", ["leave()", "fail('a mistake')"])
def test_no_gloo_thread_outlives_the_job(ending):
    assert command("python", "-c", SCRIPT.format(ending=ending)).stderr == ""
