"""JSON of any size and shape, a record at a time. After a damaged one, reading goes on with the next."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpt2zh.corpus.document import Reading
from gpt2zh.corpus.formats import fields
from gpt2zh.corpus.formats.fields import FieldPath, Tree
from gpt2zh.corpus.formats.json_cursor import (
    MOST_NESTING,
    WHOLE_CHARACTERS,
    Big,
    Cursor,
    Invalid,
    TooDeep,
    Unfinished,
    start_of_value,
)
from gpt2zh.corpus.formats.json_shape import is_a_record_each, is_record, metadata_keys
from gpt2zh.corpus.formats.picker import SAMPLE_RECORDS, Picker
from gpt2zh.corpus.formats.text import HEAD_CHARACTERS, Record, Text, bad_record, in_parts, without_surrogates

_DEEPEST_WRAPPER = 8
_OPENERS: dict[type, str] = {list: "[", dict: "{", str: '"'}


class _Place(NamedTuple):
    """Where a record stands in its file."""

    # The keys that lead to it, and how users would write them in --field.
    under: FieldPath = ()
    written: str = ""
    in_array: bool = False


def read_json(text: Text, given: Sequence[str], reading: Reading) -> Iterator[Record]:
    a_record_each = is_a_record_each(text)
    paths = [fields.parse_path(field) for field in given]
    sample, first = _sample(text.head, a_record_each, paths)
    if len(sample) < 3 and not text.is_short:  # The field with the text may be yet to come.
        text.lengthen_head(WHOLE_CHARACTERS)
        a_record_each = is_a_record_each(text)
        sample, first = _sample(text.head, a_record_each, paths)
    reading.layout = "JSON Lines" if first == _Place() else "JSON"
    picker = Picker(sample, given, reading, first.under)
    if first.written:
        reading.fields = tuple(f"{first.written}.{name}" for name in reading.fields) or (first.written,)

    cursor = Cursor(text.chunks)
    for place in _places(cursor, a_record_each, paths):
        line = cursor.line()
        try:
            if isinstance(place, Invalid):
                raise place
            try:
                value = cursor.value()
            except Big:
                yield from _big_record(cursor, picker.for_bare_strings(), line)
                continue
            if type(value) is not dict and not place.in_array and not re.match(r"\s*(?:[,}\n]|\Z)", cursor.ahead(80)):
                raise Invalid
            yield from picker.records(value, line)
        except Invalid as problem:
            yield bad_record(cursor.ahead(1000).partition("\n")[0], line, str(problem))
            if isinstance(problem, Unfinished) and not a_record_each:
                return
            _skip_damage(cursor, place)
            if not cursor.peek():  # The brackets that are left open are no further loss.
                return


def _sample(head: str, a_record_each: bool, paths: Sequence[FieldPath]) -> tuple[list[Any], _Place]:
    """The first records, and where they are. The head may end inside one."""
    cursor = Cursor(iter([head]))
    values: list[Any] = []
    places = []
    for place in itertools.islice(_places(cursor, a_record_each, paths), SAMPLE_RECORDS):
        if isinstance(place, Invalid):
            break
        places.append(place)
        try:
            values.append(cursor.value())
        except (Unfinished, Big):
            values.append(start_of_value(cursor.ahead(WHOLE_CHARACTERS)))
            break
        except Invalid:
            _skip_damage(cursor, place)
    return values, places[0] if places else _Place()


def _places(cursor: Cursor, a_record_each: bool, paths: Sequence[FieldPath]) -> Iterator[_Place | Invalid]:
    """Stops at each record for the caller to read or skip, and at damage between records."""
    top = _Place()
    while first := cursor.peek():
        if first == ",":
            cursor.step()
        elif a_record_each:
            yield top
        else:
            try:
                yield from _places_in(cursor, top, paths)
            except Invalid as problem:
                yield problem


def _places_in(cursor: Cursor, place: _Place, paths: Sequence[FieldPath]) -> Iterator[_Place]:
    """The records in the value at the cursor: an array's items, those inside a wrapper object, or the value itself."""
    first = cursor.peek()
    if first == "[":
        item = _Place(place.under, f"{place.written}[]", in_array=True)
        for _ in cursor.each_item():
            yield item
    elif first == "{" and len(place.under) < _DEEPEST_WRAPPER and not is_record(start := _look_ahead(cursor), paths):
        named = {path[0] for path in paths if path}
        is_named = bool(named & start.keys())
        metadata = start.keys() - named if is_named else metadata_keys(start)
        openers = {_OPENERS.get(type(start[key])) for key in start.keys() - metadata}
        is_map = len(start) - len(metadata) > 1
        for key in cursor.each_key():
            if key in metadata or (is_named and key not in named) or cursor.peek() not in openers:
                for _ in _strings(cursor, {}):  # Read past the value, however big.
                    pass
                continue
            written = ".".join(filter(None, [place.written, "*" if is_map else without_surrogates(key)]))
            inner = [path[1:] if path[:1] in ((key,), ("*",)) else path for path in paths]
            yield from _places_in(cursor, _Place((*place.under, key), written), inner)
    else:
        yield place


