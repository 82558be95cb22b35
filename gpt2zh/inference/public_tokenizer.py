"""What `gpt2zh.load_tokenizer` returns. Every name here without an underscore is a promise."""

from collections.abc import Iterable
from typing import SupportsInt

from gpt2zh.tokenizer.base import Tokenizer


class PublicTokenizer:
    """Text to ids and back. It hides the rest of `Tokenizer`, which is free to change."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    @property
    def vocab_size(self) -> int:
        """Ids go from 0 to one less than this."""
        return self._tokenizer.vocab_size

    @property
    def start_id(self) -> int:
        """The id that stands before a document in training: the EOS, or `[CLS]` with a BERT vocabulary."""
        return self._tokenizer.start_id

    @property
    def eos_id(self) -> int:
        """The id that ends a document."""
        return self._tokenizer.eos_id

    def encode(self, text: str) -> list[int]:
        """Adds no special id, and text that spells one stays text."""
        return self._tokenizer.encode(text)

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Special ids give no text, except the unknown one."""
        return self._tokenizer.decode(ids)
