"""A run's settings. docs/training.md explains each one. `None` and `auto` are filled in by resolve.py."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field

from gpt2zh.errors import UserError
from gpt2zh.model.config import ModelConfig
from gpt2zh.settings import (
    Count,
    CountOrZero,
    NotNegative,
    PathText,
    Positive,
    Settings,
    Share,
    Texts,
    build,
    flatten,
    read_yaml,
)

Precision = Literal["auto", "fp32", "bf16", "fp16"]


def _weighted_folders(value: Any) -> Any:
    """In a list, `- FOLDER: WEIGHT` and `- {path: FOLDER, weight: WEIGHT}` stand for `- FOLDER:WEIGHT`."""
    if not isinstance(value, list):
        return value
    folders = []
    for entry in value:
        if not isinstance(entry, dict):
            folders.append(entry)
            continue
        is_record = "path" in entry and entry.keys() <= {"path", "weight"}
        pairs = [(entry["path"], entry.get("weight"))] if is_record else entry.items()
        folders += [folder if weight is None else f"{folder}:{weight}" for folder, weight in pairs]
    return folders


class DataConfig(Settings):
    path: Annotated[PathText | list[PathText] | None, BeforeValidator(_weighted_folders)] = None


class TrainConfig(Settings):
    steps: Count | None = None
    epochs: Positive | None = None
    global_batch_size: Count = 16
    micro_batch_size: Count | Literal["auto"] = "auto"
    precision: Precision = "auto"
    zero_stage: Annotated[int, Field(ge=0, le=3)] = 2
    offload_optimizer: bool = False
    activation_checkpointing: bool = False
    compile: bool | Literal["auto"] = "auto"
    init_from: PathText | None = None
    max_minutes: Positive | None = None
    timeout_minutes: Positive = 10


class OptimConfig(Settings):
    name: Literal["adamw", "muon"] = "adamw"
    lr: NotNegative | None = None
    embedding_lr: NotNegative | None = None
    head_lr: NotNegative | None = None
    norm_lr: NotNegative | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NotNegative | None = None
    grad_clip: NotNegative = 1.0
    schedule: Literal["cosine", "wsd"] = "cosine"
    warmup_steps: CountOrZero | None = None
    decay_share: Share = 0.5
    final_lr_share: Share | None = None


class CheckpointConfig(Settings):
    every: CountOrZero = 1000
    every_minutes: NotNegative = 30
    keep_last: Count = 3
    keep_best: bool = True
    keep_every: CountOrZero = 0


class EvalConfig(Settings):
    every: CountOrZero = 500
    max_tokens: Count = 1 << 18
    prompts: Texts = Field(default=["春天", "从前", "今天"])
    sample_tokens: CountOrZero = 60


class GuardConfig(Settings):
    spike: Positive = 1.0
    patience: Count = 20
    max_rollbacks: CountOrZero = 3


class LogConfig(Settings):
    every: Count = 10
    tensorboard: bool = False


class WandbConfig(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    name: str | None = None


class Config(Settings):
    out_dir: PathText | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    optim: OptimConfig = OptimConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    eval: EvalConfig = EvalConfig()
    guard: GuardConfig = GuardConfig()
    log: LogConfig = LogConfig()
    wandb: WandbConfig = WandbConfig()
    deepspeed: dict[str, Any] = Field(default={})

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump())

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(), allow_unicode=True, sort_keys=False)


def presets() -> dict[str, Path]:
    # A checkout has them at its top, and a wheel inside the package.
    package = Path(__file__).parent.parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def read_config(source: str) -> dict[str, Any]:
    """The settings of a YAML file or a preset, under dotted keys."""
    file = Path(source) if Path(source).is_file() else presets().get(source)
    if file is None:
        raise UserError(f"--config {source} is neither a file nor a preset. The presets are {', '.join(presets())}.")
    values = read_yaml(file)
    # `FOLDER: WEIGHT` lines under data.path are its value, not settings of their own.
    if weighted := [key for key in values if key.startswith("data.path.")]:
        values["data.path"] = [{key.removeprefix("data.path."): values.pop(key)} for key in weighted]
    return values


def make_config(*layers: Mapping[str, Any]) -> Config:
    """Later layers win. A length replaces the earlier one in either unit, and a rate those that follow from it."""
    values: dict[str, Any] = {}
    for layer in layers:
        lengths = [key for key in ("train.steps", "train.epochs") if layer.get(key) is not None]
        if len(lengths) > 1:
            raise UserError("Both train.steps and train.epochs are set. Keep one of them.")
        if lengths:
            values.update({"train.steps": None, "train.epochs": None})
        if "optim.lr" in layer:
            values.update(dict.fromkeys(["optim.embedding_lr", "optim.head_lr", "optim.norm_lr"]))
        values.update(layer)
    return build(Config, values)
