"""Undo the layout of a printed page: page rules, and line breaks inside paragraphs."""

import bisect
import re
import statistics
from typing import NamedTuple

from gpt2zh.corpus.document import HANZI

_DASH = "[-=_*~—─━═－＝～]"
_PAGE = (
    r"(?:(?:Page|PAGE|page) ?\d+(?: ?(?:of|/) ?\d+)?"
    r"|第 ?\d+ ?[页頁](?:[ ，,/（(]*共 ?\d+ ?[页頁][）)]?)?|分[页頁](?:符|线|線))"
)
_PAGE_RULE = rf"(?:{_DASH}*+ *+{_PAGE} *+{_DASH}*+|[-—－]++ *+\d{{1,4}} *+[-—－]++)"
# Each match starts at the line break before its rule, which is much quicker to search for than `^`.
_RULES = re.compile(
    rf"\n[^\S\n]*+(?:(?P<page>{_PAGE_RULE})|{_DASH}{{10,}}+)[^\S\n]*+(?=\n)(?P<blank>(?:\n[^\S\n]*+(?=\n))*+)"
)

_UNFINISHED = re.compile(f"[{HANZI}，、]")
_SENTENCE_END = re.compile("[。！？；]")
_PUNCTUATION = re.compile("[，。！？；、,]")
_NUMBER = "[0-9０-９一二三四五六七八九十百千零〇]+"
_OWN_LINE = re.compile(
    rf"[-*+>#]+ |[|•●◆■※①-⑳]|\d+[.)、．](?!\d)|[（(]{_NUMBER}[）)]|[一二三四五六七八九十]+、"
    rf"|第{_NUMBER}[章节節回卷条條]\s"
)
# In columns, of which a hanzi takes two.
_NARROWEST, _WIDEST = 28, 200


class _Line(NamedTuple):
    raw: str
    text: str
    indent: int
    width: int
    blanks_before: int


class _Wrapping(NamedTuple):
    # A line at least this wide was ended by the margin, and not by its author.
    full: float
    # How a line that continues a paragraph is set.
    indent: int
    blanks_before: int


def strip_page_rules(text: str) -> str:
    padded = f"\n{text}\n"
    pieces, start = [], 0
    for rule in _RULES.finditer(padded):
        before, start = padded[start : rule.start()], rule.end()
        if rule["page"]:
            before = before.rstrip()
            last_line, following = before[before.rfind("\n") + 1 :], padded[start + 1 : start + 2]
            if _breaks_off(last_line) and _width(last_line) >= _NARROWEST and _UNFINISHED.match(following):
                start += not _OWN_LINE.match(padded, start + 1)
        pieces.append(before if rule["page"] else before + "\n")
    if not pieces:
        return text
    return "".join([*pieces, padded[start:]]).removeprefix("\n").removesuffix("\n")


def rejoin(text: str) -> str:
    """Join the lines of a text that was wrapped at a margin. Verse, lists and whole paragraphs show no margin."""
    raw_lines = text.split("\n")
    if not (wrapping := _find_wrapping(raw_lines)):
        return text
    pieces: list[str] = []
    previous = None
    for line in _measure(raw_lines):
        if previous and _continues(previous, line, wrapping):
            between_words = (previous.text[-1] + line.text[0]).isascii() and line.text[0].isalnum()
            pieces += [" " * between_words, line.text]
        else:
            pieces += ["\n" * (line.blanks_before + bool(previous)), line.raw.rstrip()]
        previous = line
    return "".join(pieces) + text[len(text.rstrip()) :]


def _find_wrapping(raw_lines: list[str]) -> _Wrapping | None:
    """The margin is where most of the lines that break off in mid-sentence end."""
    cut = [
        number
        for number, line in enumerate(raw_lines[:-1])
        if 2 * len(line) >= _NARROWEST and _breaks_off(text := line.strip()) and not _OWN_LINE.match(text)
    ]
    if len(cut) < 2:
        return None
    widths = {number: _width(raw_lines[number].rstrip()) for number in cut}
    margin = statistics.median_high(widths.values())
    slack = max(3, margin / 16) if len(cut) > 3 else 2
    at_margin = [number for number in cut if abs(widths[number] - margin) <= slack]
    if not _NARROWEST <= margin <= _WIDEST or len(at_margin) < max(2, 0.6 * len(cut)):
        return None
    # Verse has its pauses in the same place in every line, and a list item ends no sentence halfway.
    pauses = {tuple(map(len, _PUNCTUATION.split(raw_lines[number].strip()))) for number in at_margin[:20]}
    if len(pauses) < 2 or not any(_SENTENCE_END.search(raw_lines[number]) for number in at_margin):
        return None
    all_widths = sorted(_width(line.rstrip()) for line in raw_lines)
    if len(all_widths) - bisect.bisect(all_widths, margin + 2 * slack) > len(at_margin) / 3:
        return None
    following = [lines[0] for number in at_margin[:200] if (lines := _measure(raw_lines[number + 1 : number + 4]))]
    if not following:
        return None
    indent = statistics.mode(line.indent for line in following)
    return _Wrapping(margin - max(5, margin / 10), indent, statistics.mode(line.blanks_before for line in following))


def _continues(previous: _Line, line: _Line, wrapping: _Wrapping) -> bool:
    if line.blanks_before > wrapping.blanks_before or previous.text.startswith(("#", "|")):
        return False
    full, broken_off = previous.width >= wrapping.full, _breaks_off(previous.text)
    if _OWN_LINE.match(line.text) and not (full and broken_off and line.text[0] not in "-*+>#|"):
        return False
    # One column of indentation is what PDF converters put before an opening quote.
    if line.indent > wrapping.indent + 1:
        return full and broken_off and line.indent == previous.indent
    return full or (broken_off and previous.width >= 0.8 * wrapping.full)


def _breaks_off(line: str) -> bool:
    """Whether this is prose that stops in mid-sentence. A heading stops there too, but has no punctuation."""
    return bool(_UNFINISHED.match(line[-1:]) and _PUNCTUATION.search(line))


def _measure(raw_lines: list[str]) -> list[_Line]:
    lines, blanks = [], 0
    for raw in raw_lines:
        if text := raw.strip():
            indent = _width(raw[: len(raw) - len(raw.lstrip())].expandtabs(4))
            lines.append(_Line(raw, text, indent, indent + _width(text), blanks))
        blanks = 0 if text else blanks + 1
    return lines


def _width(text: str) -> int:
    return 2 * len(text) - len(text.encode("ascii", "ignore"))
