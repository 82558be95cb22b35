import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt2zh.cli.reading import DocumentPer, Encoding, Fields, Layout, given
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
    from gpt2zh.corpus.settings import load_settings
    from gpt2zh.settings import read_overrides
    from gpt2zh.workflows.run import run_all

    overrides = [word for word in arguments if re.match(r"[\w.-]+=", word) and not os.path.exists(word)]
    inputs = [word for word in arguments if word not in overrides]
    training = [word for word in overrides if not word.startswith("clean.")]
    cleaning = read_overrides(word.removeprefix("clean.") for word in overrides if word not in training)
    cleaning |= {f"read.{key}": value for key, value in given(fields, encoding, layout, document_per).items()}
    if model := run_all(inputs, out, config, training, ranks, load_settings(None, cleaning)):
        print(printable(str(model)))
