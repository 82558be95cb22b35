"""What each launched process runs: a config from the arguments, or the demo when they name no data."""

from collections.abc import Sequence
from pathlib import Path

from gpt2zh.settings import read_overrides
from gpt2zh.stage import kind_of
from gpt2zh.train.config import Config, make_config, read_config
from gpt2zh.train.folder import RunFolder
from gpt2zh.train.job import train
from gpt2zh.train.ranks import Ranks
from gpt2zh.workflows.prepare import DATA, prepare_sample


def train_rank(source: str | None, arguments: Sequence[str]) -> None:
    train(lambda ranks: _config(source, arguments, ranks))


def _config(source: str | None, arguments: Sequence[str], ranks: Ranks) -> Config:
    with ranks.together():
        overrides = read_overrides(arguments)
        if not source and overrides.get("train.init_from"):
            source = "finetune"
        elif not source and "data.path" not in overrides:
            source = "demo"
        name = Path(source).stem if source else "run"
        config = make_config(read_config(source) if source else {}, overrides)
    on_sample = name == "demo" and config.data.path is None
    # Not runs/demo: trying a launcher should train, also after `gpt2zh demo` has finished its run there.
    config.out_dir = config.out_dir or (f"runs/demo-{ranks.size}-ranks" if on_sample else f"runs/{name}")
    if on_sample:
        ranks.say("No data.path was given: training the demo preset on the bundled sample (model-written text).")
        folder = RunFolder(Path(config.out_dir))
        config.data.path = str(folder.path / DATA)
        with ranks.together():
            if ranks.is_main:
                prepare_sample(folder)
        with ranks.together():
            # Nodes with disks of their own each make the same shards.
            if ranks.local_rank == 0 and not kind_of(folder.path / DATA):
                prepare_sample(folder)
    return config
