"""A place in a stream of JSON. Small values are parsed whole by Python's C scanner, and big ones are stepped into.

Streaming parsers hold each string whole, and stop for good at the first error. This does neither.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# A longer value is not parsed in one piece.
WHOLE_CHARACTERS = 1 << 22
PIECE_CHARACTERS = 1 << 18
MOST_NESTING = 500
# More than any number, literal or escaped pair needs.
_MARGIN = 100
# White space, with comment lines, a chat's code fences, and the byte order marks of files that were joined.
SPACE = re.compile(r"[ \n\t\r\ufeff\0\x1a]*(?:(?://|```)[^\n]*\s*)*")
# Crawlers write NaN and raw tabs, and this takes both.
_scan = json.JSONDecoder(strict=False).scan_once  # type: ignore[attr-defined]


class Invalid(Exception):
    def __init__(self, problem: str = "it is not valid JSON") -> None:
        super().__init__(problem)


class Unfinished(Invalid):
    def __init__(self) -> None:
        super().__init__("it is cut off by the end of the file")


class TooDeep(Invalid):
    def __init__(self) -> None:
        super().__init__(f"it is nested over {MOST_NESTING} levels deep")


class Big(Exception):
    """The value is too long to parse whole: step into it instead."""


class Cursor:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._ended = chunks, False
        self._text, self._at = "", 0
        self._line, self._counted = 1, 0

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def ahead(self, size: int) -> str:
        self._hold(size)
        return self._text[self._at : self._at + size]

    def indent(self) -> str | None:
        """The white space before this place, if there is nothing else on its line."""
        match = re.search(r"\n([ \t]*)\Z", self._text[max(self._at - _MARGIN, 0) : self._at])
        return match[1] if match else None

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            self._at = SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at + _MARGIN <= len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._hold(_MARGIN)

    def step(self) -> None:
        self._at += 1

    def skip_to(self, pattern: str) -> None:
        """Go to the end of its next match, or of the file."""
        while not (match := re.compile(pattern).search(self._text, self._at)) and not self._ended:
            self._at = max(self._at, len(self._text) - _MARGIN)
            self._hold(2 * _MARGIN)
        self._at = match.end() if match else len(self._text)

    def value(self, *, stay: bool = False) -> Any:
        """Parse the value that `peek` found. The cursor moves past it, unless this raises or is told to `stay`."""
        while True:
            try:
                value, end = _scan(self._text, self._at)
                if not stay:
                    self._at = end
                return value
            except StopIteration as error:
                failed_at = error.value
            except json.JSONDecodeError as error:
                failed_at = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            except RecursionError:
                raise TooDeep from None
            except ValueError:  # A number of thousands of digits
                raise Invalid from None
            held = len(self._text) - self._at
            if self._ended:
                raise Unfinished if failed_at == len(self._text) else Invalid
            if failed_at < len(self._text) - _MARGIN:
                raise Invalid
            if held >= WHOLE_CHARACTERS:
                raise Big
            self._hold(2 * held + 1)

    def each_item(self) -> Iterator[None]:
        """Stops at each item of an array, for the caller to read."""
        return self._members("]")

    def each_key(self) -> Iterator[str]:
        """Stops at each value of an object, for the caller to read."""
        for _ in self._members("}"):
            if self.peek() != '"':
                raise Invalid
            try:
                key = self.value()
            except Big:
                raise Invalid from None
            self._expect(":")
            self.peek()
            yield key

    def _members(self, closer: str) -> Iterator[None]:
        self.step()
        while (first := self.peek()) != closer:
            if not first:
                raise Unfinished
            # Scripts that write JSON by hand leave a comma too many, or none.
            if first == ",":
                self.step()
            else:
                yield
        self.step()

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            raise Invalid if found else Unfinished
        self.step()

    def string_pieces(self) -> Iterator[str]:
        """The string that `peek` found, in pieces, so that it may have any length."""
        self.step()
        while True:
            raw = self.ahead(PIECE_CHARACTERS)
            is_last = self._ended and self._at + len(raw) == len(self._text)
            if (slash := raw.rfind("\\", -6)) >= 0 and not is_last:
                # Stop before an escape that may be cut. Backslashes pair up from the start of their run.
                raw = raw[: slash - (slash - len(raw[:slash].rstrip("\\"))) % 2]
            try:
                piece, end = _scan(f'"{raw}"', 0)
            except json.JSONDecodeError:
                raise (Unfinished if is_last else Invalid) from None
            if end < len(raw) + 2:
                self._at += end - 1
                yield piece
                return
            self._at += len(raw)
            if "\ud800" <= piece[-1:] <= "\udbff" and not is_last:  # Keep a surrogate pair together.
                piece, self._at = piece[:-1], self._at - len(r"\ud800")
            yield piece
            if is_last:
                raise Unfinished

    def _hold(self, size: int) -> None:
        """Have `size` characters ahead, or all that are left."""
        held = len(self._text) - self._at
        if held >= size or self._ended:
            return
        self.line()
        kept = min(self._at, _MARGIN)
        pieces = [self._text[self._at - kept :]]
        while held < size and not self._ended:
            pieces.append(next(self._chunks, ""))
            held += len(pieces[-1])
            self._ended = not pieces[-1]
        self._text, self._at, self._counted = "".join(pieces), kept, kept


def start_of_value(text: str) -> Any:
    """As much of the value that `text` starts with as is there and sound."""
    holder: list[Any] = []
    cursor = Cursor(iter([text]))
    with suppress(Invalid):
        _gather(cursor, holder, None, 0)
    return holder[0] if holder else None


def _gather(cursor: Cursor, parent: Any, key: str | None, depth: int) -> None:
    """Add the next value to `parent`, under `key` or at its end. Of a broken one, add the start and raise."""

    def add(value: Any) -> Any:
        if key is None:
            parent.append(value)
        else:
            parent[key] = value
        return value

    first = cursor.peek()
    try:
        add(cursor.value())
    except (Invalid, Big):
        if first == '"':
            add(next(cursor.string_pieces()))
        elif first == "[" and depth < 20:
            items = add([])
            for _ in cursor.each_item():
                _gather(cursor, items, None, depth + 1)
            return
        elif first == "{" and depth < 20:
            members = add({})
            for inner in cursor.each_key():
                _gather(cursor, members, inner, depth + 1)
            return
        raise Invalid from None
