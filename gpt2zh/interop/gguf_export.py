"""Write a GGUF file that unpatched llama.cpp loads: `gpt2` as its gpt2, and `modern` as its qwen3."""

from pathlib import Path
from typing import Any

from torch import Tensor

from gpt2zh.disk import replacing
from gpt2zh.errors import UserError, import_extra
from gpt2zh.interop.gguf_vocabulary import add_vocabulary
from gpt2zh.interop.sources import open_model
from gpt2zh.interop.weight_names import joined_weights
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.gpt import LAYER_NORM_EPS, RMS_NORM_EPS, ROPE_THETA
from gpt2zh.terminal import say

# llama.cpp's modules, as `weight_names.Modules`.
_BOTH = {
    "token_embd": ["tokens"],
    "blk.{}.attn_norm": ["blocks.{}.attention_norm"],
    "blk.{}.attn_output": ["blocks.{}.attention.out"],
    "blk.{}.ffn_norm": ["blocks.{}.mlp_norm"],
    "blk.{}.ffn_up": ["blocks.{}.mlp.up"],
    "blk.{}.ffn_down": ["blocks.{}.mlp.out"],
    "output_norm": ["final_norm"],
}
_GPT2 = _BOTH | {
    "position_embd": ["positions"],
    "blk.{}.attn_qkv": [f"blocks.{{}}.attention.{part}" for part in ("query", "key", "value")],
}
_QWEN3 = _BOTH | {
    "blk.{}.attn_q": ["blocks.{}.attention.query"],
    "blk.{}.attn_k": ["blocks.{}.attention.key"],
    "blk.{}.attn_v": ["blocks.{}.attention.value"],
    "blk.{}.attn_q_norm": ["blocks.{}.attention.query_norm"],
    "blk.{}.attn_k_norm": ["blocks.{}.attention.key_norm"],
    "blk.{}.ffn_gate": ["blocks.{}.mlp.gate"],
    "output": ["head"],
}
# Each dtype's name in gguf, for a tensor and for a file.
_TYPES = {
    "fp32": ("F32", "ALL_F32"),
    "fp16": ("F16", "MOSTLY_F16"),
    "bf16": ("BF16", "MOSTLY_BF16"),
    "q8_0": ("Q8_0", "MOSTLY_Q8_0"),
}
_Q8_BLOCK = 32
_FP16_LARGEST = 65504
_CONTEXT_MULTIPLE = 256
_MADE_BY = "gpt2zh"


def export_gguf(source: str | Path, out: Path, dtype: str = "fp32") -> None:
    gguf = import_extra("gguf", "export", "Writing GGUF")
    if out.exists() and not _is_ours(out):
        raise UserError(f"{out} already holds something else. Give --out another file name.")
    saved = open_model(source)
    saved.cast("fp32")  # For its check that the weights are finite. gguf does the rounding.
    writer = gguf.GGUFWriter(None, "qwen3" if saved.config.modern else "gpt2")
    writer.add_tags([_MADE_BY])
    writer.add_name(out.stem.encode(errors="replace").decode())
    writer.add_file_type(gguf.LlamaFileType[_TYPES[dtype][1]])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, saved.config, gguf)
    add_vocabulary(writer, saved.tokenizer)
    if dtype == "q8_0" and saved.config.n_embd % _Q8_BLOCK:
        say(f"warning: q8_0 needs rows that are a multiple of {_Q8_BLOCK} long. The other matrices are stored as fp16.")
    if not saved.config.modern and saved.config.block_size % _CONTEXT_MULTIPLE:
        say(
            f"warning: llama.cpp rounds the context up to a multiple of {_CONTEXT_MULTIPLE}, and aborts past this "
            f"model's {saved.config.block_size} positions. Keep the prompt and -n within them."
        )
    for name, tensor in joined_weights(saved, _QWEN3 if saved.config.modern else _GPT2):
        kind = gguf.GGMLQuantizationType[_TYPES[_stored_as(name, tensor, dtype)][0]]
        writer.add_tensor(name, gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as scratch:
        try:
            writer.write_header_to_file(scratch)
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()


def _add_shape(writer: Any, config: ModelConfig, gguf: Any) -> None:
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.block_size)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(config.mlp_size)
    writer.add_head_count(config.n_head)
    if not config.modern:
        writer.add_layer_norm_eps(LAYER_NORM_EPS)
        return
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(RMS_NORM_EPS)
    writer.add_rope_freq_base(ROPE_THETA)
    if config.position_scale != 1:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.position_scale)


def _stored_as(name: str, tensor: Tensor, dtype: str) -> str:
    # llama.cpp adds these to fp32 activations, and they are small.
    if tensor.dim() == 1 or name == "position_embd.weight":
        return "fp32"
    if dtype in ("fp16", "q8_0") and tensor.abs().max() > _FP16_LARGEST:
        raise UserError(f"The weight {name} has values too large for {dtype}. Use --dtype bf16 or fp32.")
    return "fp16" if dtype == "q8_0" and tensor.shape[1] % _Q8_BLOCK else dtype


def _is_ours(path: Path) -> bool:
    """Our tag comes right after the architecture. gguf's own reader would take seconds to find it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(128)
    return start.startswith(b"GGUF") and b"general.tags" in start and _MADE_BY.encode() in start
