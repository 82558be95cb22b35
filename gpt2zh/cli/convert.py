from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt2zh.terminal import printable


def convert(
    source: Annotated[Path, Argument(metavar="RUN_OR_CHECKPOINT", help="A run stands for its newest checkpoint.")],
    out: Annotated[Path, Option(metavar="FILE.safetensors", help="The file to write.")],
) -> None:
    """Turn a ZeRO checkpoint into one file that is enough to generate.

    Example: gpt2zh convert runs/demo --out model.safetensors
    """
    from gpt2zh.interop.sources import open_model
    from gpt2zh.model.file import write_model_file

    write_model_file(open_model(source), out)
    print(printable(str(out)))
