"""Byte-level BPE, as GPT-2 has it."""

import re
from collections.abc import Iterable

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from gpt2zh.tokenizer.huggingface import END, HuggingFaceTokenizer

# A vocabulary writes a visible Latin-1 byte as itself, and the others as the characters from U+0100 on.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
CHARACTER_OF_BYTE = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + n) for n, byte in enumerate(_HIDDEN)}
_BYTE_OF_CHARACTER = {character: bytes([byte]) for byte, character in CHARACTER_OF_BYTE.items()}

# The trainer's time grows as the square of a word's length, and unpunctuated Chinese is one word.
_LONG_WORD = re.compile(r"(\S{200}|\s{200})")


class ByteBpeTokenizer(HuggingFaceTokenizer):
    kind = "bytebpe"

    def _spell(self, names: list[str]) -> list[bytes]:
        return [b"".join(_BYTE_OF_CHARACTER.get(letter) or letter.encode() for letter in name) for name in names]


def byte_level(model: models.BPE) -> tokenizers.Tokenizer:
    """A tokenizer that runs `model` on bytes, with GPT-2's split into words."""
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def train_bytebpe(texts: Iterable[str], vocab_size: int) -> ByteBpeTokenizer:
    """Splits text as GPT-2 does, since every reader of vocab.json and merges.txt assumes that."""
    tokenizer = byte_level(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[END],
        initial_alphabet=list(CHARACTER_OF_BYTE.values()),
        max_token_length=48,
        show_progress=False,
    )
    tokenizer.train_from_iterator((part for text in texts for part in _LONG_WORD.split(text)), trainer)
    return ByteBpeTokenizer.of(tokenizer)
