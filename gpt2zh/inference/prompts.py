"""Where prompts come from: a file, or someone typing."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpt2zh.corpus.read import Reader, ReadSettings
from gpt2zh.errors import UserError


def read_prompts(file: Path) -> list[str]:
    """A prompt a line or, for prompts with line breaks, JSON Lines with the field `prompt`."""
    if not file.is_file():
        raise UserError(f"{file} is not a file. Give --prompts a text file with a prompt a line.")
    as_lines = Reader([file], ReadSettings(layout="text", document_per="line")).documents("read")
    lines = [line.text for line in as_lines if line.text.strip()]
    if not (lines[0].lstrip().startswith("{") and lines[0].rstrip().endswith("}")):
        return lines
    records = list(Reader([file], ReadSettings(layout="json", fields=["prompt"])).documents("read"))
    if bad := next((record for record in records if record.problem), None):
        raise UserError(f'{file}, line {bad.line}: {bad.problem}. Write {{"prompt": "…"}} on each line.')
    return [record.text for record in records]


def typed_prompts() -> Iterator[str]:
    """Until Ctrl-D, or Ctrl-C at the prompt."""
    if at_terminal := sys.stdin.isatty() and sys.stdout.isatty():
        # Without it, a backspace takes off one byte or one column of a hanzi.
        with suppress(ImportError):
            import readline  # noqa: F401
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> " if at_terminal else "")
