"""Documents to token shards, streamed."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from gpt2zh.corpus.read import find_files, read_texts
from gpt2zh.data.shards import ShardWriter, id_dtype
from gpt2zh.errors import UserError
from gpt2zh.stage import Stage, describe_inputs, read_manifest
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.store import SUBFOLDER, save_tokenizer

SHARD_TOKENS = 1 << 28
_BATCH_CHARACTERS = 1 << 20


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
    settings = {"tokenizer": tokenizer.fingerprint, "val_fraction": val_fraction, "shard_tokens": shard_tokens}
    stage = Stage("shards", out, describe_inputs(files), settings)
    if not stage.is_current():
        with stage.writing() as (folder, results):
            dtype = id_dtype(tokenizer.vocab_size)
            writers = {split: ShardWriter(folder, split, dtype, shard_tokens) for split in ("train", "val")}
            documents = dict.fromkeys(writers, 0)
            for texts in _batches(read_texts(files, "pack")):
                ids: dict[str, list[int]] = {split: [] for split in writers}
                for text, encoded in zip(texts, tokenizer.encode_batch(texts), strict=True):
                    split = "val" if _is_held_out(text, val_fraction) else "train"
                    ids[split] += [*encoded, tokenizer.eos_id]
                    documents[split] += 1
                for split, writer in writers.items():
                    writer.write(np.array(ids[split], dtype=dtype))
            save_tokenizer(tokenizer, folder / SUBFOLDER)
            results["dtype"] = dtype.str
            for split, writer in writers.items():
                results[split] = {"documents": documents[split], **writer.describe()}
    return read_manifest(out, "shards")


def _is_held_out(text: str, val_fraction: float) -> bool:
    """By a hash of the text, so that copies of a document all land on the same side."""
    return xxhash.xxh3_64_intdigest(text.encode()) < val_fraction * 2**64


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    characters = 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
