"""From a user's files to a model, in one folder."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from gpt2zh.corpus.read import find_files
from gpt2zh.corpus.settings import CleanSettings
from gpt2zh.data.shards import PackedData
from gpt2zh.disk import write_text
from gpt2zh.errors import UserError
from gpt2zh.interop.sources import open_model
from gpt2zh.interop.zero_checkpoint import list_checkpoints
from gpt2zh.model.gpt import flops_per_token
from gpt2zh.settings import read_overrides, read_yaml, unflatten
from gpt2zh.terminal import say
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.train.config import Config, make_config, read_config
from gpt2zh.train.folder import RunFolder
from gpt2zh.workflows.launch import launch
from gpt2zh.workflows.prepare import DATA, prepare
from gpt2zh.workflows.report import report_after_training

# The fewest training tokens that each preset is worth its cost for.
_PRESET_TOKENS = {"fast-medium": 2e9, "fast-small": 1e8, "fast-tiny": 1e6, "demo": 0}
_MAX_EPOCHS = 4
_FEWEST_STEPS_AN_EPOCH = 20
_TOKENS_CHECKED = 1_000_000
# Roughly 20 tokens a parameter, beyond which a larger model would be the better buy.
_TOKENS_PER_FLOP = 20 / 6
# About half an hour on a laptop.
_CPU_FLOPS = 4e14


def run_all(
    inputs: Sequence[str],
    out: Path,
    source: str | None,
    arguments: Sequence[str],
    ranks: int | None,
    cleaning: CleanSettings | None = None,
) -> Path | None:
    """Returns the model file, or None if training was stopped before its end."""
    overrides = read_overrides(arguments)
    if taken := {"out_dir", "data.path"} & overrides.keys():
        raise UserError(f"`run` sets {min(taken)} itself, from --out. To train on packed data, use `gpt2zh train`.")
    settings = read_config(source) if source else None
    # A mistake in the settings or the names should show now, before anything is written.
    init_from = _first_fitting([settings] if settings is not None else None, overrides).train.init_from
    find_files(inputs)

    folder, ranks = RunFolder(out), ranks or max(torch.cuda.device_count(), 1)
    tokenizer, start = _starting_point(init_from) if init_from and not folder.has_saved() else (None, None)
    with folder.claimed():
        prepare(inputs, folder, tokenizer, cleaning)
        if tokenizer:
            _warn_of_lost_text(PackedData(out / DATA))
        chosen = out / "chosen.yaml"
        # A run keeps its preset and length when it comes back on other hardware.
        if settings is None and not (chosen.exists() and folder.has_saved()):
            data = PackedData(out / DATA)
            choice = choose_fine_tuning(data, start, overrides, ranks) if start else choose(data, overrides, ranks)
            typed = {key: value for key, value in make_config(choice).flat().items() if key in choice}
            write_text(chosen, yaml.safe_dump(unflatten(typed), sort_keys=False))
    launch(source or str(chosen), [*arguments, f"data.path={out / DATA}", f"out_dir={out}"], ranks)
    finished = max(list_checkpoints(folder.checkpoints), default=0) == int(
        read_yaml(out / "config.yaml")["train.steps"]
    )
    report_after_training(out)
    return folder.model_file if finished else None


def _starting_point(init_from: str) -> tuple[Tokenizer, dict[str, Any]]:
    """That model's tokenizer, context and optimizer. Its weights are let go, since each rank needs the memory."""
    model = open_model(init_from)
    optimizer = "muon" if model.facts.get("optimizer") == "muon" else "adamw"
    return model.tokenizer, {"model.block_size": model.config.block_size, "optim.name": optimizer}


def _warn_of_lost_text(data: PackedData) -> None:
    """Another model's vocabulary may lack some of the text, as BERT's lacks line breaks and curly quotes."""
    tokenizer, ids = data.tokenizer, data.train.read(0, min(len(data.train), _TOKENS_CHECKED))
    if unknown := int((ids == tokenizer.unk_id).sum()):
        say(
            f"warning: {unknown:,} of the first {len(ids):,} tokens are unknown to the model's tokenizer, so it will "
            "never write them. `gpt2zh tokenizer compare` names the characters."
        )
    if "\n" not in tokenizer.decode(tokenizer.encode("一\n二")):
        say("warning: the model's tokenizer drops line breaks, so it will never write one.")


def _first_fitting(candidates: list[dict[str, Any]] | None, overrides: dict[str, Any]) -> Config:
    """The overrides must suit at least one of the configs that they may come to lie on."""
    *others, last = candidates or [read_config(preset) for preset in _PRESET_TOKENS]
    for settings in others:
        try:
            return make_config(settings, overrides)
        except UserError:
            continue
    return make_config(last, overrides)


def choose_fine_tuning(
    data: PackedData, start: dict[str, Any], overrides: dict[str, Any], ranks: int
) -> dict[str, Any]:
    """The preset, with a smaller batch where the text is too short for enough steps of it."""
    # Muon leaves larger weights than AdamW does, which AdamW's fine-tuning rate would hardly move.
    settings = read_config("finetune") | {"optim.name": start["optim.name"]}
    samples = len(data.train) // make_config(start, overrides).model.block_size
    batch = min(int(settings["train.global_batch_size"]), max(samples // _FEWEST_STEPS_AN_EPOCH, 1))
    say(f"Chose the finetune preset for {len(data.train):,} tokens.")
    return settings | {"train.global_batch_size": math.ceil(batch / ranks) * ranks}


def choose(data: PackedData, overrides: dict[str, Any], ranks: int) -> dict[str, Any]:
    """The largest preset that the corpus and the hardware bear, with a length to match."""
    on_gpu, tokens = torch.cuda.is_available(), len(data.train)
    preset = next(
        preset
        for preset, needed in _PRESET_TOKENS.items()
        if tokens >= needed and (on_gpu or preset in ("fast-tiny", "demo"))
    )
    settings = read_config(preset)
    settings["train.global_batch_size"] = math.ceil(int(settings["train.global_batch_size"]) / ranks) * ranks
    config = make_config(settings, overrides)
    flops = flops_per_token(config.model, data.tokenizer.vocab_size)
    budget = min(_MAX_EPOCHS * tokens, _TOKENS_PER_FLOP * flops, math.inf if on_gpu else _CPU_FLOPS / flops)
    steps = math.ceil(budget / (config.train.global_batch_size * config.model.block_size))
    say(f"Chose the {preset} preset for {tokens:,} tokens on {'GPU' if on_gpu else 'CPU'}.")
    return settings | {"train.steps": steps, "train.epochs": None}
