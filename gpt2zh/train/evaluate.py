"""Look at the live model: its validation loss, and what it writes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from gpt2zh.data.order import NO_TARGET, validation_rows
from gpt2zh.data.shards import PackedData
from gpt2zh.inference.generate import Sampling, generate
from gpt2zh.train.config import Config
from gpt2zh.train.engine import Engine
from gpt2zh.train.ranks import Ranks


class Evaluator:
    def __init__(self, engine: Engine, data: PackedData, config: Config, ranks: Ranks) -> None:
        self._engine, self._tokenizer, self._config, self._ranks = engine, data.tokenizer, config, ranks
        rows = torch.from_numpy(validation_rows(data.val, config.model.block_size, config.eval.max_tokens))
        # At stage 3 every forward pass involves all ranks, so those short of rows get empty ones.
        filler = rows.new_full((-len(rows) % ranks.size, rows.shape[1]), NO_TARGET)
        self._rows = torch.cat([rows, filler])[ranks.rank :: ranks.size]
        targets = rows[:, 1:][rows[:, 1:] != NO_TARGET]
        self._bytes = int(torch.tensor(data.tokenizer.token_bytes())[targets].sum())

    @contextmanager
    def _looking(self) -> Iterator[None]:
        self._engine.set_training(False)
        # Uncompiled, since every new shape would be compiled again.
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
        self._engine.set_training(True)

    def total_loss(self, rows: Tensor) -> tuple[float, int]:
        """The summed loss of all ranks' `rows`, and the number of tokens in it."""
        rows = rows.to(self._ranks.device)
        parts = rows.split(int(self._config.train.micro_batch_size))
        with self._looking():
            nats = torch.stack([self._engine(part[:, :-1].clamp(min=0), part[:, 1:]) for part in parts])
        totals = self._ranks.sum(torch.stack([nats.double().sum(), (rows[:, 1:] != NO_TARGET).double().sum()]))
        return totals[0].item(), int(totals[1])

    def validate(self) -> dict[str, float]:
        if not len(self._rows):
            return {}
        nats, tokens = self.total_loss(self._rows)
        return {
            "val/loss": nats / tokens,
            "val/ppl": math.exp(min(nats / tokens, 700)),
            "val/bpb": nats / math.log(2) / max(self._bytes, 1),
        }

    def samples(self) -> dict[str, str]:
        """A continuation of each prompt. The seed is fixed, so they differ only as the model does."""
        settings, block_size = self._config.eval, self._config.model.block_size
        sampling = Sampling(settings.sample_tokens, seed=self._config.seed)
        with self._looking():
            return {
                prompt: generate(self._next_logits, self._tokenizer, block_size, prompt, sampling)
                for prompt in (settings.prompts if settings.sample_tokens else [])
            }

    def _next_logits(self, ids: list[int]) -> Tensor:
        logits = self._engine(torch.tensor([ids], device=self._ranks.device))[0, -1].float().nan_to_num()
        # All ranks must draw the same tokens, or they would stop at different times.
        dist.broadcast(logits, src=0)
        return logits
