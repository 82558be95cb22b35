"""What every kind of tokenizer offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import xxhash


class Tokenizer(ABC):
    kind: ClassVar[str]
    file_name: ClassVar[str]
    eos_id: int
    vocab_size: int
    # Ids that never stand in text, which generation must not draw.
    unused_ids: tuple[int, ...]

    def __init__(self, model: bytes) -> None:
        """`model` is the library's own file, which is all that is stored of a tokenizer."""
        self.model = model

    @cached_property
    def fingerprint(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.model)

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    @abstractmethod
    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def token_bytes(self) -> list[int]:
        """How many bytes of UTF-8 each id stands for, which bits per byte needs."""
