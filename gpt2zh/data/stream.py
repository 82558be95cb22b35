"""Files of ids, read as one sequence in constant memory."""

import bisect
import functools
import itertools
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpt2zh.errors import UserError

# Over all streams of a process, and well below the usual limits of 256 and 1,024.
_OPEN_FILES = 128


def id_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


class TokenStream:
    """One split's shards, each given with its length in tokens."""

    def __init__(self, shards: Sequence[tuple[Path, int]], vocab_size: int) -> None:
        self._files = [file for file, _ in shards]
        self._starts = [0, *itertools.accumulate(tokens for _, tokens in shards)]
        self._vocab_size, self._dtype = vocab_size, id_dtype(vocab_size)

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, start: int, stop: int) -> NDArray[np.int64]:
        ids = np.empty(stop - start, np.int64)
        position = start
        while position < stop:
            shard = bisect.bisect_right(self._starts, position) - 1
            part = self._read_shard(
                shard, position - self._starts[shard], min(stop, self._starts[shard + 1]) - position
            )
            ids[position - start :][: len(part)] = part
            position += len(part)
        return ids

    def _read_shard(self, shard: int, start: int, count: int) -> NDArray[Any]:
        """Up to `count` ids. Not through a memory map, whose pages would stay in the process's resident memory."""
        file, width = self._files[shard], self._dtype.itemsize
        opened = _open(self, file)
        raw = os.pread(opened.descriptor, count * width, start * width)
        ids = np.frombuffer(raw, self._dtype, len(raw) // width)
        if not len(ids):
            raise UserError(f"{file} has become shorter while in use. Restore it, then run the same command.")
        if ids.max() >= self._vocab_size:
            raise UserError(
                f"{file} holds the id {ids.max():,}, and its tokenizer has only {self._vocab_size:,}. The file is "
                "damaged or comes from another tokenizer. Copy it again, or pack the text with `gpt2zh pack`."
            )
        return ids


class _OpenFile:
    """Closed with its last reference, so that the cache never closes it under another thread's read."""

    def __init__(self, file: Path) -> None:
        self.descriptor = os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


@functools.lru_cache(_OPEN_FILES)
def _open(stream: TokenStream, file: Path) -> _OpenFile:
    """By stream too, since a later one may find another file under the same name."""
    return _OpenFile(file)
