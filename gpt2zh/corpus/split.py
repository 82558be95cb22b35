"""Cut a long text into parts."""

import math
from collections.abc import Iterator

# Best first: a paragraph (not a hard-wrapped line), any line, a sentence, a clause.
_ENDINGS = [("\n\n", "。\n", "！\n", "？\n", "”\n", "」\n"), ("\n",), ("。", "！", "？"), ("；", "，", " ")]


def split_text(text: str, limit: int) -> Iterator[str]:
    """Parts of at most `limit` characters and of like size. Only the white space at a cut is lost."""
    start = 0
    while start < len(text):
        left = len(text) - start
        stop = len(text) if left <= limit else _cut(text, start, math.ceil(left / math.ceil(left / limit)))
        if part := text[start:stop].strip():
            yield part
        start = stop


def _cut(text: str, start: int, size: int) -> int:
    for endings in _ENDINGS:
        found = ((text.rfind(ending, start + size // 4, start + size), ending) for ending in endings)
        if stop := max((at + len(ending) for at, ending in found if at >= 0), default=0):
            return stop
    return start + size
