"""What `gpt2zh.load` returns."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gpt2zh.errors import UserError
from gpt2zh.inference.runner import Runner
from gpt2zh.inference.sampling import Sampling
from gpt2zh.model.file import SavedModel


class LanguageModel:
    """`options` are those of `gpt2zh generate`, such as `max_new_tokens`, `temperature`, `stop` and `seed`."""

    def __init__(self, saved: SavedModel, precision: str = "fp32") -> None:
        self.tokenizer = saved.tokenizer
        self._runner = Runner(saved, precision)

    def logits(self, ids: Sequence[int]) -> Tensor:
        """Scores for the token after each of `ids`: positions × vocabulary."""
        gpt, block_size = self._runner.gpt, self._runner.block_size
        if not 0 < len(ids) <= block_size:
            raise UserError(f"Give from 1 to {block_size} ids, which is this model's context, not {len(ids)}.")
        ids_T = torch.as_tensor(ids, dtype=torch.long, device=self._runner.device)
        if ids_T.min() < 0 or ids_T.max() >= self.tokenizer.vocab_size:
            raise UserError(f"This model's ids go from 0 to {self.tokenizer.vocab_size - 1}. Use its own tokenizer.")
        return gpt.head(gpt.hidden(ids_T[None]))[0].float()

    def generate(self, prompt: str = "", **options: Any) -> str:
        """The prompt followed by its continuation."""
        return prompt + "".join(self.stream(prompt, **options))

    def stream(self, prompt: str = "", **options: Any) -> Iterator[str]:
        """The continuation alone, as it is written."""
        return self._runner.stream(prompt, Sampling(**options))

    def generate_batch(self, prompts: Sequence[str], *, batch_size: int = 16, **options: Any) -> list[str]:
        """Each prompt followed by its continuation. Repeat a prompt for several samples of it."""
        if isinstance(prompts, str):
            raise UserError("generate_batch takes a list of prompts. For one prompt, use generate.")
        return [row.prompt + row.text for row in self._runner.complete(prompts, Sampling(**options), batch_size)]
