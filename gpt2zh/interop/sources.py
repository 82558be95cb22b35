"""Whatever a user names as a model: a single file, a run or a checkpoint."""

from pathlib import Path

from gpt2zh.errors import UserError
from gpt2zh.interop.zero_checkpoint import (
    CHECKPOINTS,
    MANIFEST,
    DamagedCheckpoint,
    ZeroCheckpoint,
    newest_checkpoint,
)
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.file import SavedModel, read_model_file
from gpt2zh.terminal import say
from gpt2zh.tokenizer.store import load_tokenizer

MODEL_FILE = "model.safetensors"


def open_model(source: Path) -> SavedModel:
    """A run stands for its newest checkpoint or, where those were deleted, for its model file."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a model file, a run's folder or a checkpoint.")
    if source.is_file():
        return read_model_file(source)
    if (source / MANIFEST).exists() or any(source.glob("*_states.pt")):
        try:
            return from_checkpoint(ZeroCheckpoint(source))
        except DamagedCheckpoint as error:
            raise UserError(f"{error} Copy it again, or use another checkpoint of a gpt2zh run.") from None
    if checkpoint := newest_checkpoint(source / CHECKPOINTS, say) or newest_checkpoint(source, say):
        return from_checkpoint(checkpoint)
    if (source / MODEL_FILE).is_file():
        return read_model_file(source / MODEL_FILE)
    raise UserError(f"{source} holds no checkpoint and no {MODEL_FILE}. Give a run that has saved one.")


def from_checkpoint(checkpoint: ZeroCheckpoint) -> SavedModel:
    config = checkpoint.manifest["config"]
    if checkpoint.manifest["suspect"]:
        say(f"warning: {checkpoint.path} was saved during a loss spike or an overflow. An earlier one may be better.")
    return SavedModel(
        config=ModelConfig(**config["model"]),
        tokenizer=load_tokenizer(checkpoint.path),
        weights={name: checkpoint.read(name) for name in checkpoint.shapes},
        facts={"step": checkpoint.step, "samples": checkpoint.manifest["state"]["samples"]},
    )
