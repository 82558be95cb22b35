"""The single file: safetensors with the config and the tokenizer inside."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gpt2zh.disk import replacing
from gpt2zh.errors import UserError, check_format_version
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.gpt import GPT
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.store import tokenizer_from_bytes

FORMAT_VERSION = 1
_METADATA_KEY = "gpt2zh"
_TOKENIZER_TENSOR = "tokenizer"


@dataclass
class SavedModel:
    """All that it takes to generate. A tied weight is stored once."""

    config: ModelConfig
    tokenizer: Tokenizer
    weights: dict[str, Tensor]
    facts: dict[str, Any] = field(default_factory=dict)

    def build(self) -> GPT:
        # Building draws random numbers, which the caller's own seed should not notice.
        with torch.random.fork_rng(devices=[]):
            model = GPT(self.config, self.tokenizer.vocab_size)
        shapes = {name: weight.shape for name, weight in self.weights.items()}
        if shapes != {name: parameter.shape for name, parameter in model.named_parameters()}:
            raise UserError("The model's weights do not fit its config, so it is damaged. Convert it again.")
        model.load_state_dict(self.weights, strict=False)
        return model.eval()


def write_model_file(saved: SavedModel, path: Path) -> None:
    if path.exists() and not _is_model_file(path):
        raise UserError(f"{path} already holds something else. Give --out another file name.")
    about = {
        "version": FORMAT_VERSION,
        "model": saved.config.model_dump(),
        "tokenizer": {"kind": saved.tokenizer.kind, "fingerprint": saved.tokenizer.fingerprint},
        "facts": saved.facts,
    }
    tokenizer = torch.from_numpy(np.frombuffer(saved.tokenizer.model, np.uint8).copy())
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        # safetensors makes a file that only its owner can read; give it the mode of any other.
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file({**saved.weights, _TOKENIZER_TENSOR: tokenizer}, scratch, {_METADATA_KEY: json.dumps(about)})
        except SafetensorError as error:
            raise UserError(f"Could not write {path} ({error}). Free some disk space and try again.") from None
        scratch.chmod(mode)


def read_model_file(path: Path) -> SavedModel:
    if not _is_model_file(path):
        raise UserError(f"{path} is not a gpt2zh model file, or it is cut short. Give a file made by `gpt2zh convert`.")
    with safe_open(path, "pt") as file:
        names = file.keys()
        weights = {name: file.get_tensor(name) for name in names}
        header = file.metadata()[_METADATA_KEY]
    try:
        about = json.loads(header)
        check_format_version(about["version"], FORMAT_VERSION, path)
        model = weights.pop(_TOKENIZER_TENSOR).numpy().tobytes()
        tokenizer = tokenizer_from_bytes(about["tokenizer"]["kind"], model, path)
        if tokenizer.fingerprint != about["tokenizer"]["fingerprint"]:
            raise ValueError("another tokenizer")
        return SavedModel(ModelConfig(**about["model"]), tokenizer, weights, about["facts"])
    except (ValueError, KeyError):
        raise UserError(f"{path} is damaged. Copy it or convert it again.") from None


def _is_model_file(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return _METADATA_KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False
