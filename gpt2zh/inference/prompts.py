"""Where prompts come from: a file, or someone typing."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpt2zh.errors import UserError
from gpt2zh.inference.records import as_records, read_lines

# JSON after a stray first line, such as a comment, is refused and not taken for prompts.
_JSON_START = re.compile(r"""(.*\n)?\s*(\[\s*[{"]|\{\s*["'])""")


def read_prompts(file: Path) -> list[str]:
    """A prompt a line or, for prompts with line breaks, JSON: strings, or objects with the field `prompt`."""
    lines = read_lines(file, "Give --prompts a text file with a prompt a line.")
    if not _JSON_START.match("\n".join(lines.values())):
        return [line.rstrip() for line in lines.values()]
    prompts = []
    for where, record in as_records(lines).items():
        prompt = record.get("prompt") if isinstance(record, dict) else record
        if not isinstance(prompt, str):
            raise UserError(f'{file}, {where} is not a prompt in JSON. Write {{"prompt": "…"}} on each line.')
        prompts.append(prompt)
    return prompts


def typed_prompts() -> Iterator[str]:
    """Until Ctrl-D, or Ctrl-C at the prompt."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        # A file from Windows may be piped in. Bytes that are no text are refused later, with a message.
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    if at_terminal := sys.stdin.isatty() and sys.stdout.isatty():
        # Without it, a backspace takes off one byte or one column of a hanzi.
        with suppress(ImportError):
            import readline  # noqa: F401
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> " if at_terminal else "")
    if at_terminal:
        print()
