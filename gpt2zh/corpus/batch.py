"""What a worker does with a batch of documents, in each of the two passes."""

from typing import NamedTuple

import orjson

from gpt2zh.corpus.characters import Characters
from gpt2zh.corpus.document import Document
from gpt2zh.corpus.duplicates import fingerprint
from gpt2zh.corpus.filters import reason_to_drop
from gpt2zh.corpus.repair import repaired_parts
from gpt2zh.corpus.repeated_lines import candidates, strip_repeated
from gpt2zh.corpus.settings import CleanSettings

_SAMPLE_CHARACTERS = 500


class Repaired(NamedTuple):
    """Two lines of JSON, so that the main process stores a batch between the passes without parsing it."""

    documents: bytes
    line_hashes: bytes
    size: int


class Part(NamedTuple):
    # A line of the output.
    row: bytes
    characters: int
    # Why it is dropped, if it is.
    reason: str | None


class Judged(NamedTuple):
    # Each document with its parts. Its own text is cut to a sample, and only there if it has none.
    documents: list[tuple[Document, list[Part]]]
    # Of the parts that passed the filters, joined.
    fingerprints: bytes
    removed_lines: list[str]
    stored_bytes: int


def repair_batch(settings: CleanSettings, documents: list[Document]) -> Repaired:
    records = []
    hashes: list[list[int]] = []
    for document in documents:
        parts = [] if document.problem else repaired_parts(document.text, settings, document.from_html)
        sample = "" if parts else document.text[:_SAMPLE_CHARACTERS]
        records.append((tuple(document._replace(text=sample)), parts))
        if settings.repeated_lines.remove:
            hashes += filter(None, map(candidates, parts))
    return Repaired(orjson.dumps(records) + b"\n", orjson.dumps(hashes) + b"\n", len(documents))


def judge_batch(settings: CleanSettings, repeated: frozenset[int], stored: bytes) -> Judged:
    documents, fingerprints = [], []
    removed: list[str] = []
    for fields, texts in orjson.loads(stored):
        document, parts = Document(*fields), []
        for text in texts:
            if repeated:
                text = _without_repeated(text, repeated, settings, document.from_html, removed)
            characters = Characters(text)
            if not (reason := reason_to_drop(text, characters, settings.filter)):
                fingerprints.append(fingerprint(text, characters, settings.duplicates))
            parts.append(Part(orjson.dumps({"text": text, "source": document.source}) + b"\n", len(text), reason))
        documents.append((document, parts))
    return Judged(documents, b"".join(fingerprints), removed, len(stored))


def sample_of(document: Document, part: Part | None) -> str:
    return orjson.loads(part.row)["text"][:_SAMPLE_CHARACTERS] if part else document.text


def _without_repeated(
    text: str, repeated: frozenset[int], settings: CleanSettings, from_html: bool, removed: list[str]
) -> str:
    """Adds the lines to `removed`. What is left is repaired again, so that a second cleaning finds nothing to do."""
    while True:
        rest, lines = strip_repeated(text, repeated)
        if not lines:
            return text
        removed += lines
        text = "\n".join(repaired_parts(rest, settings, from_html))
