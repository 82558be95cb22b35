import json
import os
import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import save_file

import gpt2zh
from gpt2zh.disk import checksum
from gpt2zh.errors import UserError
from gpt2zh.interop import zero_checkpoint
from gpt2zh.interop.sources import open_model
from gpt2zh.model import file as model_file
from gpt2zh.train.loop import Trainer
from tests.support.runs import MUON, Run, command

IDS = [1, 700, 5, 1299, 42]


@pytest.fixture(scope="module")
def run(tmp_path_factory, packed):
    return Run(tmp_path_factory.mktemp("run"), packed, {"checkpoint.every": 4}).train(ranks=2)


def note_live_logits(file):
    finish = Trainer._finish

    def noting(trainer):
        with torch.no_grad():
            logits = trainer.engine(torch.tensor([IDS]))[0]
        if trainer.ranks.is_main:
            torch.save(logits, file)
        finish(trainer)

    Trainer._finish = noting


@pytest.mark.parametrize(("settings", "ranks"), [({}, 1), (MUON, 2), ({}, 4), ({**MUON, "train.zero_stage": 3}, 2)])
def test_the_converted_file_gives_the_live_models_logits(new_run, tmp_path, settings, ranks):
    run = new_run(settings).train(ranks=ranks, prelude=partial(note_live_logits, tmp_path / "live.pt"))
    model_file.write_model_file(open_model(run.checkpoint(8)), tmp_path / "model.safetensors")
    shutil.rmtree(run.out)
    logits = gpt2zh.load(tmp_path / "model.safetensors").logits(IDS)
    torch.testing.assert_close(logits, torch.load(tmp_path / "live.pt"), rtol=0, atol=1e-6)


def test_deepspeeds_own_tool_reads_the_same_weights(run):
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    theirs = get_fp32_state_dict_from_zero_checkpoint(str(run.out / "checkpoints"))
    assert theirs.pop("head.weight").equal(theirs["tokens.weight"])
    torch.testing.assert_close(dict(theirs), run.weights(), rtol=0, atol=0)


def test_convert_and_generate_need_no_deepspeed_and_only_that_file(run, tmp_path):
    (tmp_path / "deepspeed.py").write_text("raise ImportError")
    without = {"PYTHONPATH": str(tmp_path)}
    checkpoint, file = shutil.copytree(run.checkpoint(4), tmp_path / "copy"), tmp_path / "模 型.safetensors"
    command("python", "tools/convert_checkpoint.py", checkpoint, "--out", file, env=without)
    shutil.rmtree(checkpoint)
    done = command("gpt2zh", "generate", file, "--prompt", "春天", "--temperature=0", "--max-new-tokens=5", env=without)
    assert done.stdout == gpt2zh.load(run.checkpoint(4)).generate("春天", temperature=0, max_new_tokens=5) + "\n"
    assert not done.stderr


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_opening_a_checkpoint_runs_no_code_from_it(run, new_run, tmp_path):
    checkpoint = shutil.copytree(run.checkpoint(8), tmp_path / "theirs")
    shard = next(checkpoint.glob("*rank_1*"))
    torch.save({"optimizer_state_dict": MakesAFolder(tmp_path / "ran")}, shard)
    manifest = zero_checkpoint.ZeroCheckpoint(run.checkpoint(8)).manifest
    manifest["files"][shard.name] = checksum(shard)
    (checkpoint / "checkpoint.json").write_text(zero_checkpoint.seal(manifest))
    with pytest.raises(UserError, match="could run code"):
        gpt2zh.load(checkpoint)
    assert "could run code" in new_run({"train.init_from": checkpoint}).refuse(ranks=2)
    assert not (tmp_path / "ran").exists()


def test_newer_formats_are_refused_by_name(run, tmp_path, monkeypatch):
    checkpoint = shutil.copytree(run.checkpoint(8), tmp_path / "newer")
    manifest = zero_checkpoint.ZeroCheckpoint(checkpoint).manifest
    (checkpoint / "checkpoint.json").write_text(zero_checkpoint.seal(manifest | {"version": 99}))
    save_file({}, tmp_path / "newer.safetensors", {"gpt2zh": json.dumps({"version": 99})})
    for source in (checkpoint, tmp_path / "newer.safetensors"):
        with pytest.raises(UserError, match="format version 99"):
            gpt2zh.load(source)


def test_what_is_no_model_is_explained_and_never_overwritten(run, tmp_path):
    (tmp_path / "cut").write_bytes((run.out / "model.safetensors").read_bytes()[:-10])
    (tmp_path / "notes").write_text("mine")
    for name, advice in [
        ("cut", "cut short"),
        ("notes", "not a gpt2zh model"),
        ("no", "not exist"),
        (".", "no checkp"),
    ]:
        with pytest.raises(UserError, match=advice):
            gpt2zh.load(tmp_path / name)
    with pytest.raises(UserError, match="holds something else"):
        model_file.write_model_file(open_model(run.out), tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
