"""A tokenizer for a given list of characters, such as that of a nanoGPT folder."""

from collections.abc import Sequence

import tokenizers
from tokenizers import decoders, models

from gpt2zh.tokenizer.huggingface import END, HuggingFaceTokenizer


def tokenizer_from_characters(characters: Sequence[str]) -> HuggingFaceTokenizer:
    """Each character keeps its place as its id. An EOS and an unknown token follow them."""
    vocabulary = {name: token for token, name in enumerate([*characters, END, "<unk>"])}
    if len(vocabulary) != len(characters) + 2 or any(len(character) != 1 for character in characters):
        raise ValueError("its entries are not single, distinct characters")
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    # Text from elsewhere has no EOS in it, so a model of it knows what follows a newline better.
    return HuggingFaceTokenizer.of(tokenizer, start="\n" if "\n" in vocabulary else None)
