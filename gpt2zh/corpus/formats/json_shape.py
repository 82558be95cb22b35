"""Where a JSON file has its records: a value a line, the items of an array, or somewhere inside one object."""
# ruff: noqa: SIM905

import re
from collections.abc import Sequence
from typing import Any

from gpt2zh.corpus.formats.fields import KNOWN_NAMES, TEXT_NAMES, FieldPath, name_of, weight
from gpt2zh.corpus.formats.json_cursor import SPACE, Big, Cursor, Invalid
from gpt2zh.corpus.formats.text import Text

_STRING = r'"(?:[^"\\]++|\\.?)*+'
# The start of an object with a key, of an array of objects or strings, or of arrays nested too deeply to parse.
_START = re.compile(
    rf"""\{{\s*(?:{_STRING}"\s*:|'\w+'\s*:|\}}\s*(?:\n|\Z))
    | (?:\[\s*)+ (?:\{{\s*["}}] | {_STRING}(?:"\s*,\s*["\[{{\dn] | "\s*\]\s*(?:[,\]\[]|\Z) | \Z) | \]\s*\Z)
    | (?:\[\s*){{20}}""",
    re.VERBOSE,
)
# Lists that make up one text, and are no lists of texts.
_PARTS = frozenset("段落 sections paragraphs sentences lines messages conversation conversations dialog turns".split())


def is_json(text: Text) -> bool:
    head = text.head.lstrip()
    # A Markdown page may start with a sample of JSON too, but goes on after it.
    if head.startswith("```") and not (head.count("```") == 2 and head.rstrip().endswith("```")):
        return False
    head = SPACE.sub("", head, count=1)
    if _START.match(head) or _is_an_object_a_line(text):
        return True
    if head.startswith("["):
        value, following = _first_value(head)
        return value is not None and not following
    # Strings alone could be lines of dialogue, which have no escapes and end soon.
    lines = [line.strip() for line in text.head_lines(20) if line.strip()]
    strings = bool(lines) and all(re.fullmatch(f'{_STRING}"?', line) for line in lines)
    return strings and ("\\" in head or (len(lines) == 1 and not text.is_short))


def is_a_record_each(text: Text) -> bool:
    """Whether the file is a run of records, such as JSON Lines, and not one value that holds them."""
    if _is_an_object_a_line(text):
        return True
    first, following = _first_value(text.head)
    # A list a line is a dialogue. Lists of records are arrays that were joined with `cat`.
    holds_records = isinstance(first, list) and any(
        isinstance(item, dict) and not item.keys() & {"role", "from"} for item in first
    )
    return following in ("{", "[", '"') and not holds_records


def is_record(value: dict[str, Any], given: Sequence[FieldPath]) -> bool:
    """Whether an object is one text, and not a wrapper around many or a map from ids to them."""
    starts = {path[0] for path in given if path}
    # An API's reply has a `message` beside its records.
    names = TEXT_NAMES - {"message"} if isinstance(value.get("data"), list | dict) else TEXT_NAMES
    if any(isinstance(item, str) and (key in starts or name_of(key) in names) for key, item in value.items()):
        return True
    if not value:
        return True
    key = max(value, key=lambda key: _bulk(value[key]))
    if isinstance(value[key], list):
        return name_of(key) in _PARTS or (name_of(key) in TEXT_NAMES and _shape(value[key]) != (list, dict))
    if isinstance(value[key], dict):
        return False
    are_ids = len(value) > 20 or all(re.search(r"\d", key) for key in value)
    return not (are_ids and all(isinstance(item, str) for item in value.values()) and not KNOWN_NAMES & value.keys())


def metadata_keys(wrapper: dict[str, Any]) -> set[str]:
    """The members of a wrapper that hold no records: its version, its count, its tags."""
    bulks = {key: _bulk(item) for key, item in wrapper.items()}
    main = max(bulks, key=bulks.__getitem__)
    return {
        key
        for key, item in wrapper.items()
        if _shape(item) != _shape(wrapper[main]) or (bulks[main][0] and not bulks[key][0])
    }


def _bulk(value: Any) -> tuple[int, bool]:
    return weight(value), isinstance(value, list | dict)


def _shape(value: Any) -> tuple[type, ...]:
    return (list, *map(type, value[:1])) if isinstance(value, list) else (type(value),)


def _is_an_object_a_line(text: Text) -> bool:
    """By most of its first lines, since some may be damaged."""
    lines = [line.strip() for line in text.head_lines(40) if not SPACE.fullmatch(line)]
    objects = sum(line.startswith(('{"', '{ "')) and line.endswith("}") for line in lines)
    return len(lines) > 1 and 2 * objects >= len(lines) and not lines[0].endswith("[") and not lines[0].startswith("[{")


def _first_value(head: str) -> tuple[Any, str]:
    """The first value and the character after it, or None if that value is not whole and sound."""
    cursor = Cursor(iter([head]))
    cursor.peek()
    try:
        return cursor.value(), cursor.peek()
    except (Invalid, Big):
        return None, ""
