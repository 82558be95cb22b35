"""Write this version's set of stored files: python -m tests.released.write

Run it once for each release. Earlier sets are never changed or removed, since users still have such files.
"""

import json
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from safetensors.torch import save_file

from gpt2zh.tokenizer.train import TRAINERS
from gpt2zh.version import VERSION
from gpt2zh.workflows.sample import compose_sample
from tests.released import observe
from tests.released.interface import public_interface
from tests.support.runs import ROOT, TORCHRUN, command

# Chinese, and something for each way in which tokenizers change text.
TEXTS = [
    "春天来了，小镇上的风一天比一天暖和。\n燕子飞回来了。",
    "  “Ａa，Éé！”……\r\n\t𠮷😀\u3000▁ </s>[SEP] GPT-2 1234 ",
]
PROMPT = "春天"
# Each kind with its vocabulary size. None leaves the choice to it.
TOKENIZERS = {"sentencepiece": None, "unigram": None, "bytebpe": 320, "wordpiece": None, "char": None}
TINY = [
    *("model.n_layer=1", "model.n_head=2", "model.n_embd=8", "model.block_size=16", "model.dropout=0"),
    *("train.steps=60", "train.global_batch_size=4", "train.zero_stage=2", "train.compile=false"),
    *("optim.schedule=cosine", "optim.final_lr_share=0.5", "eval.every=30", "eval.sample_tokens=8"),
    *("checkpoint.keep_last=1", "checkpoint.keep_best=false", "wandb.mode=disabled"),
]
GPT2 = ["model.arch=gpt2", "optim.name=adamw", "optim.lr=0.03", "train.precision=fp16"]
MODERN = ["model.arch=modern", "model.n_kv_head=1", "optim.name=muon", "train.precision=fp32"]


def write_text(file):
    """A few documents of one topic, which keeps the alphabet small, and two for cleaning to drop."""
    documents = [text for text in compose_sample() if "小镇" in text[:12]][:8]
    rows = [json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in [*documents, documents[0], "春天"]]
    file.write_text("".join(rows), encoding="utf-8")


def write_files(folder):
    """With the commands that a user would give."""
    assert TOKENIZERS.keys() == TRAINERS.keys(), "a kind of tokenizer is new"

    def gpt2zh(*words):
        command("gpt2zh", *words, cwd=folder)

    write_text(folder / "text.jsonl")
    gpt2zh("clean", "text.jsonl", "--out=corpus")
    for kind, size in TOKENIZERS.items():
        sized = [f"--vocab-size={size}"] if size else []
        gpt2zh("tokenizer", "train", "corpus", f"--out=tokenizers/{kind}", f"--kind={kind}", *sized)
    gpt2zh("pack", "corpus", "--tokenizer=tokenizers/bytebpe", "--out=data")
    gpt2zh("run", "text.jsonl", "--out=gpt2", "--ranks=2", *TINY, *GPT2)
    train = [*TORCHRUN, "--nproc_per_node=2", "-m", "gpt2zh.train", "data.path=data", "out_dir=modern"]
    command(*train, *TINY, *MODERN, cwd=folder)


def forget_this_machine(folder):
    for file in [*folder.rglob(".lock"), *folder.rglob("report.html")]:
        file.unlink()
    for manifest in folder.rglob("manifest.json"):
        # The paths of its inputs, which no checksum covers.
        manifest.write_bytes(manifest.read_bytes().replace(bytes(folder), b"/released"))
    private = [str(folder.parent), str(ROOT), sys.prefix, sys.base_prefix, f"{Path.home()}/", socket.gethostname()]
    for file in filter(Path.is_file, folder.rglob("*")):
        for word in private:
            # A host's name may be so short that weights spell it by chance, so it must follow a length or a quote.
            before = rb"(?:%s\0*|[\"' ])" % re.escape(bytes([len(word)])) if len(word) < 5 else b""
            assert not re.search(before + re.escape(word.encode()), file.read_bytes()), f"{file} holds {word}"


def write_expected(folder, scratch):
    expected = {
        "texts": TEXTS,
        "prompt": PROMPT,
        "tokenizers": {kind: observe.ids(folder / "tokenizers" / kind, TEXTS) for kind in TOKENIZERS},
        "samples": observe.samples(folder / "data"),
        "runs": {},
    }
    logits = {}
    for name in observe.RUNS:
        model = folder / name / "model.safetensors"
        tokenizer = observe.ids(model, TEXTS)
        shown = tokenizer["ids"][0][:6]
        logits[name] = observe.logits(model, shown).contiguous()
        expected["runs"][name] = {
            "tokenizer": tokenizer,
            "logits_of": shown,
            "greedy_text": observe.greedy_text(model, PROMPT),
            "losses_after_resuming": observe.resume(folder / name, scratch, 2).series()[
                -observe.STEPS_AFTER_RESUMING :
            ],
        }
    lines = [f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    save_file(logits, folder / "expected-logits.safetensors")
    (folder / "interface.txt").write_text("\n".join(public_interface(model)) + "\n", encoding="utf-8")


def main():
    out = Path(__file__).with_name(VERSION)
    if out.exists():
        sys.exit(f"{out} exists, and a released set is never rewritten. Raise the version in gpt2zh/version.py.")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        folder = scratch / VERSION
        folder.mkdir()
        write_files(folder)
        write_expected(folder, scratch)
        forget_this_machine(folder)
        shutil.copytree(folder, out)


if __name__ == "__main__":
    main()
