"""Minimal pairs: does the model find the grammatical sentence of two the likelier?"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from gpt2zh.corpus.read import Reader, ReadSettings
from gpt2zh.errors import UserError
from gpt2zh.inference.runner import Runner
from gpt2zh.inference.score import nats, windows
from gpt2zh.terminal import Progress

_PAIRS_A_BATCH = 500


class Pair(NamedTuple):
    good: str
    bad: str
    phenomenon: str
    # A control tests something else that the phenomenon's pairs rest on.
    control: bool


def read_pairs(file: Path) -> list[Pair]:
    if not file.is_file():
        raise UserError(f"{file} is not a file. Give --pairs a JSON Lines file of minimal pairs.")
    lines = Reader([file], ReadSettings(layout="text", document_per="line")).documents("read")
    return [_pair(line.text, f"{file}, line {line.line}") for line in lines if line.text.strip()]


def _pair(line: str, where: str) -> Pair:
    try:
        record = orjson.loads(line)
        good, bad = record["sentence_good"], record["sentence_bad"]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        good = bad = None
    if not (isinstance(good, str) and isinstance(bad, str) and good and bad):
        raise UserError(
            f'{where} is not a minimal pair. Write {{"sentence_good": "…", "sentence_bad": "…", "phenomenon": "…"}}.'
        )
    return Pair(good, bad, str(record.get("phenomenon") or "all"), str(record.get("paradigm")).startswith("baseline"))


def pair_accuracy(model: Runner, pairs: Sequence[Pair]) -> dict[str, Any]:
    """The overall figure is the mean over the phenomena, without the controls. A tie is wrong."""
    right: dict[bool, dict[str, list[bool]]] = {False: defaultdict(list), True: defaultdict(list)}
    by_length: dict[str, list[bool]] = defaultdict(list)
    ties = 0
    with Progress("pairs", len(pairs)) as progress:
        for first in range(0, len(pairs), _PAIRS_A_BATCH):
            batch = pairs[first : first + _PAIRS_A_BATCH]
            encoded = model.tokenizer.encode_batch([sentence for pair in batch for sentence in (pair.good, pair.bad)])
            losses = _sentence_nats(model, encoded)
            for pair, good, bad in zip(batch, losses[::2], losses[1::2], strict=True):
                ties += good == bad
                right[pair.control][pair.phenomenon].append(good < bad)
                # A shorter sentence tends to be likelier, grammatical or not.
                if not pair.control:
                    by_length["same" if len(pair.good) == len(pair.bad) else "different"].append(good < bad)
            progress.update(first + len(batch))
    phenomena = _accuracies(right[False])
    return {
        "accuracy": statistics.fmean(row["accuracy"] for row in phenomena.values()) if phenomena else None,
        "pairs": sum(row["pairs"] for row in phenomena.values()),
        "ties": ties,
        "phenomena": phenomena,
        "lengths": _accuracies(by_length),
        "controls": _accuracies(right[True]),
    }


def _sentence_nats(model: Runner, encoded: list[list[int]]) -> list[float]:
    """Each as the start of a document. Equal ids are scored once, so that rounding cannot break their tie."""
    distinct = list(dict.fromkeys((model.tokenizer.start_id, *ids) for ids in encoded))
    losses = nats(model, [list(windows(ids, 1, model.block_size, 1)) for ids in distinct])
    loss_of = {ids[1:]: loss for ids, loss in zip(distinct, losses, strict=True)}
    return [loss_of[tuple(ids)] for ids in encoded]


def _accuracies(groups: dict[str, list[bool]]) -> dict[str, dict[str, Any]]:
    return {name: {"accuracy": statistics.fmean(right), "pairs": len(right)} for name, right in sorted(groups.items())}
