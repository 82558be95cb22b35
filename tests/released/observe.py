"""What the code makes of a stored set. The release wrote this down, and the tests compare with that."""

import shutil

import gpt2zh
from gpt2zh.data.mixture import Mixture
from gpt2zh.data.order import MixedSamples
from gpt2zh.train.config import make_config, read_config
from tests.support.runs import Run

RUNS = ("gpt2", "modern")
STEPS_AFTER_RESUMING = 3


def ids(tokenizer, texts):
    loaded = gpt2zh.load_tokenizer(tokenizer)
    encoded = [loaded.encode(text) for text in texts]
    decoded = [loaded.decode(row) for row in encoded]
    return {"vocab_size": loaded.vocab_size, "eos_id": loaded.eos_id, "ids": encoded, "decoded": decoded}


def samples(packed):
    """The first of a run, and some of a much later epoch."""
    order = MixedSamples(Mixture(packed).sources, block_size=8, seed=1)
    return [*order.read(range(8)).tolist(), *order.read(range(10**6, 10**6 + 4)).tolist()]


def logits(model, ids):
    return gpt2zh.load(model).logits(ids)


def greedy_text(model, prompt):
    return gpt2zh.load(model).generate(prompt, temperature=0, max_new_tokens=10, heal=False)


def resume(run, scratch, ranks):
    """Train a copy of `run` further, with its own config.yaml."""
    folder = shutil.copytree(run, scratch / run.name)
    config = make_config(read_config(str(run / "config.yaml")))
    copy = Run(folder, run.parent / config.data.path)
    steps = config.train.steps + STEPS_AFTER_RESUMING
    copy.settings = {
        "--config": folder / "config.yaml",
        "out_dir": folder,
        "data.path": run.parent / config.data.path,
        "train.steps": steps,
        "log.every": 1,
    }
    return copy.train(ranks=ranks)
