from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpt2zh.errors import UserError
from gpt2zh.terminal import json_line, printable, say

if TYPE_CHECKING:
    from gpt2zh.inference.runner import Runner
    from gpt2zh.inference.sampling import Sampling

Model = Annotated[
    str, Argument(metavar="MODEL", help="A model file, a run, a checkpoint, a Hugging Face folder or a hub name.")
]
Precision = Annotated[str, Option(metavar="fp32|bf16", help="What the model computes in.")]


def generate(
    model: Model,
    prompt: Annotated[list[str] | None, Option(help="The start of a document; may be repeated.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="A prompt a line, or JSON.")] = None,
    interactive: Annotated[bool, Option("--interactive", help="Continue each line that is typed.")] = False,
    samples: Annotated[int, Option(min=1, help="Continuations of each prompt.")] = 1,
    max_new_tokens: Annotated[int, Option(help="Stop here if the document has not ended.")] = 200,
    temperature: Annotated[float, Option(help="0 always takes the likeliest token.")] = 0.8,
    top_k: Annotated[int, Option(help="Draw from this many of the likeliest tokens; 0 is all.")] = 0,
    top_p: Annotated[float, Option(help="Draw from the likeliest tokens that add up to this.")] = 0.95,
    min_p: Annotated[float, Option(help="Leave out tokens below this share of the likeliest one.")] = 0.0,
    repetition_penalty: Annotated[float, Option(help="Above 1, tokens so far are less likely again.")] = 1.0,
    no_repeat_ngram: Annotated[int, Option(help="Never repeat this many tokens in a row; 0 is off.")] = 0,
    stop: Annotated[
        list[str] | None, Option(help=r"End before this text (\n is a line break); may be repeated.")
    ] = None,
    heal: Annotated[bool, Option(help="Let the model complete a word that the prompt ends inside.")] = True,
    seed: Annotated[int | None, Option(help="The same seed gives the same text.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Continuations written at once.")] = 16,
    precision: Precision = "fp32",
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Continue prompts.

    Example: gpt2zh generate runs/demo/model.safetensors --prompt 春天 --samples 3
    """
    from gpt2zh.inference.prompts import read_prompts, typed_prompts
    from gpt2zh.inference.runner import Runner, within_gpu_memory
    from gpt2zh.inference.sampling import Sampling
    from gpt2zh.interop.sources import open_model

    if interactive and (prompt or prompts):
        raise UserError("--interactive takes its prompts as they are typed. Leave out --prompt and --prompts.")
    limits = (temperature, top_k, top_p, min_p, repetition_penalty, no_repeat_ngram)
    stops = [text.replace("\\n", "\n") for text in stop or []]
    sampling = Sampling(max_new_tokens, *limits, stops, heal, seed)
    given = [*(prompt or []), *(read_prompts(prompts) if prompts else [])] or [""]
    with within_gpu_memory():
        runner = Runner(open_model(model), precision)
        if not interactive:
            _print(runner, given, samples, sampling, batch_size, as_json)
            return
        say("Type the start of a document. Ctrl-C stops the model, and Ctrl-D leaves.")
        for turn, typed in enumerate(typed_prompts()):
            with suppress(KeyboardInterrupt):
                anew = sampling if seed is None else replace(sampling, seed=seed + turn)
                _print(runner, [typed], samples, anew, batch_size, as_json)


def _print(
    runner: "Runner", prompts: list[str], samples: int, sampling: "Sampling", batch_size: int, as_json: bool
) -> None:
    repeated = [prompt for prompt in prompts for _ in range(samples)]
    if len(repeated) == 1 and not as_json:
        stream = runner.stream(repeated[0], sampling)
        print(printable(repeated[0]), end="", flush=True)
        try:
            for text in stream:
                print(printable(text), end="", flush=True)
        finally:
            print()
        return
    for number, row in enumerate(runner.complete(repeated, sampling, batch_size)):
        if as_json:
            record = {"prompt": row.prompt, "sample": number % samples, "text": row.prompt + row.text}
            print(json_line(record | {"new_tokens": row.new_tokens, "ended": row.ended}), flush=True)
        else:
            print("---\n" * bool(number) + printable(row.prompt + row.text), flush=True)
