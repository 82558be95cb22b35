"""Byte-level BPE, as GPT-2 has it."""

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from gpt2zh.tokenizer.huggingface import HuggingFaceTokenizer

# A vocabulary writes a visible Latin-1 byte as itself, and the others as the characters from U+0100 on.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
CHARACTER_OF_BYTE = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + n) for n, byte in enumerate(_HIDDEN)}
_BYTE_OF_CHARACTER = {character: bytes([byte]) for byte, character in CHARACTER_OF_BYTE.items()}


class ByteBpeTokenizer(HuggingFaceTokenizer):
    kind = "bytebpe"

    def _spell(self, names: list[str]) -> list[bytes]:
        return [b"".join(_BYTE_OF_CHARACTER.get(letter) or letter.encode() for letter in name) for name in names]


def byte_level(model: models.BPE) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
