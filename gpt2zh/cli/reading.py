"""The flags that say how to read files. `clean` and `preview` share them."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpt2zh.errors import UserError

if TYPE_CHECKING:
    from gpt2zh.corpus.settings import CleanSettings

CleanArguments = Annotated[
    list[str], Argument(metavar="INPUT... [KEY=VALUE...]", help="Files, folders or globs in any layout, then settings.")
]
CleanConfig = Annotated[Path | None, Option(metavar="FILE", help="A YAML file of cleaning settings.")]
_TOLD = "told from each file"
Fields = Annotated[
    list[str] | None,
    Option(
        "--field",
        metavar="PATH",
        help="Where a record has its text, such as content or data[].body. Repeat it to join several.",
        show_default=_TOLD,
    ),
]
Encoding = Annotated[
    str | None,
    Option(metavar="E", help="For files that leave their encoding in doubt: gb18030, big5, ...", show_default=_TOLD),
]
Layout = Annotated[
    str | None, Option(metavar="L", help="text, markdown, html, json, csv, tsv or doc.", show_default=_TOLD)
]
DocumentPer = Annotated[
    str | None,
    Option(metavar="UNIT", help="Cut plain text into a document per file, line, block or chapter.", show_default=_TOLD),
]


def given(fields: Fields, encoding: Encoding, layout: Layout, document_per: DocumentPer) -> dict[str, Any]:
    """The flags that were given, under their names in `ReadSettings`."""
    flags = {"fields": fields, "encoding": encoding, "layout": layout, "document_per": document_per}
    return {key: value for key, value in flags.items() if value}


def split_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The inputs, and the KEY=VALUE words."""
    overrides = [word for word in map(str, arguments) if re.match(r"[\w.-]+=", word) and not os.path.exists(word)]
    if not (inputs := [word for word in arguments if word not in overrides]):
        raise UserError("No text was named. Give files or folders before any KEY=VALUE.")
    return inputs, overrides


def parse_cleaning(
    arguments: list[str], config: Path | None, flags: dict[str, Any]
) -> tuple[list[str], "CleanSettings"]:
    """The inputs and the settings, from what `clean` or `preview` was given."""
    from gpt2zh.corpus.settings import load_settings
    from gpt2zh.settings import read_overrides

    inputs, overrides = split_arguments(arguments)
    reading = {f"read.{key}": value for key, value in flags.items()}
    return inputs, load_settings(config, read_overrides(overrides) | reading)
