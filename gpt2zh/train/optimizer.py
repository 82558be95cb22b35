"""Clipping, AdamW and Muon, on the part of the parameters that ZeRO gives this rank.

ZeRO hands over flat fp32 weights and their gradient, already free of the loss scale. Momentum is
element-wise, so it lives in those flat parts too. Only a matrix that straddles ranks is put together,
to be orthogonalised.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adamw import adamw

from gpt2zh.interop.zero_layout import fragments
from gpt2zh.train.config import Config
from gpt2zh.train.ranks import Ranks

MOMENTS = ("exp_avg", "exp_avg_sq")
# Elements orthogonalised in one batched product: this bounds Muon's working memory.
BATCH_ELEMENTS = 1 << 25


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push each matrix's singular values towards 1, by five Newton-Schulz steps with Keller Jordan's quintic."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def role(name: str, shape: Iterable[int], config: Config) -> str:
    """Which of the rates a parameter takes."""
    if len(list(shape)) < 2:
        return "norm_lr"
    if name.startswith("blocks."):
        return "lr"
    # GPT-2's token table is its head too, and its position table is as small-valued as that.
    return "embedding_lr" if config.model.modern and name == "tokens.weight" else "head_lr"


class ShardedOptimizer(torch.optim.Optimizer):
    def __init__(self, model: nn.Module, config: Config, ranks: Ranks) -> None:
        super().__init__(model.parameters(), {"lr": 0.0})
        self.shapes = {name: list(parameter.shape) for name, parameter in model.named_parameters()}
        stage = config.train.zero_stage
        self.fragments = fragments(self.shapes, stage, ranks.rank, ranks.size)
        self.lr_share = 0.0
        self.grad_norm = torch.zeros((), device=ranks.device)
        self._optim, self._device = config.optim, ranks.device
        self._sharded = stage > 0 and ranks.size > 1
        self._muon_dtype = torch.bfloat16 if config.train.precision == "bf16" else torch.float32
        self._by_role: dict[str, list[str]] = defaultdict(list)
        for name, shape in self.shapes.items():
            self._by_role[role(name, shape, config)].append(name)
        whole_somewhere = {
            name
            for rank in range(ranks.size)
            for name, fragment in fragments(self.shapes, stage, rank, ranks.size).items()
            if fragment.size == math.prod(self.shapes[name])
        }
        self._straddling = [name for name in self._by_role["lr"] if name not in whole_somewhere]

    def reset_state(self, weights: list[Tensor], updates: int = 0) -> None:
        for weight in weights:
            self.state[weight] = {moment: torch.zeros_like(weight) for moment in MOMENTS}
            self.state[weight]["step"] = torch.tensor(float(updates), device=weight.device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        weights = self.param_groups[0]["params"]
        if not self.state:
            # At stage 0 DeepSpeed takes a step with empty gradients while it is being built.
            return
        tensors = {"weight": weights, "grad": [weight.grad for weight in weights]}
        tensors |= {moment: [self.state[weight][moment] for weight in weights] for moment in MOMENTS}
        parts = {
            name: {quantity: fragment.within(held) for quantity, held in tensors.items()}
            for name, fragment in self.fragments.items()
        }
        self._clip([part["grad"] for part in parts.values()])
        muon = self._optim.name == "muon"
        for rate, names in self._by_role.items():
            lr = getattr(self._optim, rate) * self.lr_share
            decayed = rate == "lr" if muon else rate != "norm_lr"
            decay = (self._optim.weight_decay or 0.0) if decayed else 0.0
            mine = {name: parts[name] for name in names if name in parts}
            if muon and rate == "lr":
                self._muon(mine, lr, decay)
            elif mine:
                self._adamw(list(mine.values()), lr, decay, self.state[weights[0]]["step"])
        torch._foreach_add_([self.state[weight]["step"] for weight in weights], 1)

    def _clip(self, grads: list[Tensor]) -> None:
        squared = torch.nn.utils.get_total_norm(grads, foreach=True).square().to(self._device)
        if self._sharded:
            dist.all_reduce(squared)
        self.grad_norm = squared.sqrt()
        if self._optim.grad_clip and grads:
            factor = (self._optim.grad_clip / (self.grad_norm + 1e-6)).clamp(max=1)
            torch._foreach_mul_(grads, factor.to(grads[0].device))

    def _adamw(self, parts: list[dict[str, Tensor]], lr: float, decay: float, updates: Tensor) -> None:
        weights, grads, means, squares = ([part[key] for part in parts] for key in ("weight", "grad", *MOMENTS))
        counts = list(updates.repeat(len(parts)).unbind())
        # Beside Muon's large steps the tables' gradients go stale quickly, so they remember less.
        beta1 = 0.7 if self._optim.name == "muon" else 0.9
        settings: dict[str, Any] = {"beta1": beta1, "beta2": 0.95, "eps": 1e-8, "amsgrad": False, "maximize": False}
        adamw(weights, grads, means, squares, [], counts, fused=True, lr=lr, weight_decay=decay, **settings)

    def _muon(self, parts: dict[str, dict[str, Tensor]], lr: float, decay: float) -> None:
        momentum = self._optim.momentum
        for part in parts.values():
            part["exp_avg"].lerp_(part["grad"], 1 - momentum)
            # Nesterov's look-ahead, written over the gradient, which is no longer needed.
            part["grad"].lerp_(part["exp_avg"], momentum)
        whole = [name for name in parts if name not in self._straddling]
        for names, straddling in [(self._straddling, True), (whole, False)]:
            for batch in self._batches(names):
                rows, columns = self.shapes[batch[0]]
                stack = torch.zeros(len(batch), rows, columns, dtype=self._muon_dtype, device=self._device)
                mine = [index for index, name in enumerate(batch) if name in parts]
                for index in mine:
                    self.fragments[batch[index]].of(stack[index]).copy_(parts[batch[index]]["grad"])
                if straddling:
                    dist.all_reduce(stack)
                if not mine:
                    continue
                # A rank's matrices follow each other in the batch.
                updates = orthogonalize(stack[mine[0] : mine[-1] + 1]).contiguous()
                for index in mine:
                    weight = parts[batch[index]]["weight"]
                    update = self.fragments[batch[index]].of(updates[index - mine[0]]).to(weight.device)
                    if decay:
                        weight.mul_(1 - lr * decay)
                    weight.add_(update, alpha=-lr * math.sqrt(max(rows / columns, 1)))

    def _batches(self, names: list[str]) -> list[list[str]]:
        by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in names:
            by_shape[tuple(self.shapes[name])].append(name)
        batches = []
        for shape, alike in by_shape.items():
            count = max(BATCH_ELEMENTS // math.prod(shape), 1)
            batches += [alike[start : start + count] for start in range(0, len(alike), count)]
        return batches
