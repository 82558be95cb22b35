"""What reading a file gives."""

from typing import NamedTuple

HANZI = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


class Document(NamedTuple):
    text: str
    source: str
    line: int
    # Set on a record that could not be read, whose `text` is then the raw line.
    problem: str | None = None


class Unreadable(Exception):
    """A file that holds no text we can read. It is skipped by name, and the message says why."""
