"""Folders with Chinese names and spaces, in the C locale that containers and batch jobs often have."""

import json
import re

import pytest

from gpt2zh.workflows.sample import compose_sample
from tests.support.runs import command

# In the first, Python turns to UTF-8 by itself. In the second it is left with ASCII.
C = {"LC_ALL": "C"}
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
SMALL = ["model.n_layer=1", "model.n_embd=32", "model.block_size=32", "train.global_batch_size=4", "train.steps=2"]


def write_texts(folder):
    folder.mkdir(parents=True)
    rows = [json.dumps({"正文": text}, ensure_ascii=False) + "\n" for text in compose_sample()[:40]]
    (folder / "第一 卷.jsonl").write_text("".join(rows), encoding="utf-8")


def test_a_chinese_argument_is_understood_in_an_ascii_locale(tmp_path):
    write_texts(tmp_path / "我的 文本")
    done = command("gpt2zh", "clean", "我的 文本", "--field", "正文", "--out", "清洗 后", cwd=tmp_path, env=ASCII)
    assert "Kept 40 of 40 documents" in done.stdout and "清洗 后" in done.stdout


@pytest.mark.drill
@pytest.mark.parametrize(("locale", "compiled"), [(C, False), (ASCII, True)], ids=["C", "ASCII, compiled"])
def test_from_text_to_export(tmp_path, locale, compiled):
    here = tmp_path / "工作 目录"
    write_texts(here / "我的 文本")

    def gpt2zh(*words):
        # UTF-8 mode would hide text that is opened in the locale's encoding, so Python is asked to point that out.
        env = locale | {"PYTHONWARNDEFAULTENCODING": "1", "WANDB_MODE": "offline"}
        done = command("gpt2zh", *words, cwd=here, env=env)
        assert not re.search(
            r"/gpt2zh/[a-z_/]+\.py:\d+: EncodingWarning", re.sub(r".*site-packages.*", "", done.stderr)
        )
        assert not re.search(r"\\udc|Traceback|wandb (could not|stopped)", done.stdout + done.stderr), done.stderr
        return done.stdout

    settings = [*SMALL, f"train.compile={compiled}", "eval.prompts=[秋天]", "log.tensorboard=true"]
    assert gpt2zh("run", "我的 文本", "--out", "训练 一", *settings) == "训练 一/model.safetensors\n"
    assert "data:\n  path: 训练 一/data\n" in (here / "训练 一/config.yaml").read_text(encoding="utf-8")
    assert gpt2zh("generate", "训练 一/model.safetensors", "--prompt", "春天", "--max-new-tokens=3").startswith("春天")
    assert "第一 卷.jsonl" in json.loads(gpt2zh("eval", "训练 一", "我的 文本", "--limit=2", "--json"))["files"]

    gpt2zh("export", "训练 一", "--format=hf", "--out", "导出 模型")
    assert "导出 模型" in (here / "导出 模型/README.md").read_text(encoding="utf-8")
    gpt2zh("export", "导出 模型", "--format=gguf", "--out", "模型 一.gguf")
    assert (here / "模型 一.gguf").read_bytes().startswith(b"GGUF")

    gpt2zh("report", "训练 一", "--out", "报告 一.html")
    page = (here / "报告 一.html").read_text(encoding="utf-8")
    assert "训练 一" in page and "秋天" in page
