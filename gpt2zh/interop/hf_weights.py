"""Our weights as those of transformers' GPT-2 and Qwen3, and back."""

import re
from pathlib import Path

import torch
from torch import Tensor

from gpt2zh.errors import UserError
from gpt2zh.interop.hf_config import other_architecture
from gpt2zh.interop.weight_names import TOKEN_TABLES, Modules, joined_weights, name_pairs
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.file import SavedModel, weight_shapes
from gpt2zh.terminal import say

_GPT2: Modules = {
    "transformer.wte": ["tokens"],
    "transformer.wpe": ["positions"],
    "transformer.h.{}.ln_1": ["blocks.{}.attention_norm"],
    "transformer.h.{}.attn.c_attn": [f"blocks.{{}}.attention.{part}" for part in ("query", "key", "value")],
    "transformer.h.{}.attn.c_proj": ["blocks.{}.attention.out"],
    "transformer.h.{}.ln_2": ["blocks.{}.mlp_norm"],
    "transformer.h.{}.mlp.c_fc": ["blocks.{}.mlp.up"],
    "transformer.h.{}.mlp.c_proj": ["blocks.{}.mlp.out"],
    "transformer.ln_f": ["final_norm"],
}
_QWEN3: Modules = {
    "model.embed_tokens": ["tokens"],
    "model.layers.{}.input_layernorm": ["blocks.{}.attention_norm"],
    "model.layers.{}.self_attn.q_proj": ["blocks.{}.attention.query"],
    "model.layers.{}.self_attn.k_proj": ["blocks.{}.attention.key"],
    "model.layers.{}.self_attn.v_proj": ["blocks.{}.attention.value"],
    "model.layers.{}.self_attn.o_proj": ["blocks.{}.attention.out"],
    "model.layers.{}.self_attn.q_norm": ["blocks.{}.attention.query_norm"],
    "model.layers.{}.self_attn.k_norm": ["blocks.{}.attention.key_norm"],
    "model.layers.{}.post_attention_layernorm": ["blocks.{}.mlp_norm"],
    "model.layers.{}.mlp.gate_proj": ["blocks.{}.mlp.gate"],
    "model.layers.{}.mlp.up_proj": ["blocks.{}.mlp.up"],
    "model.layers.{}.mlp.down_proj": ["blocks.{}.mlp.out"],
    "model.norm": ["final_norm"],
    "lm_head": ["head"],
}
# Causal masks and rotary angles, which older versions saved beside the weights.
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".inv_freq")
# Tokens added after training are a few. Many more means another vocabulary.
_MOST_ADDED = 0.01


def to_hf_weights(saved: SavedModel) -> dict[str, Tensor]:
    modules = _QWEN3 if saved.config.modern else _GPT2
    return {name: _transposed_if_conv1d(name, tensor).contiguous() for name, tensor in joined_weights(saved, modules)}


def _transposed_if_conv1d(name: str, tensor: Tensor) -> Tensor:
    """GPT-2's Conv1D holds the transpose of a Linear's matrix."""
    return tensor.T if ".c_" in name and tensor.dim() == 2 else tensor


def from_hf_weights(
    theirs: dict[str, Tensor], config: ModelConfig, vocab_size: int, source: str | Path
) -> dict[str, Tensor]:
    """Our fp32 weights. `theirs` is emptied on the way, so that the model is never in memory twice."""
    _tidy(theirs, config, source)
    # Before the model's shapes are worked out, which would never end for an absurd depth.
    if config.n_layer > len(theirs):
        raise _misfit(source, f"there are {len(theirs)} tensors for {config.n_layer} layers")
    shapes, ours = weight_shapes(config, vocab_size), {}
    for name, parts in name_pairs(_QWEN3 if config.modern else _GPT2, config, shapes).items():
        if _bare(name) not in theirs:
            raise _misfit(source, f"{name} is missing")
        tensor = _transposed_if_conv1d(name, theirs.pop(_bare(name)))
        rows, *columns = shapes[parts[0]]
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise other_architecture(source, f"its weights are quantized ({name} is {tensor.dtype})")
        if parts[0] in TOKEN_TABLES and tensor.dim() == 2:
            if parts[0] == "tokens.weight":
                _check_vocabulary(len(tensor), vocab_size, source)
            tensor = _fit_rows(tensor, vocab_size, rows)
        if list(tensor.shape) != [rows * len(parts), *columns]:
            raise _misfit(source, f"{name} has the shape {list(_transposed_if_conv1d(name, tensor).shape)}")
        for part, piece in zip(parts, tensor.split(rows), strict=True):
            ours[part] = torch.empty(piece.shape).copy_(piece)  # fp32, contiguous, and sharing memory with no other.
    if theirs:
        raise other_architecture(source, f"it has the weight {min(theirs)}, which its config.json does not call for")
    return {name: ours[name] for name in shapes}


def _tidy(theirs: dict[str, Tensor], config: ModelConfig, source: str | Path) -> None:
    """Bare names, no buffers, and the head as we have it: none in GPT-2, and one of its own in Qwen3."""
    for name in list(theirs):
        tensor = theirs.pop(name)
        if not name.endswith(_BUFFERS):
            theirs[_bare(name)] = tensor
    if not config.modern and "lm_head.weight" in theirs:
        head = theirs.pop("lm_head.weight")
        if not theirs.setdefault("wte.weight", head).equal(head):
            raise other_architecture(source, "its lm_head is not tied to its embeddings")
    if config.modern and "embed_tokens.weight" in theirs:
        theirs.setdefault("lm_head.weight", theirs["embed_tokens.weight"])


def _bare(name: str) -> str:
    """Without the prefixes that depend on which class saved the model."""
    return re.sub(r"^(module\.|_orig_mod\.)*(transformer\.|model\.)?", "", name).replace("lm_head.decoder.", "lm_head.")


def _check_vocabulary(rows: int, vocab_size: int, source: str | Path) -> None:
    sizes = f"{source} has weights for {rows:,} tokens, and its tokenizer has {vocab_size:,}"
    if vocab_size - rows > _MOST_ADDED * vocab_size:
        raise UserError(f"{sizes}, so they do not belong together. Put the vocabulary that it was trained with there.")
    if vocab_size > rows:
        say(f"warning: {sizes}. The last {vocab_size - rows} start as the mean of the others.")
    elif vocab_size < rows:
        say(f"warning: {sizes}. The rest are left out, which is right if they are padding.")


def _fit_rows(tensor: Tensor, vocab_size: int, padded: int) -> Tensor:
    fitted, known = torch.zeros(padded, tensor.shape[1]), min(len(tensor), vocab_size)
    fitted[:known] = tensor[:known]
    # A mean row gets the mean logit, so it takes next to no probability from the others.
    fitted[known:vocab_size] = fitted[:known].mean(dim=0)
    return fitted


def _misfit(source: str | Path, reason: str) -> UserError:
    return UserError(f"The weights of {source} do not fit its config.json: {reason}. Copy or download the model again.")
