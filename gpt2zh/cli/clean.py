"""gpt2zh clean"""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt2zh.cli.reading import DocumentPer, Encoding, Fields, Layout, given
from gpt2zh.errors import UserError
from gpt2zh.terminal import printable


def clean(
    arguments: Annotated[
        list[str],
        Argument(metavar="INPUT... [KEY=VALUE...]", help="Files, folders or globs in any layout, then settings."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    fields: Fields = None,
    encoding: Encoding = None,
    layout: Layout = None,
    document_per: DocumentPer = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A YAML file of cleaning settings.")] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes to clean with.", show_default="one a core, up to 8")
    ] = None,
) -> None:
    """Repair raw text, mask personal data, and drop junk and duplicates. Run it again to continue.

    Example: gpt2zh clean books/ news.jsonl.gz --out work/clean convert=simplified filter.min_characters=50
    """
    from gpt2zh.corpus.clean import clean as clean_corpus
    from gpt2zh.corpus.report import REPORT, summary
    from gpt2zh.corpus.settings import load_settings
    from gpt2zh.settings import read_overrides

    overrides = [word for word in map(str, arguments) if re.match(r"[\w.-]+=", word) and not os.path.exists(word)]
    if not (inputs := [word for word in arguments if word not in overrides]):
        raise UserError("No text was named. Give files or folders first: gpt2zh clean my_texts/ --out DIR")
    flags = {f"read.{key}": value for key, value in given(fields, encoding, layout, document_per).items()}
    settings = load_settings(config, read_overrides(overrides) | flags)
    print(printable(summary(clean_corpus(inputs, out, settings, workers))))
    print(printable(f"The documents are in {out}, with {REPORT} and samples of what was dropped in rejected/."))
