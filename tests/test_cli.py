import pytest

from tests.support.runs import ROOT, command


def test_help_loads_no_heavy_library():
    imports = command("python", "-X", "importtime", "-m", "gpt2zh", "--help").stderr
    assert "typer" in imports and not any(name in imports for name in ("torch", "numpy", "pydantic"))


@pytest.mark.parametrize(
    "script", [*sorted(ROOT.glob("tools/*.py")), ROOT / "train_ddp.py"], ids=lambda path: path.name
)
def test_each_script_is_its_command(script):
    assert "Example: " in command("python", script, "--help").stdout
