"""gpt2zh clean"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt2zh.corpus.settings import CleanSettings


def clean(
    inputs: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Text or JSON Lines, also gzipped: files, folders or globs."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    field: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="Where a JSON record has its text, such as content or data.body. Repeat it to join several.",
            show_default="text",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="E", help="The encoding of files that are not UTF-8, such as gb18030 or big5."),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes to clean with.", show_default="one a core, up to 8")
    ] = None,
    min_characters: Annotated[int, Option(metavar="N", help="Drop shorter documents.")] = CleanSettings.min_characters,
    max_characters: Annotated[
        int, Option(metavar="N", help="Split longer documents at paragraph ends.")
    ] = CleanSettings.max_characters,
    min_chinese: Annotated[
        float, Option(metavar="F", help="Drop documents with a smaller share of hanzi.")
    ] = CleanSettings.min_chinese,
) -> None:
    """Strip HTML and URLs from raw text, and drop short, non-Chinese and duplicate documents.

    Example: gpt2zh clean news/ --field title --field content --out work/clean
    """
    from gpt2zh.corpus.clean import clean as clean_corpus
    from gpt2zh.corpus.report import REPORT, summary

    settings = CleanSettings(
        fields=field or (),
        encoding=encoding,
        min_characters=min_characters,
        max_characters=max_characters,
        min_chinese=min_chinese,
    )
    print(summary(clean_corpus(inputs, out, settings, workers)))
    print(f"The documents are in {out}, with {REPORT} and samples of what was dropped in rejected/.")
