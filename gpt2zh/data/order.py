"""Which tokens are sample k of a run: a function of the seed and k alone, with no index in memory."""

import struct

import numpy as np
import xxhash
from numpy.typing import NDArray

from gpt2zh.data.shards import TokenStream

# A target that the loss ignores.
NO_TARGET = -1
_ROUNDS = 6


def keyed_hash(*numbers: int) -> int:
    return xxhash.xxh3_64_intdigest(struct.pack(f"<{len(numbers)}Q", *numbers))


def permute(index: int, size: int, key: int) -> int:
    """Where a shuffle of range(size) under `key` sends `index`.

    A Feistel network shuffles the next power of four; repeating it until the result is in range
    keeps it one to one.
    """
    half_bits = max(1, ((size - 1).bit_length() + 1) // 2)
    mask = (1 << half_bits) - 1
    while True:
        left, right = index >> half_bits, index & mask
        for round_number in range(_ROUNDS):
            left, right = right, left ^ (keyed_hash(key, round_number, right) & mask)
        index = left << half_bits | right
        if index < size:
            return index


class TrainingSamples:
    """The stream cut into windows, shuffled anew each epoch. A row is block_size + 1 ids."""

    def __init__(self, stream: TokenStream, block_size: int, seed: int) -> None:
        self._stream, self._block_size, self._seed = stream, block_size, seed
        self.per_epoch = max(len(stream) - 1, 0) // block_size

    def window(self, sample: int) -> int:
        epoch, index = divmod(sample, self.per_epoch)
        return permute(index, self.per_epoch, keyed_hash(self._seed, epoch))

    def read(self, samples: range) -> NDArray[np.int64]:
        starts = (self.window(sample) * self._block_size for sample in samples)
        return np.stack([self._stream.read(start, start + self._block_size + 1) for start in starts])


def micro_batches(batch: range, micro_batch_size: int, rank: int, world_size: int) -> list[range]:
    """A rank's slice of a global batch, cut into micro-batches."""
    share = len(batch) // world_size
    mine = batch[rank * share : (rank + 1) * share]
    return [mine[start : start + micro_batch_size] for start in range(0, share, micro_batch_size)]


def validation_rows(stream: TokenStream, block_size: int, max_tokens: int) -> NDArray[np.int64]:
    """Every window of the stream, or an even spread of them. A short last one is filled with NO_TARGET."""
    windows = -(-max(len(stream) - 1, 0) // block_size)
    count = min(windows, max(max_tokens // block_size, 1))
    rows = np.full((count, block_size + 1), NO_TARGET, dtype=np.int64)
    for row in range(count):
        start = row * windows // count * block_size
        ids = stream.read(start, min(start + block_size + 1, len(stream)))
        rows[row, : len(ids)] = ids
    return rows
