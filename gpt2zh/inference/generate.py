"""Continue a prompt, one token at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.base import Tokenizer


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = 200
    temperature: float = 0.8
    top_k: int = 0
    top_p: float = 0.95
    seed: int | None = None

    def __post_init__(self) -> None:
        for holds, advice in [
            (self.max_new_tokens >= 0, "max-new-tokens must be 0 or more"),
            (0 <= self.temperature < torch.inf, "temperature must be 0 (always the likeliest token) or more"),
            (self.top_k >= 0, "top-k must be 0 (no limit) or more"),
            (0 < self.top_p <= 1, "top-p must be above 0 and at most 1 (no limit)"),
        ]:
            if not holds:
                raise UserError(f"The {advice}.")


def draw(logits_V: Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    if sampling.temperature == 0:
        return int(logits_V.argmax())
    ranked, ids = logits_V.double().topk(min(sampling.top_k or len(logits_V), len(logits_V)))
    chances = ((ranked - ranked[0]) / sampling.temperature).softmax(dim=0)
    # The token that crosses top_p stays, so there is always one.
    chances[chances.cumsum(dim=0) - chances >= sampling.top_p] = 0
    return int(ids[torch.multinomial(chances, 1, generator=generator)])


def generate(
    next_logits: Callable[[list[int]], Tensor],
    tokenizer: Tokenizer,
    block_size: int,
    prompt: str,
    sampling: Sampling,
) -> str:
    """The prompt and its continuation, up to the end of the document."""
    generator = torch.Generator()
    if sampling.seed is None:
        generator.seed()
    else:
        generator.manual_seed(sampling.seed % 2**64)
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise UserError("The prompt is not valid Unicode. Set your terminal to UTF-8.") from None
    # In training, every document follows an EOS.
    context = [tokenizer.eos_id, *tokenizer.encode(prompt)]
    new: list[int] = []
    for _ in range(sampling.max_new_tokens):
        logits_V = next_logits((context + new)[-block_size:]).to("cpu", torch.float32, copy=True)
        logits_V[list(tokenizer.unused_ids)] = -torch.inf
        token = draw(logits_V, sampling, generator)
        if token == tokenizer.eos_id:
            break
        new.append(token)
    # The limit may fall between the bytes of a rare character.
    return prompt + tokenizer.decode(new).rstrip("\ufffd")
