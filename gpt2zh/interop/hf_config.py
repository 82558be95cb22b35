"""Our config as transformers' config.json, and back: `gpt2` is its GPT-2, and `modern` its Qwen3."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpt2zh.errors import UserError
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.gpt import LAYER_NORM_EPS, RMS_NORM_EPS, ROPE_THETA

# transformers' names for the GELU with tanh.
_SAME_GELU = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate")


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
            "rms_norm_eps": RMS_NORM_EPS,
            "rope_theta": ROPE_THETA,
            "attention_bias": False,
            "use_sliding_window": False,
        }
    return {
        "n_inner": config.mlp_size,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": LAYER_NORM_EPS,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    }


def from_hf_config(theirs: Mapping[str, Any], source: str | Path) -> ModelConfig:
    theirs = {key: value for key, value in theirs.items() if value is not None}
    # GPT2-Chinese's configs are older than the model_type key.
    kind = theirs.get("model_type", "gpt2" if "n_embd" in theirs else "unnamed")
    if kind not in ("gpt2", "qwen3"):
        raise other_architecture(source, f"its model_type is {kind}")
    try:
        rope = theirs.get("rope_parameters") or theirs.get("rope_scaling") or {}
        rope_type = rope.get("rope_type", rope.get("type", "default"))
        config = _gpt2_config(theirs) if kind == "gpt2" else _modern_config(theirs, rope.get("factor", 1.0))
    except (KeyError, ValueError, AttributeError, UserError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else "gives a shape that no model can have"
        raise UserError(f"The config.json of {source} {problem}. Restore it or download the model again.") from None
    # Unscaled rotary positions are linear ones with a factor of 1.
    found = {**theirs, **rope, "rope_type": "linear" if rope_type == "default" else rope_type}
    if found.get("activation_function") in _SAME_GELU:
        del found["activation_function"]
    for key, value in {**_fixed_settings(config), "rope_type": "linear"}.items():
        if found.get(key, value) != value:
            raise other_architecture(source, f"its {key} is {found[key]!r}, where ours is {value!r}")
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


def other_architecture(source: str | Path, reason: str) -> UserError:
    return UserError(
        f"{source} has an architecture that gpt2zh lacks: {reason}. Give a GPT-2, or a Qwen3 that gpt2zh exported."
    )
