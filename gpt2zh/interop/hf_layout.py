"""Our two architectures as transformers has them, both ways: `gpt2` is its GPT-2, and `modern` its Qwen3."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gpt2zh.errors import UserError
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.file import SavedModel, weight_shapes
from gpt2zh.model.gpt import ROPE_THETA
from gpt2zh.terminal import say

# Their module, and ours that it is made of. {} is a layer's number.
Modules = Mapping[str, list[str]]
_GPT2 = {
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
_QWEN3 = {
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
# These have a row for each id, then padding that only we have.
_BY_TOKEN = ("tokens.weight", "head.weight")
# Causal masks and rotary angles, which older versions saved beside the weights.
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".inv_freq")
_SAME_GELU = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate")
# Tokens added after training are a few. Many more means another vocabulary.
_MOST_ADDED = 0.01


def name_pairs(modules: Modules, config: ModelConfig, ours: Mapping[str, object]) -> dict[str, list[str]]:
    """Each of their tensors' names, with the names of ours that it joins."""
    return {
        f"{theirs.format(layer)}.{kind}": [f"{part.format(layer)}.{kind}" for part in parts]
        for layer in range(config.n_layer)
        for theirs, parts in modules.items()
        for kind in ("weight", "bias")
        if f"{parts[0].format(layer)}.{kind}" in ours
    }


def joined_weights(saved: SavedModel, modules: Modules) -> Iterator[tuple[str, Tensor]]:
    """The weights under another project's names, without the padding rows."""
    for name, parts in name_pairs(modules, saved.config, saved.weights).items():
        tensor = torch.cat([saved.weights[part] for part in parts]) if parts[1:] else saved.weights[parts[0]]
        yield name, tensor[: saved.tokenizer.vocab_size] if parts[0] in _BY_TOKEN else tensor


def to_hf_weights(saved: SavedModel) -> dict[str, Tensor]:
    modules = _QWEN3 if saved.config.modern else _GPT2
    return {name: _turned(name, tensor).contiguous() for name, tensor in joined_weights(saved, modules)}


def _turned(name: str, tensor: Tensor) -> Tensor:
    """GPT-2's Conv1D holds the transpose of a Linear's matrix."""
    return tensor.T if ".c_" in name and tensor.dim() == 2 else tensor


def to_hf_config(config: ModelConfig) -> dict[str, Any]:
    if not config.modern:
        return {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "n_layer": config.n_layer,
            "n_head": config.n_head,
            "n_embd": config.n_embd,
            "n_positions": config.block_size,
            "n_ctx": config.block_size,
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), config.dropout),
            "tie_word_embeddings": True,
            **_fixed_settings(config),
        }
    scaling = {"rope_type": "linear", "factor": config.position_scale}
    return {
        "model_type": "qwen3",
        "architectures": ["Qwen3ForCausalLM"],
        "num_hidden_layers": config.n_layer,
        "num_attention_heads": config.n_head,
        "num_key_value_heads": config.kv_heads,
        "hidden_size": config.n_embd,
        "max_position_embeddings": config.block_size,
        "attention_dropout": config.dropout,
        # As transformers 4 spells it, which 5 reads too.
        "rope_scaling": scaling if config.position_scale != 1 else None,
        "tie_word_embeddings": False,
        **_fixed_settings(config),
    }


def _fixed_settings(config: ModelConfig) -> dict[str, Any]:
    """What transformers lets a model choose, and we do not."""
    if config.modern:
        return {
            "intermediate_size": config.mlp_size,
            "head_dim": config.head_size,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
            "rope_theta": ROPE_THETA,
            "attention_bias": False,
            "use_sliding_window": False,
        }
    return {
        "n_inner": config.mlp_size,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    }


