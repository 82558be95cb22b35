"""SentencePiece models: BPE, unigram or characters."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.base import Tokenizer
from gpt2zh.tokenizer.sentencepiece_json import SPACE_MARK, Piece, convert, piece_name

# The trainer silently drops lines over 4,192 bytes, and a character takes up to four.
_LINE_CHARACTERS = 1000
_LOSSLESS: dict[str, Any] = {
    "normalization_rule_name": "identity",
    "byte_fallback": True,
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "user_defined_symbols": ["\n"],
    # Or a corpus with no spaces would give a model that turns them into marks.
    "required_chars": SPACE_MARK,
}
_SPECIAL = (Piece.UNKNOWN, Piece.CONTROL, Piece.UNUSED)


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"
    file_name = "tokenizer.model"

    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self.proto = _parse(model)
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        self.vocab_size = self._processor.vocab_size()
        self.eos_id = self._processor.eos_id()
        self.start_id = self._processor.bos_id() if self._processor.bos_id() >= 0 else self.eos_id
        self.unk_id = self._processor.unk_id()
        self.unused_ids = tuple(
            token for token, piece in enumerate(self.proto.pieces) if piece.type in _SPECIAL and token != self.eos_id
        )
        # SentencePiece writes a space as this mark, so a real one is spelt in bytes, where the model allows.
        rules = self.proto.normalizer_spec
        changes_text = rules.precompiled_charsmap or rules.add_dummy_prefix or rules.remove_extra_whitespaces
        self._spells_marks = self.proto.trainer_spec.byte_fallback and not changes_text
        self._mark_ids = [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in SPACE_MARK.encode()]

    def _encode_batch(self, texts: list[str], threaded: bool) -> list[list[int]]:
        encoded = self._processor.encode(texts) if threaded else map(self._processor.encode, texts)
        return [
            self._encode_around_marks(text) if self._spells_marks and SPACE_MARK in text else ids
            for text, ids in zip(texts, encoded, strict=True)
        ]

    def _encode_around_marks(self, text: str) -> list[int]:
        ids, *later_parts = map(self._processor.encode, text.split(SPACE_MARK))
        for part in later_parts:
            ids += self._mark_ids + part
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode([int(token) for token in ids])

    def pieces(self) -> list[bytes]:
        return [_piece_bytes(piece) for piece in self.proto.pieces]

    def token_names(self) -> list[str]:
        return [piece_name(piece) for piece in self.proto.pieces]

    def to_tokenizer_json(self) -> str:
        return convert(self.proto).to_str()


def read_sentencepiece(model: bytes) -> SentencePieceTokenizer:
    """Anyone's model. One with no EOS gets it as a new last id, since documents need an end."""
    proto = _parse(model)
    if not any(piece.piece == proto.trainer_spec.eos_piece and piece.type == Piece.CONTROL for piece in proto.pieces):
        proto.trainer_spec.eos_piece = "<|end of document|>"
        proto.pieces.add(piece=proto.trainer_spec.eos_piece, type=Piece.CONTROL)
        model = proto.SerializeToString()
    return SentencePieceTokenizer(model)


def _parse(model: bytes) -> Any:
    try:
        return ModelProto.FromString(model)
    except DecodeError:
        raise ValueError("it is not a whole SentencePiece model") from None


def _piece_bytes(piece: Any) -> bytes:
    if piece.type == Piece.BYTE:
        return bytes.fromhex(piece.piece[3:5])
    return b"" if piece.type in _SPECIAL else piece_name(piece).encode()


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
