"""gpt2zh tokenizer"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Kind(StrEnum):
    SENTENCEPIECE = "sentencepiece"


def train(
    corpus: Annotated[
        list[str], Argument(metavar="CORPUS...", help="A cleaned folder, or other files, folders or globs.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    kind: Annotated[Kind, Option(help="The kind of tokenizer.")] = Kind.SENTENCEPIECE,
    vocab_size: Annotated[
        int | None,
        Option(metavar="N", help="The number of pieces.", show_default="one that suits the corpus"),
    ] = None,
) -> None:
    """Train a tokenizer that gives any text back unchanged.

    Example: gpt2zh tokenizer train work/clean --out work/tokenizer
    """
    from gpt2zh.tokenizer.train import train_tokenizer

    tokenizer = train_tokenizer(corpus, out, vocab_size)
    print(f"A {kind} tokenizer of {tokenizer.vocab_size:,} pieces is in {out}.")
