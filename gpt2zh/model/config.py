"""The shape of a model."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpt2zh.errors import UserError
from gpt2zh.settings import Count, Settings


class ModelConfig(Settings):
    """The vocabulary's size is no setting: it comes from the tokenizer of `data.path`. Both architectures pad it to a
    multiple of 64, and the padding is never predicted.
    """

    arch: Literal["gpt2", "modern"] = "gpt2"
    """`gpt2` is exactly GPT-2. `modern` has rotary positions, RMSNorm, QK-norm, a gated MLP, no biases, an untied
    head and output projections that start at zero; its weights are those of a stock Qwen3."""
    n_layer: Count = 4
    """The depth, in blocks."""
    n_head: Count = 4
    """Attention heads. They must divide the width, and for `modern` into an even size."""
    n_kv_head: Count | None = None
    """Fewer key and value heads, a divisor of `model.n_head` (`modern` only). Unset, there are as many."""
    n_embd: Count = 256
    """The width."""
    block_size: Count = 256
    """The context, in tokens."""
    position_scale: Annotated[float, Field(ge=1)] = 1.0
    """Rotary positions are divided by this (`modern` only).
    [Extending a model's context](fine-tuning.md#another-context-length) sets it."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout on the embeddings, the attention weights and each block's outputs."""

    @property
    def modern(self) -> bool:
        return self.arch == "modern"

    @property
    def head_size(self) -> int:
        return self.n_embd // self.n_head

    @property
    def kv_heads(self) -> int:
        return self.n_kv_head or self.n_head

    @property
    def mlp_size(self) -> int:
        # A gated MLP has three matrices for GPT-2's two, so it is narrower for the same cost.
        return -(-8 * self.n_embd // (3 * 64)) * 64 if self.modern else 4 * self.n_embd

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        # Rotary positions turn a head's channels in pairs.
        unit = 2 if self.modern else 1
        if self.n_embd % (self.n_head * unit):
            fitting = [heads for heads in range(1, 65) if self.n_embd % (heads * unit) == 0]
            raise UserError(
                f"model.n_head={self.n_head} does not divide model.n_embd={self.n_embd}"
                f"{' into heads of even size' if self.modern else ''}. "
                + (f"Use one of {', '.join(map(str, fitting))} heads." if fitting else "Use an even width.")
            )
        if self.kv_heads != self.n_head and not self.modern:
            raise UserError("GPT-2 has no grouped heads. Remove model.n_kv_head, or set model.arch=modern.")
        if self.position_scale != 1 and not self.modern:
            raise UserError("GPT-2 has no rotary positions. Remove model.position_scale, or set model.arch=modern.")
        if self.n_head % self.kv_heads:
            fitting = [heads for heads in range(1, self.n_head + 1) if self.n_head % heads == 0]
            raise UserError(
                f"model.n_kv_head={self.n_kv_head} does not divide model.n_head={self.n_head}. "
                f"Use one of {', '.join(map(str, fitting))}."
            )
        return self
