import re
import shutil
from types import SimpleNamespace

import pytest
import torch

import gpt2zh
from gpt2zh.workflows.run import choose
from gpt2zh.workflows.sample import compose_sample
from tests.support.runs import Run, command, snapshot

SMALL = ["model.n_layer=1", "model.block_size=32", "train.precision=fp32", "wandb.mode=disabled"]


def test_run_chains_the_stages_skips_them_later_and_guards_the_run(tmp_path):
    texts, out = tmp_path / "我的 文本", tmp_path / "输出"
    texts.mkdir()
    for number, text in enumerate(compose_sample()[:60]):
        (texts / f"{number}.txt").write_text(text, encoding="utf-8")
    done = command("gpt2zh", "run", texts, "--out", out, *SMALL, "train.steps=3")
    assert done.stdout == f"{out / 'model.safetensors'}\n" and "Chose the demo preset" in done.stderr
    assert "Kept 60 of 60 documents" in (out / "report.html").read_text(encoding="utf-8")
    assert gpt2zh.load(out).generate("春天", max_new_tokens=3).startswith("春天")

    made = {file: file.stat().st_mtime_ns for file in out.glob("*/manifest.json")}
    assert "train.steps: 3 → 5" in command("gpt2zh", "run", texts, "--out", out, *SMALL, "train.steps=5").stderr
    assert len(made) == 3 and made == {file: file.stat().st_mtime_ns for file in made}
    assert Run(out, None).checkpoints()[-1] == 5

    texts, out = texts.rename(tmp_path / "moved texts"), out.rename(tmp_path / "moved")
    assert "already finished" in command("gpt2zh", "run", texts, "--out", out, *SMALL, "train.steps=5").stderr

    before = snapshot(out)
    (texts / "new.txt").write_text(compose_sample()[99], encoding="utf-8")
    refused = command("gpt2zh", "run", texts, "--out", out, *SMALL, check=False)
    assert refused.returncode == 1 and "trained on other files" in refused.stderr and snapshot(out) == before


def test_stages_made_by_hand_are_not_replaced(tmp_path, sample_corpus, packed):
    shutil.copytree(packed, tmp_path / "work/data")
    before = snapshot(tmp_path)
    done = command("gpt2zh", "run", sample_corpus, "--out=~/work", env={"HOME": str(tmp_path)}, check=False)
    assert "already holds something else (data)" in done.stderr and snapshot(tmp_path) == before


def test_a_mistake_gets_one_message_and_no_traceback(tmp_path, sample_corpus):
    out = tmp_path / "out"
    for arguments, advice, leaves_a_folder in [
        ([sample_corpus, "optim.rl=1"], "`optim.lr`", False),
        ([tmp_path / "missing"], "missing", False),
        ([sample_corpus, "--ranks=2", "train.global_batch_size=4096"], "too small", True),
    ]:
        done = command("gpt2zh", "run", *arguments, "--out", out, check=False)
        assert done.returncode == 1 and done.stderr.count("error") == 1 and "Traceback" not in done.stderr
        assert advice in done.stderr.splitlines()[-1] and out.exists() == leaves_a_folder
        shutil.rmtree(out, ignore_errors=True)


@pytest.mark.parametrize(
    ("tokens", "gpu", "width"),
    [(3e5, False, 128), (2e7, False, 256), (5e9, False, 256), (5e8, True, 768), (5e9, True, 1024)],
)
def test_the_preset_suits_the_corpus_and_the_hardware(monkeypatch, tokens, gpu, width):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    chosen = choose(SimpleNamespace(train=range(int(tokens)), tokenizer=SimpleNamespace(vocab_size=8192)), {}, ranks=7)
    trained = chosen["train.steps"] * int(chosen["train.global_batch_size"]) * int(chosen["model.block_size"])
    assert int(chosen["model.n_embd"]) == width and trained < 4.1 * tokens
    assert trained > tokens if gpu else trained < 2e7
    assert chosen["train.global_batch_size"] % 7 == 0


@pytest.mark.drill
def test_the_demo_ends_in_readable_chinese(tmp_path):
    done = command("gpt2zh", "demo", cwd=tmp_path)
    assert "2 rank(s)" in done.stderr and "Warning" not in done.stderr
    clauses, sample = re.findall(r"\w{4,}", done.stdout), "".join(compose_sample())
    assert len(clauses) > 15 and sum(clause in sample for clause in clauses) > 0.8 * len(clauses)
