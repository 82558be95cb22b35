"""A trained model, ready to use."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpt2zh.errors import UserError
from gpt2zh.inference.generate import Sampling, generate
from gpt2zh.model.file import SavedModel


class LanguageModel:
    def __init__(self, saved: SavedModel) -> None:
        self.tokenizer = saved.tokenizer
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = saved.build().to(self._device)

    @torch.no_grad()
    def logits(self, ids: Sequence[int]) -> Tensor:
        """Scores for the token after each of `ids`: positions × vocabulary."""
        block_size = self._model.config.block_size
        if not 0 < len(ids) <= block_size:
            raise UserError(f"Give from 1 to {block_size} ids, which is this model's context, not {len(ids)}.")
        return self._model(torch.as_tensor(ids, dtype=torch.long, device=self._device)[None])[0]

    def generate(
        self,
        prompt: str = "",
        *,
        max_new_tokens: int = Sampling.max_new_tokens,
        temperature: float = Sampling.temperature,
        top_k: int = Sampling.top_k,
        top_p: float = Sampling.top_p,
        seed: int | None = None,
    ) -> str:
        """The prompt followed by its continuation."""
        sampling = Sampling(max_new_tokens, temperature, top_k, top_p, seed)
        block_size = self._model.config.block_size
        return generate(lambda ids: self.logits(ids)[-1], self.tokenizer, block_size, prompt, sampling)