def from_hf_config(theirs: Mapping[str, Any], source: str | Path) -> ModelConfig:
    theirs = {key: value for key, value in theirs.items() if value is not None}
    # GPT2-Chinese's configs are older than the model_type key.
    kind = theirs.get("model_type", "gpt2" if "n_embd" in theirs else "unnamed")
    if kind not in ("gpt2", "qwen3"):
        raise _other_architecture(source, f"its model_type is {kind}")
    try:
        rope = theirs.get("rope_parameters") or theirs.get("rope_scaling") or {}
        rope_type = rope.get("rope_type", rope.get("type", "default"))
        config = _gpt2_config(theirs) if kind == "gpt2" else _modern_config(theirs, rope.get("factor", 1.0))
    except (KeyError, ValueError, AttributeError, UserError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else "gives a shape that no model can have"
        raise UserError(f"The config.json of {source} {problem}. Restore it or download the model again.") from None
    found = {**theirs, **rope, "rope_type": "linear" if rope_type == "default" else rope_type}
    if found.get("activation_function") in _SAME_GELU:
        del found["activation_function"]
    for key, value in {**_fixed_settings(config), "rope_type": "linear"}.items():
        if found.get(key, value) != value:
            raise _other_architecture(source, f"its {key} is {found[key]!r}, where ours is {value!r}")
    return config


def _gpt2_config(theirs: Mapping[str, Any]) -> ModelConfig:
    return ModelConfig(
        n_layer=theirs["n_layer"],
        n_head=theirs["n_head"],
        n_embd=theirs["n_embd"],
        block_size=theirs.get("n_positions", theirs.get("n_ctx", 1024)),
        dropout=theirs.get("resid_pdrop", 0.1),
    )


def _modern_config(theirs: Mapping[str, Any], position_scale: float) -> ModelConfig:
    heads, kv_heads = theirs["num_attention_heads"], theirs["num_key_value_heads"]
    return ModelConfig(
        arch="modern",
        n_layer=theirs["num_hidden_layers"],
        n_head=heads,
        n_kv_head=None if kv_heads == heads else kv_heads,
        n_embd=theirs["hidden_size"],
        block_size=theirs["max_position_embeddings"],
        dropout=theirs.get("attention_dropout", 0.0),
        position_scale=position_scale,
    )


def from_hf_weights(
    theirs: dict[str, Tensor], config: ModelConfig, vocab_size: int, source: str | Path
) -> dict[str, Tensor]:
    """Our fp32 weights. `theirs` is emptied on the way, so that the model is never in memory twice."""
    for name in list(theirs):
        tensor = theirs.pop(name)
        if not name.endswith(_BUFFERS):
            theirs[_bare(name)] = tensor
    if not config.modern and "lm_head.weight" in theirs:
        head = theirs.pop("lm_head.weight")
        if not theirs.setdefault("wte.weight", head).equal(head):
            raise _other_architecture(source, "its lm_head is not tied to its embeddings")
        del head
    if config.modern and "embed_tokens.weight" in theirs:
        theirs.setdefault("lm_head.weight", theirs["embed_tokens.weight"])
    if config.n_layer > len(theirs):
        raise _misfit(source, f"there are {len(theirs)} tensors for {config.n_layer} layers")
    shapes, ours = weight_shapes(config, vocab_size), {}
    for name, parts in name_pairs(_QWEN3 if config.modern else _GPT2, config, shapes).items():
        if _bare(name) not in theirs:
            raise _misfit(source, f"{name} is missing")
        tensor, (rows, *columns) = _turned(name, theirs.pop(_bare(name))), shapes[parts[0]]
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise _other_architecture(source, f"its weights are quantized ({name} is {tensor.dtype})")
        if parts[0] in _BY_TOKEN and tensor.dim() == 2:
            if parts[0] == "tokens.weight":
                _check_vocabulary(len(tensor), vocab_size, source)
            tensor = _fit_rows(tensor, vocab_size, rows)
        if list(tensor.shape) != [rows * len(parts), *columns]:
            raise _misfit(source, f"{name} has the shape {list(_turned(name, tensor).shape)}")
        for part, piece in zip(parts, tensor.split(rows), strict=True):
            ours[part] = torch.empty(piece.shape).copy_(piece)
    if theirs:
        raise _other_architecture(source, f"it has the weight {min(theirs)}, which its config.json does not call for")
    return {name: ours[name] for name in shapes}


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


def _other_architecture(source: str | Path, reason: str) -> UserError:
    return UserError(
        f"{source} has an architecture that gpt2zh lacks: {reason}. Give a GPT-2, or a Qwen3 that gpt2zh exported."
    )


def _misfit(source: str | Path, reason: str) -> UserError:
    return UserError(f"The weights of {source} do not fit its config.json: {reason}. Copy or download the model again.")
