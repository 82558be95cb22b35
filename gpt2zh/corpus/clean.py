"""Raw files to a folder of clean documents."""

import functools
import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import xxhash

from gpt2zh.corpus.document import Document
from gpt2zh.corpus.filters import reason_to_drop
from gpt2zh.corpus.parallel import batches, map_in_order
from gpt2zh.corpus.read import Reader, ReadSettings, find_files
from gpt2zh.corpus.repair import repair
from gpt2zh.corpus.report import REPORT, Report, describe_dropped
from gpt2zh.corpus.settings import CleanSettings
from gpt2zh.corpus.split import split_text
from gpt2zh.errors import UserError
from gpt2zh.stage import Stage, describe_inputs

DOCUMENTS = "documents.jsonl"
_DEFAULTS = CleanSettings()
_BATCH_CHARACTERS = 1 << 18
# One process reads and writes for all workers, and cannot feed many.
_MOST_DEFAULT_WORKERS = 8
_BYTES_PER_DEFAULT_WORKER = 1 << 22


class _Outcome(NamedTuple):
    """A document with its repaired parts, or with the reason to drop it."""

    document: Document
    reason: str | None
    parts: list[str]


def clean(
    inputs: Sequence[str | Path], out: Path, settings: CleanSettings = _DEFAULTS, workers: int | None = None
) -> dict[str, Any]:
    """Clean `inputs` into `out`, unless `out` already holds just that, and return the report."""
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}. Give 1 or more.")
    files = find_files(inputs, out)
    reader = Reader(files, ReadSettings(fields=list(settings.fields), encoding=settings.encoding))
    stage = Stage("corpus", out, describe_inputs(files), {**asdict(settings), "fields": list(settings.fields)})
    if not stage.is_current():
        with stage.writing() as (folder, _), closing(reader.documents("clean")) as documents:
            outcomes = map_in_order(
                functools.partial(_clean_batch, settings),
                batches(documents, lambda document: len(document.text), _BATCH_CHARACTERS),
                workers or _default_workers(files),
            )
            report = _write_distinct(itertools.chain.from_iterable(outcomes), folder / DOCUMENTS)
            if not report.total.kept:
                raise UserError(
                    f"Every document was dropped: {describe_dropped(report.total.dropped)}. Check that the "
                    "text is Chinese, and --field and --encoding; or lower --min-characters "
                    f"({settings.min_characters}) or --min-chinese ({settings.min_chinese})."
                )
            report.write(folder, {one.file: one.skipped for one in reader.readings if one.skipped})
    return orjson.loads((out / REPORT).read_bytes())


def _default_workers(files: Sequence[Path]) -> int:
    worthwhile = 1 + sum(file.stat().st_size for file in files) // _BYTES_PER_DEFAULT_WORKER
    return min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS, worthwhile)


def _clean_batch(settings: CleanSettings, documents: list[Document]) -> list[_Outcome]:
    return [_clean_one(settings, document) for document in documents]


def _clean_one(settings: CleanSettings, document: Document) -> _Outcome:
    if document.problem:
        return _Outcome(document, "bad_record", [])
    text = repair(document.text)
    if reason := reason_to_drop(text, settings):
        return _Outcome(document, reason, [])
    return _Outcome(document, None, list(split_text(text, settings.max_characters)))


def _write_distinct(outcomes: Iterable[_Outcome], path: Path) -> Report:
    """Duplicates are found here, in reading order, so that the same copy stays for any number of workers."""
    report = Report()
    seen: set[int] = set()
    with path.open("wb") as file:
        for document, reason, parts in outcomes:
            digest = xxhash.xxh3_128_intdigest("\n".join(parts).encode())
            if reason or digest in seen:
                report.drop(document, reason or "duplicate")
                continue
            seen.add(digest)
            report.keep(document, parts)
            file.writelines(orjson.dumps({"text": part, "source": document.source}) + b"\n" for part in parts)
    return report
