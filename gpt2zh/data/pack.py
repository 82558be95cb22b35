"""Documents to token shards, streamed."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from gpt2zh.corpus.parallel import batches
from gpt2zh.corpus.read import find_files, read_texts
from gpt2zh.data.shards import ShardWriter
from gpt2zh.data.stream import id_dtype
from gpt2zh.errors import UserError
from gpt2zh.stage import Stage, describe_inputs, read_manifest
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.store import SUBFOLDER, save_tokenizer

SHARD_TOKENS = 1 << 28
_BATCH_CHARACTERS = 1 << 20
_HASHES = 1 << 64


def pack(
    corpus: Sequence[str | Path],
    tokenizer: Tokenizer,
    out: Path,
    val_fraction: float = 0.05,
    shard_tokens: int = SHARD_TOKENS,
) -> dict[str, Any]:
    """Pack `corpus` into `out`, unless `out` already holds just that, and return the manifest."""
    if not 0 <= val_fraction < 1:
        raise UserError(f"--val-fraction is {val_fraction}. Give a share from 0 to below 1, such as 0.05.")
    files = find_files(corpus)
    settings = {
        "tokenizer": tokenizer.fingerprint,
        "val_fraction": val_fraction,
        "shard_tokens": shard_tokens,
    }
    stage = Stage("shards", out, describe_inputs(files), settings)
    if not stage.is_current():
        with stage.writing() as (folder, results):
            write = functools.partial(_write_splits, files, tokenizer, folder, shard_tokens)
            boundary = math.ceil(val_fraction * _HASHES)
            splits, lowest, highest = write(boundary)
            # A few documents can all fall on one side: move the boundary past one of them, and start again.
            if boundary > highest:
                splits, *_ = write(highest)
            elif 0 < boundary <= lowest < highest:
                splits, *_ = write(lowest + 1)
            save_tokenizer(tokenizer, folder / SUBFOLDER)
            results.update(dtype=id_dtype(tokenizer.vocab_size).str, **splits)
    return read_manifest(out, "shards")


def _write_splits(
    files: Sequence[Path], tokenizer: Tokenizer, folder: Path, shard_tokens: int, boundary: int
) -> tuple[dict[str, Any], int, int]:
    """Hold out the documents that hash below `boundary`, so that copies all land on the same side.

    Returns what the manifest says of each split, and the lowest and highest hash.
    """
    for shard in folder.glob("*.bin"):
        shard.unlink()
    dtype = id_dtype(tokenizer.vocab_size)
    writers = {split: ShardWriter(folder, split, dtype, shard_tokens) for split in ("train", "val")}
    documents = dict.fromkeys(writers, 0)
    lowest, highest = _HASHES, 0
    for texts in batches(read_texts(files, "pack"), len, _BATCH_CHARACTERS):
        ids: dict[str, list[int]] = {split: [] for split in writers}
        for text, encoded in zip(texts, tokenizer.encode_batch(texts), strict=True):
            digest = xxhash.xxh3_64_intdigest(text.encode())
            lowest, highest = min(lowest, digest), max(highest, digest)
            split = "val" if digest < boundary else "train"
            ids[split] += [*encoded, tokenizer.eos_id]
            documents[split] += 1
        for split, writer in writers.items():
            writer.write(np.array(ids[split], dtype=dtype))
    splits = {split: {"documents": documents[split], **writer.describe()} for split, writer in writers.items()}
    return splits, lowest, highest
