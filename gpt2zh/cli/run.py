from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt2zh.cli.reading import DocumentPer, Encoding, Fields, Layout, given, parse_cleaning, split_arguments
from gpt2zh.terminal import printable


def run(
    arguments: Annotated[
        list[str], Argument(metavar="INPUT... [KEY=VALUE...]", help="Files, folders or globs, then settings.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")],
    config: Annotated[str | None, Option(help="A YAML file or a preset; by default, one that suits.")] = None,
    ranks: Annotated[int | None, Option(min=1, help="Processes to train with; by default, one a GPU.")] = None,
    fields: Fields = None,
    encoding: Encoding = None,
    layout: Layout = None,
    document_per: DocumentPer = None,
) -> None:
    """Go from text to a model: clean, train a tokenizer, pack and train. Run it again to continue.

    Example: gpt2zh run my_texts/ --out runs/mine train.steps=2000 clean.convert=simplified
    """
    from gpt2zh.workflows.run import run_all

    inputs, overrides = split_arguments(arguments)
    training = [word for word in overrides if not word.startswith("clean.")]
    for_clean = [*inputs, *(word.removeprefix("clean.") for word in overrides if word not in training)]
    _, cleaning = parse_cleaning(for_clean, None, given(fields, encoding, layout, document_per))
    if model := run_all(inputs, out, config, training, ranks, cleaning):
        print(printable(str(model)))
