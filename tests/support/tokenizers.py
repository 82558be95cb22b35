"""Every kind of tokenizer. A conftest.py imports the fixture."""

import functools
import io
import json

import pytest
import sentencepiece

from gpt2zh.tokenizer.characters import tokenizer_from_characters
from gpt2zh.tokenizer.sentencepiece import read_sentencepiece
from gpt2zh.tokenizer.store import load_model_tokenizer, load_tokenizer
from gpt2zh.tokenizer.train import train_tokenizer
from tests.support.exports import from_hub


@pytest.fixture(scope="session")
def tokenizer_named(sample_corpus, packed, tmp_path_factory):
    """Each kind that we train, and other people's."""
    texts = [json.loads(line)["text"] for line in sample_corpus.read_bytes().splitlines()]

    def others_sentencepiece(**options):
        model, lines = io.BytesIO(), (line for text in texts for line in text.split("\n"))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=model, model_type="bpe", vocab_size=1300, minloglevel=2, **options
        )
        return read_sentencepiece(model.getvalue())

    def make(name):
        if name == "default":
            return load_tokenizer(packed)
        if name == "nanogpt":
            return tokenizer_from_characters(sorted(set("".join(texts))))
        if name == "lossy":
            return others_sentencepiece()
        if name == "llama":
            plain = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
            return others_sentencepiece(byte_fallback=True, **plain)
        if name == "openai":
            return load_tokenizer(from_hub("openai-community/gpt2", "tokenizer.json") / "tokenizer.json")
        if name.startswith("bert"):
            folder = from_hub("google-bert/bert-base-chinese", "vocab.txt")
            return load_model_tokenizer(folder) if name == "bert as trained" else load_tokenizer(folder / "vocab.txt")
        return train_tokenizer([sample_corpus], tmp_path_factory.mktemp("kind") / name, kind=name)

    return functools.cache(make)
