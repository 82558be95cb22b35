"""Token shards: flat little-endian .bin files that together form one stream of ids."""

from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from gpt2zh.data.nanogpt import TRAIN_FILE, open_nanogpt
from gpt2zh.data.stream import TokenStream, id_dtype
from gpt2zh.errors import UserError
from gpt2zh.stage import kind_of, read_manifest
from gpt2zh.tokenizer.store import SUBFOLDER, load_tokenizer


class ShardWriter:
    """Appends ids to `<split>-00000.bin`, after any that are there, and starts a new file every `shard_tokens`."""

    def __init__(self, folder: Path, split: str, dtype: np.dtype[Any], shard_tokens: int) -> None:
        self._folder, self._split, self._dtype, self._shard_tokens = folder, split, dtype, shard_tokens
        self._digest = xxhash.xxh3_64()
        self._shards: list[dict[str, Any]] = []
        while (file := folder / self._next_name()).exists():
            self._shards.append({"file": file.name, "tokens": file.stat().st_size // dtype.itemsize})
            with file.open("rb") as written:
                while block := written.read(1 << 22):
                    self._digest.update(block)

    def _next_name(self) -> str:
        return f"{self._split}-{len(self._shards):05d}.bin"

    def write(self, ids: NDArray[Any]) -> None:
        while len(ids):
            if not self._shards or self._shards[-1]["tokens"] == self._shard_tokens:
                self._shards.append({"file": self._next_name(), "tokens": 0})
            shard = self._shards[-1]
            part, ids = np.split(ids, [self._shard_tokens - shard["tokens"]])
            raw = part.astype(self._dtype).tobytes()
            with (self._folder / shard["file"]).open("ab") as file:
                file.write(raw)
            self._digest.update(raw)
            shard["tokens"] += len(part)

    def describe(self) -> dict[str, Any]:
        tokens = sum(shard["tokens"] for shard in self._shards)
        return {"tokens": tokens, "checksum": self._digest.hexdigest(), "shards": self._shards}


class PackedData:
    """A folder made by `gpt2zh pack` or for nanoGPT, checked and ready to read."""

    def __init__(self, folder: Path) -> None:
        self.note: str | None = None
        if (folder / TRAIN_FILE).is_file():
            self.tokenizer, self.train, self.val, self.fingerprint, self.note = open_nanogpt(folder)
            return
        if folder.is_file() and folder.suffix == ".bin":
            raise UserError(f"{folder} is a file. Give the folder that holds it: {folder.parent}")
        if kind_of(folder) != "shards" and (inside := _packed_inside(folder)):
            raise UserError(f"{folder} holds no shards itself. Give the packed folder inside it: {inside}")
        manifest = read_manifest(folder, "shards")
        self.tokenizer = load_tokenizer(folder / SUBFOLDER)
        if self.tokenizer.fingerprint != manifest["settings"]["tokenizer"]:
            raise UserError(
                f"The shards in {folder} were packed with another tokenizer than {folder / SUBFOLDER}. "
                "Put the right one back, or rerun `gpt2zh pack`."
            )
        train, val = manifest["train"], manifest["val"]
        self.train = _checked_stream(folder, train["shards"], self.tokenizer.vocab_size)
        self.val = _checked_stream(folder, val["shards"], self.tokenizer.vocab_size)
        # Equal for equal ids, wherever the folder lies and however it is cut into shards.
        self.fingerprint = train["checksum"] + val["checksum"]


def _packed_inside(folder: Path) -> Path | None:
    """Such as the one that `gpt2zh run` keeps in its run."""
    return next((inside for inside in sorted(folder.glob("*/")) if kind_of(inside) == "shards"), None)


def _checked_stream(folder: Path, listed: list[dict[str, Any]], vocab_size: int) -> TokenStream:
    shards = [(folder / shard["file"], shard["tokens"]) for shard in listed]
    for file, tokens in shards:
        expected = tokens * id_dtype(vocab_size).itemsize
        if not file.is_file():
            raise UserError(f"The shard {file} is missing. Copy it again, or rerun `gpt2zh pack`.")
        if file.stat().st_size != expected:
            raise UserError(
                f"The shard {file} is truncated or damaged: it has {file.stat().st_size:,} bytes and "
                f"should have {expected:,}. Copy it again, or rerun `gpt2zh pack`."
            )
    return TokenStream(shards, vocab_size)
