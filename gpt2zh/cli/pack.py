"""gpt2zh pack"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt2zh.cli.reading import DocumentPer, Encoding, Fields, Layout, given


def pack(
    corpus: Annotated[
        list[str], Argument(metavar="CORPUS...", help="A cleaned folder, or other files, folders or globs.")
    ],
    tokenizer: Annotated[str, Option(help="A tokenizer's folder, file or hub name, or a model or data that has one.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    val_fraction: Annotated[
        float | None,
        Option(metavar="F", help="The share of documents to hold out for validation.", show_default="0.05"),
    ] = None,
    val: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Hold out this file, folder or quoted glob instead. Repeat it for several."),
    ] = None,
    fields: Fields = None,
    encoding: Encoding = None,
    layout: Layout = None,
    document_per: DocumentPer = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes to encode with.", show_default="one a core")
    ] = None,
) -> None:
    """Encode a corpus into the token shards that training reads. After an interruption, run it again to continue.

    Example: gpt2zh pack work/clean --tokenizer work/tokenizer --out work/data
    """
    from gpt2zh.corpus.document import ReadSettings
    from gpt2zh.data.nanogpt import tokenizer_to_pack_with
    from gpt2zh.data.pack import pack as pack_corpus
    from gpt2zh.settings import build

    reading = build(ReadSettings, given(fields, encoding, layout, document_per))
    manifest = pack_corpus(
        corpus, tokenizer_to_pack_with(tokenizer), out, val_fraction, val=val or (), reading=reading, workers=workers
    )
    for split in ("train", "val"):
        tokens, documents = manifest[split]["tokens"], manifest[split]["documents"]
        print(f"{split}: {tokens:,} tokens in {documents:,} document{'s' * (documents != 1)}")
    if copies := manifest["train"]["copies_of_val"]:
        print(f"Left out of training, because --val has the same text: {copies:,} documents or passages.")
    print(f"The shards are in {out}. Train on them with data.path={out}")
