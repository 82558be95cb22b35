"""SentencePiece BPE, set up so that any text comes back unchanged."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.base import Tokenizer

# SentencePiece writes a space as this character, so a real one in the text is spelt in bytes.
_SPACE_MARK = "▁"
# The trainer silently drops lines over 4,192 bytes, and a character takes up to four.
_LINE_CHARACTERS = 1000
_LOSSLESS: dict[str, Any] = {
    "normalization_rule_name": "identity",
    "byte_fallback": True,
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "user_defined_symbols": ["\n"],
}


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"
    file_name = "tokenizer.model"

    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        self.eos_id = self._processor.eos_id()
        self.vocab_size = self._processor.vocab_size()
        self.unused_ids = (self._processor.unk_id(),)
        self._space_mark_ids = [self._processor.piece_to_id(f"<0x{b:02X}>") for b in _SPACE_MARK.encode()]

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._processor.encode(list(texts))
        return [
            self._encode_around_space_marks(text) if _SPACE_MARK in text else ids
            for text, ids in zip(texts, encoded, strict=True)
        ]

    def _encode_around_space_marks(self, text: str) -> list[int]:
        ids, *later_parts = self._processor.encode(text.split(_SPACE_MARK))
        for part in later_parts:
            ids += self._space_mark_ids + part
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode([int(token) for token in ids])

    def token_bytes(self) -> list[int]:
        return [
            1 if self._processor.is_byte(token) else len(self.decode([token]).encode())
            for token in range(self.vocab_size)
        ]


def train_sentencepiece(texts: Iterable[str], vocab_size: int, *, exact: bool) -> SentencePieceTokenizer:
    """With `exact` off, the vocabulary is smaller than asked where the text has too few pieces."""
    lines = (
        line[start : start + _LINE_CHARACTERS]
        for text in texts
        for line in text.split("\n")
        for start in range(0, len(line), _LINE_CHARACTERS)
    )
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines,
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=exact,
            character_coverage=0.9995,
            allow_whitespace_only_pieces=True,
            unk_id=0,
            eos_id=1,
            bos_id=-1,
            # The count is stored in the model: a fixed one gives the same file on every machine.
            num_threads=16,
            minloglevel=2,
            **_LOSSLESS,
        )
    except RuntimeError as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"{vocab_size} pieces cannot hold this text's characters. Use --vocab-size {needed[1]} or more."
            ) from None
        if possible := re.search(r"value <= (\d+)", str(error)):
            raise UserError(
                f"This text is too small for {vocab_size} pieces. Use --vocab-size {possible[1]} or less."
            ) from None
        if "empty()" in str(error):
            raise UserError("The corpus has no text that a tokenizer can learn from. Check the files.") from None
        raise
    return SentencePieceTokenizer(model.getvalue())
