"""Text that is safe to print, and messages and progress on standard error."""

import json
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from types import TracebackType
from typing import Self

# Everything that a terminal would obey instead of showing, except newline and tab.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Corpus and model text may hold escape sequences: spell them out."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def json_line(value: object) -> str:
    """Chinese stays readable. What a terminal would obey, or a reader take for a line's end, is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left and the others to the right, aligned also where a hanzi takes two cells."""
    from rich.cells import cell_len

    cells = [[re.sub("[\t\n]", " ", printable(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *figures in cells:
        right = (" " * (width - cell_len(cell)) + cell for width, cell in zip(widths[1:], figures, strict=True))
        lines.append("  ".join([name + " " * (widths[0] - cell_len(name)), *right]).rstrip())
    return "\n".join(lines)


def say(message: str) -> None:
    # A closed pipe or terminal must not cost a run its last checkpoint.
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


def seconds_between_lines(seconds_so_far: float) -> float:
    """Short work shows that it is alive, and long work does not flood a log."""
    return min(max(seconds_so_far, 5), 60)


class Progress:
    """A bar with the time left on a terminal, and a plain line now and then elsewhere."""

    def __init__(self, label: str, total: int, done: int = 0, *, shown: bool = True) -> None:
        self._label, self._total, self._shown = label, total, shown
        self._first: tuple[float, int] | None = None
        self._started = time.monotonic()
        self._next_line = self._started + seconds_between_lines(0)
        self._bar = None
        if shown and sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn(label, markup=False),
                progress.BarColumn(),
                progress.TextColumn("{task.description}", markup=False),
                # Messages pass through it while the bar is shown. Its wrapping would take a Chinese text for one word.
                console=console.Console(stderr=True, soft_wrap=True),
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=total, completed=done)

    def update(self, done: int, detail: str = "") -> None:
        if not self._shown:
            return
        now = time.monotonic()
        parts = [f"{min(done / max(self._total, 1), 1):.0%}", detail, self._time_left(done, now)]
        status = "  ".join(part for part in parts if part)
        if self._bar:
            self._bar.update(self._task, completed=done, description=printable(status), refresh=True)
        elif now >= self._next_line or (detail and done == self._total):
            self._next_line = now + seconds_between_lines(now - self._started)
            say(f"{self._label} {status}")

    def _time_left(self, done: int, now: float) -> str:
        # Measured from the first update, so that start-up and compiling do not count.
        if self._first is None or done <= self._first[1]:
            self._first = (now, done)
            return ""
        seconds_each = (now - self._first[0]) / (done - self._first[1])
        return f"{timedelta(seconds=round(seconds_each * max(self._total - done, 0)))} left"

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar:
            self._bar.stop()