def _look_ahead(cursor: Cursor) -> dict[str, Any]:
    try:
        return cursor.value(stay=True)
    except (Invalid, Big):
        return start_of_value(cursor.ahead(HEAD_CHARACTERS))


def _skip_damage(cursor: Cursor, place: _Place | Invalid) -> None:
    """Go to where the next record seems to start. The cursor is at the bad one, or inside it if it is big."""
    start, indent = cursor.ahead(200), cursor.indent()
    if isinstance(place, Invalid) or not (place.in_array or place.under):
        spans_lines = isinstance(place, Invalid) or re.match(r"[{\[][ \t]*\n", start)
        cursor.skip_to(r"\n[}\]]?(?=[{\[])" if spans_lines else r"\n")
        return
    cursor.step()
    if indent is not None:
        opener = re.escape(start[0]) if place.in_array and start[0] in "{[" else r"[^\s}\]]"
        closer = rf"|\n[ \t]{{0,{max(len(indent) - 1, 0)}}}(?=[\]}}])" if indent else r"|\n(?=\][\s}]*\Z)"
        cursor.skip_to(rf"\n{indent}(?={opener}){closer}")
    else:
        opening = re.match(r'\{\s*"[^"]{0,40}"|[\["]|', start)[0]  # type: ignore[index]
        cursor.skip_to(rf'[}}\]"\w]\s*,\s*(?={re.escape(opening)})|(?=\][\s}}]*\Z)')


def _big_record(cursor: Cursor, tree: Tree, line: int) -> Iterator[Record]:
    """A record that is too big to hold, in parts. So its fields come in the file's order."""
    problems: list[Invalid] = []

    def pieces() -> Iterator[str]:
        try:
            for number, string in enumerate(_strings(cursor, tree)):
                yield "\n" * bool(number)
                yield from map(without_surrogates, string)
        except Invalid as problem:
            problems.append(problem)

    for number, record in enumerate(in_parts(pieces(), line)):
        if record.text or number:
            yield record
        elif not problems:
            yield bad_record("", line, "it has no text under the fields that were chosen. Choose with --field")
    if problems:
        raise problems[0]


def _strings(cursor: Cursor, tree: Tree, depth: int = 0) -> Iterator[Iterator[str]]:
    """Read past a value, and give each string that `tree` wants of it in pieces."""
    first = cursor.peek()
    try:
        texts: list[str] = []
        fields.select(cursor.value(), tree, texts)
    except Big:
        if depth > MOST_NESTING:
            raise TooDeep from None
    else:
        yield from (iter([text]) for text in texts if text)
        return
    if first == "[":
        for _ in cursor.each_item():
            yield from _strings(cursor, tree, depth + 1)
    elif first == "{":
        for key in cursor.each_key():
            yield from _strings(cursor, tree.get(key, {}), depth + 1)
    else:
        string = cursor.string_pieces()
        if None in tree:
            yield string
        for _ in string:
            pass
