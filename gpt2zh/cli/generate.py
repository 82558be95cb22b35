from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpt2zh
from gpt2zh.terminal import printable


def generate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model file, a run or a checkpoint.")],
    prompt: Annotated[str, Option(help="The start of a document.")] = "",
    max_new_tokens: Annotated[int, Option(help="Stop here if the document has not ended.")] = 200,
    temperature: Annotated[float, Option(help="0 always takes the likeliest token.")] = 0.8,
    top_k: Annotated[int, Option(help="Draw from this many of the likeliest tokens; 0 is all.")] = 0,
    top_p: Annotated[float, Option(help="Draw from the likeliest tokens that add up to this.")] = 0.95,
    seed: Annotated[int | None, Option(help="The same seed gives the same text.")] = None,
) -> None:
    """Continue a prompt.

    Example: gpt2zh generate runs/demo/model.safetensors --prompt 春天
    """
    text = gpt2zh.load(model).generate(
        prompt, max_new_tokens=max_new_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
    )
    print(printable(text))
