"""What `clean` can be told. Everything here changes its output, and goes into its manifest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from gpt2zh.corpus.document import ReadSettings
from gpt2zh.errors import UserError
from gpt2zh.settings import Count, CountOrZero, Settings, Share, build, read_yaml


class RepairSettings(Settings):
    wrappers: bool = True
    invisible: bool = True
    tags: bool = True
    urls: bool = True
    page_rules: bool = True
    adverts: bool = True
    rejoin: bool = True
    spaces: bool = True


class MaskSettings(Settings):
    phones: bool = True
    emails: bool = True
    ids: bool = True


class RepeatedLineSettings(Settings):
    remove: bool = True
    # How many documents must hold a line that reads like navigation, and any other line at their edges.
    navigation: Annotated[Count, Field(ge=2)] = 3
    other: Annotated[Count, Field(ge=2)] = 20


class FilterSettings(Settings):
    # A quatrain has 20 characters, and a page of formulas may be one tenth hanzi.
    min_characters: CountOrZero = 10
    min_chinese: Share = 0.1
    max_garbled: Share = 0.05
    max_repeated: Share = 0.7


class DuplicateSettings(Settings):
    exact: bool = True
    near: bool = True
    # A copy with 2% of its characters changed scores about 0.85. The index finds few pairs under 0.5.
    similarity: Annotated[float, Field(ge=0.5, le=1)] = 0.7
    # Poems that differ in a few characters are variants worth keeping.
    min_characters: CountOrZero = 200


class CleanSettings(Settings):
    read: ReadSettings = ReadSettings()
    repair: RepairSettings = RepairSettings()
    mask: MaskSettings = MaskSettings()
    convert: Literal["none", "simplified", "traditional"] = "none"
    # About a chapter: validation is split off by document, so one novel must become many.
    max_characters: Count = 8000
    repeated_lines: RepeatedLineSettings = RepeatedLineSettings()
    filter: FilterSettings = FilterSettings()
    duplicates: DuplicateSettings = DuplicateSettings()


def load_settings(file: Path | None, overrides: Mapping[str, Any]) -> CleanSettings:
    """The defaults, under a YAML file, under dotted `overrides`."""
    if file and not file.is_file():
        raise UserError(f"{file} is not a file. Give --config a YAML file of cleaning settings.")
    settings = build(CleanSettings, {**(read_yaml(file) if file else {}), **overrides})
    if settings.max_characters < (least := settings.filter.min_characters):
        raise UserError(f"max_characters is {settings.max_characters}. Give filter.min_characters ({least}) or more.")
    return settings
