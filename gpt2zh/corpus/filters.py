"""Why a document is not worth training on."""

import re

from gpt2zh.corpus.document import HANZI
from gpt2zh.corpus.settings import CleanSettings

_NOT_HANZI = re.compile(f"[^{HANZI}]+")


def reason_to_drop(text: str, settings: CleanSettings) -> str | None:
    visible = sum(map(len, text.split()))
    if visible < max(settings.min_characters, 1):
        return "too_short"
    if len(_NOT_HANZI.sub("", text)) < settings.min_chinese * visible:
        return "not_chinese"
    return None
