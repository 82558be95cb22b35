"""What `clean` can be told. Everything here changes its output, and goes into its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2zh.errors import UserError


@dataclass(frozen=True)
class CleanSettings:
    fields: Sequence[str] = ()
    encoding: str | None = None
    # A quatrain has 20 characters, and a technical page may be one third hanzi.
    min_characters: int = 10
    min_chinese: float = 0.2
    # About a chapter: validation is split off by document, so one novel must become many.
    max_characters: int = 8000

    def __post_init__(self) -> None:
        if not 0 <= self.min_chinese <= 1:
            raise UserError(f"--min-chinese is {self.min_chinese}. Give a share from 0 to 1, such as 0.2.")
        if self.min_characters < 0:
            raise UserError(f"--min-characters is {self.min_characters}. Give 0 or more.")
        if self.max_characters < (least := max(self.min_characters, 1)):
            raise UserError(f"--max-characters is {self.max_characters}. Give {least} or more.")
