"""Files to a stream of documents. Every stage that takes text reads it through here."""

import gzip
import itertools
import os
import zlib
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from gpt2zh.corpus.decode import codec_name, open_text
from gpt2zh.corpus.document import Document, Reading, ReadSettings, Unreadable
from gpt2zh.corpus.files import find_files
from gpt2zh.corpus.layouts import read_layout
from gpt2zh.errors import UserError
from gpt2zh.terminal import Progress, say

__all__ = ["ReadSettings", "Reader", "find_files", "read_texts"]

_BYTES_BETWEEN_UPDATES = 1 << 18
_MOST_WARNINGS = 20


class Reader:
    """Reads files in order, and says what it had to skip."""

    def __init__(self, files: Sequence[Path], settings: ReadSettings | None = None) -> None:
        settings = settings or ReadSettings()
        self._files = files
        self._fields = settings.fields or ["text"]
        self._encoding = codec_name(settings.encoding) if settings.encoding else None
        self._warnings: list[str] = []
        self.readings: list[Reading] = []

    def documents(self, label: str, start: int = 0) -> Generator[Document, None, None]:
        yield from itertools.islice(self._documents(label), start, None)

    def _documents(self, label: str) -> Iterator[Document]:
        """Bad records come too, with their `problem` set, so that the caller can account for them."""
        sizes = [file.stat().st_size for file in self._files]
        finished = shown = 0
        any_text = False
        with Progress(label, sum(sizes)) as progress:
            for file, source, size in zip(self._files, _source_names(self._files), sizes, strict=True):
                for document, position in self._read_file(file, source):
                    any_text = any_text or _is_text(document)
                    yield document
                    if finished + position - shown >= _BYTES_BETWEEN_UPDATES:
                        shown = finished + position
                        progress.update(shown)
                finished += size
            progress.update(finished)
        if not any_text:
            why = self._warnings[:_MOST_WARNINGS] or [f"{self._files[0]} holds no text."]
            raise UserError("\n".join(["No documents were found.", *why]))
        for warning in self._warnings[:_MOST_WARNINGS]:
            say(warning)
        if more := len(self._warnings[_MOST_WARNINGS:]):
            say(f"{more:,} more files were skipped in whole or in part.")

    def _read_file(self, file: Path, source: str) -> Iterator[tuple[Document, int]]:
        """Each document, with how many of the file's bytes have been read."""
        bad_records, first_problem = 0, ""
        self.readings.append(reading := Reading(source))
        try:
            with file.open("rb") as raw, open_text(raw, file, self._encoding) as stream:
                for document in read_layout(stream, file, source, self._fields):
                    if document.problem:
                        bad_records += 1
                        first_problem = first_problem or f"Line {document.line}: {document.problem}"
                    yield document._replace(file=source), raw.tell()
        except Unreadable as reason:
            reading.skipped = str(reason)
            self._warnings.append(f"Skipped {file}: {reason}.")
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{file} is a truncated or damaged gzip file. Fetch it again.") from None
        if bad_records:
            records = "1 bad record" if bad_records == 1 else f"{bad_records:,} bad records"
            self._warnings.append(f"Skipped {records} in {file}. {first_problem}.")


def read_texts(files: Sequence[Path], label: str) -> Iterator[str]:
    """The text of each document, unchanged. Blank ones and bad records are left out."""
    return (document.text for document in Reader(files).documents(label) if _is_text(document))


def _is_text(document: Document) -> bool:
    return not document.problem and bool(document.text.strip())


def _source_names(files: Sequence[Path]) -> list[str]:
    """Each file's path from the folder that holds them all, so that output does not depend on where it is."""
    paths = [os.path.abspath(file) for file in files]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    # Names out of a Windows zip are often GBK, which JSON cannot hold.
    return [os.fsencode(os.path.relpath(path, root)).decode(errors="backslashreplace") for path in paths]
