"""From a row of logits to the next token."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpt2zh.errors import UserError

Logits = NDArray[np.float32]
DIVERGED = "The model's scores are not finite, so its weights have diverged. Use an earlier checkpoint."


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = 200
    temperature: float = 0.8
    top_k: int = 0
    top_p: float = 0.95
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    stop: str | Sequence[str] = ()
    heal: bool = True
    seed: int | None = None

    def __post_init__(self) -> None:
        for holds, advice in [
            (self.max_new_tokens >= 0, "max-new-tokens must be 0 or more"),
            (0 <= self.temperature <= 1000, "temperature must be from 0 (always the likeliest token) to 1000"),
            (self.top_k >= 0, "top-k must be 0 (no limit) or more"),
            (0 < self.top_p <= 1, "top-p must be above 0 and at most 1 (no limit)"),
            (0 <= self.min_p <= 1, "min-p must be from 0 (no limit) to 1"),
            (0.001 <= self.repetition_penalty <= 1000, "repetition-penalty must be from 0.001 to 1000; 1 is none"),
            (self.no_repeat_ngram >= 0, "no-repeat-ngram must be 0 (no limit) or more"),
            (all(self.stops), "stop strings must not be empty"),
        ]:
            if not holds:
                raise UserError(f"The {advice}.")

    @property
    def stops(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop


def discourage_repeats(logits: Logits, ids: list[int], sampling: Sampling) -> None:
    """Lower the logits of what would repeat `ids`, in place."""
    if (penalty := sampling.repetition_penalty) != 1:
        seen = logits[ids]
        logits[ids] = np.where(seen > 0, seen / penalty, seen * penalty)
    if 0 < (size := sampling.no_repeat_ngram) <= len(ids):
        grams = np.lib.stride_tricks.sliding_window_view(np.array(ids), size)
        begun = (grams[:, :-1] == ids[len(ids) - size + 1 :]).all(axis=1)
        logits[grams[begun, -1]] = -np.inf


def draw(logits: Logits, sampling: Sampling, chance: random.Random) -> int:
    """The limits apply in transformers' order: temperature, top-k, top-p, min-p."""
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise UserError(DIVERGED)
    if sampling.temperature < 1e-30:
        return best
    weights = np.exp((logits - logits[best]) / sampling.temperature)
    if 0 < sampling.top_k < len(weights):
        weights *= logits >= np.partition(logits, -sampling.top_k)[-sampling.top_k]
    allowed_above = sampling.top_p * float(weights.sum())
    if sampling.min_p:
        weights *= weights >= sampling.min_p
    # Top-p without sorting the vocabulary: draw, and if the likelier tokens alone make up top_p, draw among those.
    while True:
        token = _draw_by_weight(weights, chance)
        weights *= weights > weights[token]
        if sampling.top_p == 1 or float(weights.sum()) < allowed_above:
            return token


def _draw_by_weight(weights: Logits, chance: random.Random) -> int:
    """A block first, and then a token in it: a running sum over the whole vocabulary is slow."""
    size = 256
    start = size * _pick(np.add.reduceat(weights, range(0, len(weights), size)), chance)
    return start + _pick(weights[start : start + size], chance)


def _pick(weights: Logits, chance: random.Random) -> int:
    running = weights.cumsum(dtype=np.float64)
    return int(running.searchsorted(chance.random() * running[-1], side="right"))
