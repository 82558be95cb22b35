"""gpt2zh pack"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def pack(
    corpus: Annotated[
        list[str], Argument(metavar="CORPUS...", help="A cleaned folder, or other files, folders or globs.")
    ],
    tokenizer: Annotated[str, Option(help="A folder made by `gpt2zh tokenizer train`.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    val_fraction: Annotated[
        float, Option(metavar="F", help="The share of documents to hold out for validation.")
    ] = 0.05,
) -> None:
    """Encode a corpus into the token shards that training reads.

    Example: gpt2zh pack work/clean --tokenizer work/tokenizer --out work/data
    """
    from gpt2zh.data.pack import pack as pack_corpus
    from gpt2zh.tokenizer.store import load_tokenizer

    manifest = pack_corpus(corpus, load_tokenizer(tokenizer), out, val_fraction)
    for split in ("train", "val"):
        print(f"{split}: {manifest[split]['tokens']:,} tokens in {manifest[split]['documents']:,} documents")
    print(f"The shards are in {out}. Train on them with data.path={out}")
