import pytest
import torch

from gpt2zh.model.config import ModelConfig
from gpt2zh.model.context import with_context
from gpt2zh.model.file import SavedModel
from gpt2zh.model.gpt import GPT
from gpt2zh.tokenizer.store import load_tokenizer


@pytest.fixture(params=["gpt2", "modern"])
def saved(request, packed):
    torch.manual_seed(0)
    tokenizer, config = load_tokenizer(packed), ModelConfig(arch=request.param, n_embd=32, block_size=8)
    parameters = GPT(config, tokenizer.vocab_size).named_parameters()
    return SavedModel(config, tokenizer, {name: 0.3 * torch.randn_like(p) for name, p in parameters})


def test_a_cropped_model_is_the_same_on_what_still_fits(saved):
    cropped, ids = with_context(saved, 4), torch.tensor([[5, 6, 7, 8]])
    assert cropped.config.block_size == 4 and torch.equal(cropped.build()(ids), saved.build()(ids))


def test_in_a_model_stretched_twofold_every_second_position_is_a_trained_one(saved):
    stretched, ids = with_context(saved, 16), torch.arange(5, 13)[None]
    torch.testing.assert_close(stretched.build().hidden(ids, torch.arange(0, 16, 2)), saved.build().hidden(ids))
    if (table := stretched.weights.get("positions.weight")) is not None:
        torch.testing.assert_close(table[3], (table[2] + table[4]) / 2)
