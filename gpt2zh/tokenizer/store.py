"""Tokenizers on disk: the library's own model file, and a manifest."""

from pathlib import Path

from gpt2zh.errors import UserError
from gpt2zh.stage import Stage, kind_of, read_manifest
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.sentencepiece import SentencePieceTokenizer

# Packed folders and runs keep their tokenizer in a folder of this name.
SUBFOLDER = "tokenizer"
_KINDS = {kind.kind: kind for kind in [SentencePieceTokenizer]}


def tokenizer_from_bytes(kind: str, model: bytes, source: Path) -> Tokenizer:
    if kind not in _KINDS:
        raise UserError(f"{source} holds a {kind} tokenizer, which this gpt2zh cannot read. Upgrade gpt2zh.")
    try:
        return _KINDS[kind](model)
    except (RuntimeError, ValueError):
        raise UserError(f"The tokenizer in {source} is damaged. Restore it or train it again.") from None


def load_tokenizer(source: str | Path) -> Tokenizer:
    """Open a tokenizer's folder, the model file in it, or a packed folder's or a run's tokenizer."""
    folder = Path(source)
    if folder.is_file():
        folder = folder.parent
    elif kind_of(folder / SUBFOLDER) == "tokenizer":
        folder = folder / SUBFOLDER
    manifest = read_manifest(folder, "tokenizer")
    file = folder / manifest["file"]
    if not file.is_file():
        raise UserError(f"{file} is missing. Restore it or train the tokenizer again.")
    tokenizer = tokenizer_from_bytes(manifest["kind"], file.read_bytes(), folder)
    if tokenizer.fingerprint != manifest["fingerprint"]:
        raise UserError(f"{file} is not the tokenizer that was saved there. Restore it or train it again.")
    return tokenizer


def write_tokenizer(tokenizer: Tokenizer, folder: Path) -> dict[str, object]:
    """Write the model file, and return what the manifest says of it."""
    (folder / tokenizer.file_name).write_bytes(tokenizer.model)
    return {
        "kind": tokenizer.kind,
        "file": tokenizer.file_name,
        "vocab_size": tokenizer.vocab_size,
        "fingerprint": tokenizer.fingerprint,
    }


def save_tokenizer(tokenizer: Tokenizer, out: Path) -> None:
    with Stage("tokenizer", out, inputs=[], settings={}).writing() as (folder, results):
        results.update(write_tokenizer(tokenizer, folder))
