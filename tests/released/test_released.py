"""What docs/formats.md promises, held against the files that each release wrote.

When one of these fails, mend the code: the files are what users have. Their text is model-written.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from gpt2zh.cli import app
from gpt2zh.version import VERSION
from tests.released import observe
from tests.released.interface import public_interface
from tests.support.runs import Run, command

SETS = sorted(file.parent for file in Path(__file__).parent.glob("*/expected.json"))
# Another CPU sums in another order: without vector instructions the logits move by 2e-6, and the gpt2 run's fp16
# losses by 1e-4. An optimizer that forgot its momentum would move the losses by 1e-2.
LOGIT_TOLERANCE = 1e-4
LOSS_TOLERANCE = {"gpt2": 1e-3, "modern": 1e-4}
each_run = pytest.mark.parametrize("name", observe.RUNS)


@pytest.fixture(params=SETS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    """A copy, which no test can harm."""
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_bytes())


def gpt2zh(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def assert_same_model(model, name, stored, expected):
    wanted = expected["runs"][name]
    assert observe.ids(model, expected["texts"]) == wanted["tokenizer"]
    logits = load_file(stored / "expected-logits.safetensors")[name]
    torch.testing.assert_close(observe.logits(model, wanted["logits_of"]), logits, rtol=0, atol=LOGIT_TOLERANCE)
    assert observe.greedy_text(model, expected["prompt"]) == wanted["greedy_text"]


def test_this_version_has_its_set():
    assert VERSION in [folder.name for folder in SETS], "python -m tests.released.write"


def test_no_set_names_a_folder_of_the_machine_that_wrote_it(stored):
    for file in filter(Path.is_file, stored.rglob("*")):
        assert not re.search(rb"/(home|root|tmp|usr|work|Users)/|site-packages", file.read_bytes()), file


def test_nothing_public_has_disappeared(stored):
    promised = (stored / "interface.txt").read_text(encoding="utf-8").splitlines()
    assert promised and sorted(set(promised) - set(public_interface(stored / "gpt2/model.safetensors"))) == []


def test_tokenizers_give_the_same_ids(stored, expected):
    found = {folder.name: observe.ids(folder, expected["texts"]) for folder in (stored / "tokenizers").iterdir()}
    assert found == expected["tokenizers"]


def test_a_packed_folder_gives_the_same_samples(stored, expected):
    assert observe.samples(stored / "data") == expected["samples"]


def test_a_cleaned_folder_packs_into_the_same_ids(stored, tmp_path):
    gpt2zh("pack", stored / "corpus", "--tokenizer", stored / "data", "--out", tmp_path / "data")
    before, now = ({file.name: file.read_bytes() for file in at.glob("data/*.bin")} for at in (stored, tmp_path))
    assert len(before) == 2 and now == before


@each_run
def test_a_single_file_gives_the_same_logits(stored, expected, name):
    assert_same_model(stored / name / "model.safetensors", name, stored, expected)


@each_run
def test_a_checkpoint_converts(stored, expected, name, tmp_path):
    (checkpoint,) = (stored / name).glob("checkpoints/step-*")
    gpt2zh("convert", checkpoint.rename(tmp_path / "alone"), "--out", tmp_path / "model.safetensors")
    assert_same_model(tmp_path / "model.safetensors", name, stored, expected)


@pytest.mark.parametrize(("name", "ranks"), [("gpt2", 2), ("modern", 1)])
def test_a_checkpoint_resumes(stored, expected, name, ranks, tmp_path):
    """The first loss depends on the weights and the place in the data, and the next on the optimizer's state."""
    earlier, resumed = Run(stored / name, None).series(), observe.resume(stored / name, tmp_path, ranks)
    assert "Resuming from" in resumed.output and resumed.series()[: len(earlier)] == earlier
    wanted = expected["runs"][name]["losses_after_resuming"]
    assert resumed.series()[len(earlier) :] == pytest.approx(wanted, abs=LOSS_TOLERANCE[name])


def test_the_report_opens_the_runs(stored, tmp_path):
    gpt2zh("report", *(stored / name for name in observe.RUNS), "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Kept 8 of 10 documents" in page
    for name in observe.RUNS:
        assert f"{min(Run(stored / name, None).series('val/loss')):.3f}" in page


@pytest.mark.drill
def test_run_continues_the_folder_that_it_made(stored):
    run = Run(stored / "gpt2", None)
    logged = run.steps()
    again = ["run", "text.jsonl", "--out=gpt2", "--config=gpt2/config.yaml", f"train.steps={logged[-1] + 1}"]
    assert "Resuming from" in command("gpt2zh", *again, cwd=stored).stderr
    assert run.steps() == [*logged, logged[-1] + 1]
