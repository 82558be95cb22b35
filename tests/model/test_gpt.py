import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from gpt2zh.model.attention import plain_attention
from gpt2zh.model.config import ModelConfig
from gpt2zh.model.gpt import GPT, ROPE_THETA, gelu
from gpt2zh.model.loss import head_loss

VOCAB = 100
IDS = torch.randint(VOCAB, (3, 12), generator=torch.Generator().manual_seed(0))


def random_model(**shape):
    """No weight is zero or one, so that every one of them matters."""
    torch.manual_seed(0)
    model = GPT(ModelConfig(n_layer=2, n_head=4, n_embd=32, block_size=16, **shape), VOCAB).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model, model.state_dict()


def test_gpt2_is_transformers_gpt2():
    model, ours = random_model()
    weights = {"wte.weight": ours["tokens.weight"][:VOCAB], "wpe.weight": ours["positions.weight"]}
    for kind in ("weight", "bias"):
        weights[f"ln_f.{kind}"] = ours[f"final_norm.{kind}"]
        for layer in range(2):
            for theirs, parts in {
                "ln_1": ["attention_norm"],
                "attn.c_attn": ["attention.query", "attention.key", "attention.value"],
                "attn.c_proj": ["attention.out"],
                "ln_2": ["mlp_norm"],
                "mlp.c_fc": ["mlp.up"],
                "mlp.c_proj": ["mlp.out"],
            }.items():
                joined = torch.cat([ours[f"blocks.{layer}.{part}.{kind}"] for part in parts])
                weights[f"h.{layer}.{theirs}.{kind}"] = joined.t()
    config = transformers.GPT2Config(
        vocab_size=VOCAB, n_positions=16, n_embd=32, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=1
    )
    peer = transformers.GPT2LMHeadModel(config).eval()
    peer.transformer.load_state_dict(weights)
    torch.testing.assert_close(model(IDS), peer(IDS).logits, rtol=0, atol=1e-5)


@pytest.mark.parametrize("kv_heads", [4, 2])
def test_modern_is_transformers_qwen3(kv_heads):
    model, ours = random_model(arch="modern", n_kv_head=kv_heads)
    weights = {
        "model.embed_tokens.weight": ours["tokens.weight"][:VOCAB],
        "model.norm.weight": ours["final_norm.weight"],
        "lm_head.weight": ours["head.weight"][:VOCAB],
    }
    names = {
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "mlp_norm",
        **{f"self_attn.{part[0]}_proj": f"attention.{part}" for part in ("query", "key", "value", "out")},
        **{f"self_attn.{part[0]}_norm": f"attention.{part}_norm" for part in ("query", "key")},
        "mlp.gate_proj": "mlp.gate",
        "mlp.up_proj": "mlp.up",
        "mlp.down_proj": "mlp.out",
    }
    for layer in range(2):
        for theirs, name in names.items():
            weights[f"model.layers.{layer}.{theirs}.weight"] = ours[f"blocks.{layer}.{name}.weight"]
    config = transformers.Qwen3Config(
        vocab_size=VOCAB,
        hidden_size=32,
        intermediate_size=model.config.mlp_size,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=kv_heads,
        head_dim=8,
        rope_parameters={"rope_type": "default", "rope_theta": ROPE_THETA},
    )
    peer = transformers.Qwen3ForCausalLM(config).eval()
    peer.load_state_dict(weights)
    assert len(weights) == len(ours)
    torch.testing.assert_close(model(IDS), peer(IDS).logits, rtol=0, atol=1e-5)


def test_initial_weights():
    torch.manual_seed(0)
    gpt2, modern = GPT(ModelConfig(n_layer=8), VOCAB), GPT(ModelConfig(arch="modern"), VOCAB)
    assert gpt2.head.weight is gpt2.tokens.weight and modern.head.weight is not modern.tokens.weight
    assert gpt2.blocks[0].mlp.up.weight.std().item() == pytest.approx(0.02, rel=0.02)
    for part in ("attention", "mlp"):
        assert getattr(gpt2.blocks[0], part).out.weight.std().item() == pytest.approx(0.02 / 4, rel=0.02)
        assert not getattr(modern.blocks[0], part).out.weight.any()


def test_padding_is_never_predicted():
    model, _ = random_model(arch="modern")
    before = model(IDS, IDS)
    model.head.weight.data[VOCAB:] = 100
    assert len(model.head.weight) == 128 and model(IDS).shape[-1] == VOCAB and model(IDS, IDS) == before
    before.backward()
    assert not model.head.weight.grad[VOCAB:].any()


def test_dropout_acts_only_in_training():
    model, _ = random_model(dropout=0.5)
    assert model(IDS).equal(model(IDS))
    assert not model.train()(IDS).equal(model(IDS))


@pytest.mark.parametrize("kv_heads", [4, 2])
def test_plain_attention_is_torchs(kv_heads):
    torch.manual_seed(0)
    q, k, v = torch.randn(2, 4, 9, 8), torch.randn(2, kv_heads, 9, 8), torch.randn(2, kv_heads, 9, 8)
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(plain_attention(q, k, v, 0.0), expected)


def test_the_compiled_gelu_is_the_same_function(monkeypatch):
    x = torch.linspace(-12, 12, 1001)
    expected = gelu(x)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(gelu(x), expected, rtol=0, atol=1e-6)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, math.prod(result.shape))
        return result


def test_the_sliced_loss_is_cross_entropy_without_the_whole_logits():
    torch.manual_seed(0)
    x, weight = torch.randn(2100, 8, requires_grad=True), torch.randn(128, 8, requires_grad=True)
    targets = torch.randint(-1, VOCAB, (2100,))
    expected = F.cross_entropy(x @ weight[:VOCAB].T, targets, ignore_index=-1, reduction="sum")
    with LargestTensor() as largest:
        loss = head_loss(x, weight, targets, VOCAB)
        gradients = torch.autograd.grad(loss * 0.01, (x, weight))
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected * 0.01, (x, weight)))
    assert largest.elements < 2100 * 128 / 4
