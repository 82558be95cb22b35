"""Train a tokenizer on a corpus."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpt2zh.corpus.read import find_files, read_texts
from gpt2zh.errors import UserError
from gpt2zh.stage import Stage, describe_inputs
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.sentencepiece import train_sentencepiece
from gpt2zh.tokenizer.store import load_tokenizer, write_tokenizer

SAMPLE_BYTES = 100_000_000
# Longer texts are sampled in slices, so that a few huge ones are still sampled evenly.
_SLICE_CHARACTERS = 100_000
_USUAL_SIZES = (512, 1024, 2048, 4096, 8192, 16384, 32000)
_LARGEST_SIZE = 1_000_000
# Every byte, <unk>, </s> and the newline.
_FIXED_PIECES = 259
# The trainer gives a piece to each character until this share of the text is covered.
_COVERAGE = 0.9995


def train_tokenizer(corpus: Sequence[str | Path], out: Path, vocab_size: int | None = None) -> Tokenizer:
    """Train into `out`, unless it already holds just that. With no size, choose one that suits the text."""
    files = find_files(corpus)
    stage = Stage("tokenizer", out, describe_inputs(files), {"vocab_size": vocab_size})
    if not stage.is_current():
        with stage.writing() as (folder, results):
            texts, characters = sample_evenly(read_texts(files, "read"), SAMPLE_BYTES)
            results.update(write_tokenizer(_train(texts, characters, vocab_size), folder))
    return load_tokenizer(out)


def _train(texts: list[str], characters: int, vocab_size: int | None) -> Tokenizer:
    if vocab_size is not None and _FIXED_PIECES < vocab_size <= _LARGEST_SIZE:
        return train_sentencepiece(texts, vocab_size, exact=True)
    tokenizer = train_sentencepiece(texts, suitable_size(characters, _alphabet_size(texts)), exact=False)
    if vocab_size is not None:
        # The trainer's own answer to such a size names none that works.
        raise UserError(f"A vocabulary cannot have {vocab_size} pieces. Use --vocab-size {tokenizer.vocab_size}.")
    return tokenizer


def sample_evenly(texts: Iterable[str], limit: int) -> tuple[list[str], int]:
    """Up to `limit` bytes from all over `texts`, in order, and how many characters `texts` had in all."""
    slices = (
        text[start : start + _SLICE_CHARACTERS] for text in texts for start in range(0, len(text), _SLICE_CHARACTERS)
    )
    # Each slice draws a lot, and the lowest lots give way: one pass, with no need to know the total.
    lots = random.Random(0)
    kept: list[tuple[float, int, str]] = []
    size = characters = 0
    lowest_lot = 0.0
    for index, text in enumerate(slices):
        characters += len(text)
        if (lot := lots.random()) >= lowest_lot:
            heapq.heappush(kept, (lot, index, text))
            size += len(text.encode())
        while size > limit and len(kept) > 1:
            lowest_lot, _, dropped = heapq.heappop(kept)
            size -= len(dropped.encode())
    return [text for _, _, text in sorted(kept, key=lambda entry: entry[1])], characters


def suitable_size(characters: int, alphabet: int) -> int:
    """Grows about as the square root of the text, since a piece must be seen often to be learnt."""
    ideal = 2048 * (characters / 1e6) ** 0.46
    usual = min(_USUAL_SIZES, key=lambda size: abs(math.log(size / ideal)))
    # Room for every common character, and for some words too.
    needed = _FIXED_PIECES + 1.25 * alphabet
    return max(usual, 64 * math.ceil(needed / 64))


def _alphabet_size(texts: Iterable[str]) -> int:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    # The trainer sees neither of these as characters.
    del counts["\n"], counts["\0"]
    uncovered = _COVERAGE * counts.total()
    for size, (_, count) in enumerate(counts.most_common(), 1):
        uncovered -= count
        if uncovered <= 0:
            return size
    return 0
