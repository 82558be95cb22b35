"""How a file's text is cut into documents."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import orjson

from gpt2zh.corpus.decode import HEAD_SIZE, UNDECODED, wrong_encoding
from gpt2zh.corpus.document import Document, Unreadable

# Longer plain text is read as several documents, so that memory does not grow with the file.
TEXT_CHARACTERS = 4_000_000
_AS_JSON_LINES = 'Save it as JSON Lines, one {"text": ...} a line'
_OBJECT_START = re.compile(r"""\s*\{\s*["']""")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_layout(stream: TextIO, file: Path, source: str, fields: Sequence[str]) -> Iterator[Document]:
    """Choose the layout from the start of the text. The name only keeps data from passing as prose."""
    head = stream.read(HEAD_SIZE).lstrip()
    stream.seek(0)
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    lines = [line for line in head.split("\n") if line.strip()][:20]
    objects = sum(bool(_OBJECT_START.match(line)) for line in lines)

    if re.match(r'\[\s*["{]', head):
        raise Unreadable(f"JSON arrays are not supported. {_AS_JSON_LINES}")
    if _OBJECT_START.match(head) and not any(re.match(r"\{.*\}\s*$", line) for line in lines) and lines[1:]:
        raise Unreadable(f"JSON that spans lines is not supported. {_AS_JSON_LINES}")
    if 2 * objects > len(lines) or _OBJECT_START.match(head) or suffix in (".json", ".jsonl", ".ndjson"):
        return _json_lines(stream, source, fields)
    if suffix in (".csv", ".tsv"):
        raise Unreadable(f"CSV and TSV are not supported. {_AS_JSON_LINES}")
    if re.match(r"<doc[\s>]|<\?xml", head) and "<html" not in head:
        raise Unreadable(f"XML and <doc> blocks are not supported. {_AS_JSON_LINES}")
    return _plain_text(stream, file, source)


def _plain_text(stream: TextIO, file: Path, source: str) -> Iterator[Document]:
    line = 1
    while text := stream.read(TEXT_CHARACTERS) + stream.readline(TEXT_CHARACTERS):
        if UNDECODED in text:
            line += text.count("\n", 0, text.index(UNDECODED))
            raise wrong_encoding(f"Line {line} of {file}", stream.encoding)
        yield Document(text, source, line)
        line += text.count("\n")


def _json_lines(stream: TextIO, source: str, fields: Sequence[str]) -> Iterator[Document]:
    paths = [field.replace("[]", "").split(".") for field in fields]
    for number, line in enumerate(stream, 1):
        # Files joined with `cat` keep their byte order marks.
        if line := line.strip().removeprefix("\ufeff"):
            try:
                yield Document(_text_of(line, paths), source, number)
            except ValueError as error:
                yield Document(_SURROGATE.sub("\ufffd", line), source, number, problem=str(error))


def _text_of(line: str, paths: list[list[str]]) -> str:
    if UNDECODED in line:
        raise ValueError("it has bytes that do not decode. Check `clean --encoding`")
    try:
        return _select(orjson.loads(line), paths)
    except (orjson.JSONDecodeError, RecursionError):
        pass
    # Crawlers write NaN, raw tabs and halves of emoji, which only the slower parser takes.
    try:
        return _SURROGATE.sub("\ufffd", _select(json.loads(line, strict=False), paths))
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("it is not valid JSON") from None


def _select(record: Any, paths: list[list[str]]) -> str:
    if isinstance(record, str):
        return record
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    if texts := [text for path in paths for text in _strings_at(record, path)]:
        return "\n".join(text for text in texts if text)
    wanted = " or ".join(".".join(path) for path in paths)
    found = ", ".join(list(dict.fromkeys(_text_fields(record, "")))[:12]) or "none"
    found = _SURROGATE.sub("\ufffd", found)
    raise ValueError(f'it has no text under "{wanted}". Choose with `clean --field` from its fields: {found}')


def _strings_at(value: Any, path: list[str]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _strings_at(item, path)
    elif path and isinstance(value, dict):
        yield from _strings_at(value.get(path[0]), path[1:])
    elif not path and isinstance(value, str):
        yield value


def _text_fields(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value[:1]:
            yield from _text_fields(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _text_fields(item, f"{path}.{key}" if path else key)
    elif isinstance(value, str):
        yield path
