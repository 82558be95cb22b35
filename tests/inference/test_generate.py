from collections import Counter

import pytest
import torch

import gpt2zh
from gpt2zh.errors import UserError
from gpt2zh.inference.generate import Sampling, draw, generate

CHANCES = [0.15, 0.5, 0.05, 0.3]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [chance**2 for chance in CHANCES]),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.9}, [0.15, 0.5, 0, 0.3]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(settings, weights):
    sampling, generator = (
        Sampling(**{"temperature": 1, "top_p": 1, **settings}),
        torch.Generator().manual_seed(0),
    )
    drawn = Counter(draw(torch.tensor(CHANCES).log(), sampling, generator) for _ in range(3000))
    assert [drawn[token] / 3000 for token in range(4)] == pytest.approx([w / sum(weights) for w in weights], abs=0.03)
    assert set(drawn) == {token for token in range(4) if weights[token]}


def test_it_starts_after_an_eos_stops_at_one_and_never_draws_unk(packed):
    tokenizer, contexts = gpt2zh.load_tokenizer(packed), []
    script = [*tokenizer.encode("来了，𠀀。"), tokenizer.eos_id, *tokenizer.encode("不该出现")]

    def next_logits(ids):
        logits = torch.zeros(tokenizer.vocab_size)
        logits[script[len(contexts)]], logits[0] = 50, 99
        contexts.append(ids)
        return logits

    assert generate(next_logits, tokenizer, 4, "春天", Sampling()) == "春天来了，𠀀。"
    assert contexts[0] == [tokenizer.eos_id, *tokenizer.encode("春天")] and len(contexts[-1]) == 4


def test_a_seed_repeats_and_no_seed_does_not(packed):
    tokenizer = gpt2zh.load_tokenizer(packed)

    def text(seed):
        return generate(lambda ids: torch.zeros(tokenizer.vocab_size), tokenizer, 8, "", Sampling(20, seed=seed))

    assert text(1) == text(1) != text(2) and text(None) != text(None)


@pytest.mark.parametrize("settings", [{"temperature": -1}, {"top_p": 0}, {"top_k": -1}, {"max_new_tokens": -1}])
def test_bad_settings_are_named(settings):
    with pytest.raises(UserError, match=next(iter(settings)).replace("_", "-")):
        Sampling(**settings)
