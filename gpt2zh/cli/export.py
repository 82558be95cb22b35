from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from gpt2zh.cli.generate import Model
from gpt2zh.terminal import printable

_LLAMA_CPP_NAMES = {"f32": "fp32", "f16": "fp16"}


def export(
    model: Model,
    format: Annotated[Literal["hf", "gguf"], Option(help="hf: a folder for transformers. gguf: a file for llama.cpp.")],
    out: Annotated[Path, Option(metavar="PATH", help="The folder or file to write.")],
    dtype: Annotated[
        Literal["fp32", "fp16", "bf16", "q8_0", "f32", "f16"],
        Option(
            metavar="fp32|fp16|bf16|q8_0",
            case_sensitive=False,
            help="How the weights are stored; q8_0 is for gguf only. llama.cpp's names f32 and f16 work too.",
        ),
    ] = "fp32",
) -> None:
    """Write a model for stock transformers or llama.cpp.

    Example: gpt2zh export runs/demo --format gguf --dtype q8_0 --out demo.gguf
    """
    from gpt2zh.interop.gguf_export import export_gguf
    from gpt2zh.interop.hf_export import export_hf

    (export_hf if format == "hf" else export_gguf)(model, out, _LLAMA_CPP_NAMES.get(dtype, dtype))
    print(printable(str(out)))
