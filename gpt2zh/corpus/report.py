"""The account of a cleaning: every document read is either kept or dropped for a reason."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from gpt2zh.corpus.document import Document
from gpt2zh.stage import FORMAT_VERSIONS

REPORT = "report.json"
_SAMPLES_PER_SOURCE = 20
_SAMPLES_PER_REASON = 1000
_SAMPLE_CHARACTERS = 500


@dataclass
class _Counts:
    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = field(default_factory=Counter)
    # Lines of output: more than `kept` where long texts were split.
    written: int = 0
    characters: int = 0


class Report:
    def __init__(self) -> None:
        self.total = _Counts()
        self._sources: dict[str, _Counts] = defaultdict(_Counts)
        self._samples: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def keep(self, document: Document, parts: list[str]) -> None:
        for counts in (self.total, self._sources[document.source]):
            counts.read += 1
            counts.kept += 1
            counts.written += len(parts)
            counts.characters += sum(map(len, parts))

    def drop(self, document: Document, reason: str) -> None:
        source, samples = self._sources[document.source], self._samples[reason]
        for counts in (self.total, source):
            counts.read += 1
            counts.dropped[reason] += 1
        if source.dropped[reason] <= _SAMPLES_PER_SOURCE and len(samples) < _SAMPLES_PER_REASON:
            sample = {"reason": reason, "source": document.source, "line": document.line}
            problem = {"problem": document.problem} if document.problem else {}
            samples.append({**sample, **problem, "text": document.text[:_SAMPLE_CHARACTERS]})

    def write(self, folder: Path, skipped_files: dict[str, str]) -> None:
        report = {
            "version": FORMAT_VERSIONS["corpus"],
            **vars(self.total),
            "sources": self._sources,
            "skipped_files": skipped_files,
        }
        (folder / REPORT).write_bytes(orjson.dumps(report, option=orjson.OPT_INDENT_2) + b"\n")
        (folder / "rejected").mkdir()
        for reason, samples in self._samples.items():
            lines = (orjson.dumps(sample) + b"\n" for sample in samples)
            (folder / "rejected" / f"{reason}.jsonl").write_bytes(b"".join(lines))


def describe_dropped(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(dropped.items()))


def summary(report: dict[str, Any]) -> str:
    lines = [f"Kept {report['kept']:,} of {report['read']:,} documents, {report['characters']:,} characters."]
    if report["written"] > report["kept"]:
        lines.append(f"Long ones were split, which makes {report['written']:,}.")
    if report["dropped"]:
        lines.append(f"Dropped: {describe_dropped(report['dropped'])}.")
    if report["skipped_files"]:
        lines.append(f"Files skipped: {len(report['skipped_files']):,}.")
    return "\n".join(lines)
