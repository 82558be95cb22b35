"""A BPE as two files: vocab.json and merges.txt."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models

from gpt2zh.tokenizer.bytebpe import CHARACTER_OF_BYTE, byte_level
from gpt2zh.tokenizer.sentencepiece_json import SPACE_MARK

VOCAB, MERGES = "vocab.json", "merges.txt"
_HEADER = "#version: 0.2"
_SPECIAL = re.compile(r"<.+>|\[.+\]")
# Some vocabularies are padded with a few pieces that no merge makes.
_MOST_STRAYS = 8


def read_merges(vocabulary: dict[str, int], lines: list[str]) -> tokenizers.Tokenizer:
    """GPT-2's BPE of bytes or, where the vocabulary has `<0x00>`, SentencePiece's of characters."""
    merges = []
    for number, line in enumerate(lines, 1):
        pair = line.strip(" ").split(" ")
        if len(pair) == 2 and all(name in vocabulary for name in [*pair, "".join(pair)]):
            merges.append((pair[0], pair[1]))
        elif line.strip() and not line.startswith("#version"):
            raise ValueError(f"line {number} of its merges does not join two of its pieces into a third")
    made = {left + right for left, right in merges}
    unmade = [name for name in vocabulary if len(name) > 1 and name not in made and not name.startswith("<0x")]
    special = [name for name in unmade if _SPECIAL.fullmatch(name)]
    if len(unmade) - len(special) > _MOST_STRAYS:
        raise ValueError(f"its merges are cut short or another's, since none makes {len(unmade):,} of its pieces")
    tokenizer = _of_characters(vocabulary, merges) if "<0x00>" in vocabulary else _of_bytes(vocabulary, merges)
    tokenizer.add_special_tokens([AddedToken(name, normalized=False) for name in special])
    return tokenizer


def _of_bytes(vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> tokenizers.Tokenizer:
    if not vocabulary.keys() >= set(CHARACTER_OF_BYTE.values()):
        raise ValueError("it is neither byte-level nor has byte pieces, so only a tokenizer.json can say its rules")
    return byte_level(models.BPE(vocabulary, merges))


def _of_characters(vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> tokenizers.Tokenizer:
    vocabulary = {name.replace(SPACE_MARK, " "): token for name, token in vocabulary.items()}
    merges = [(left.replace(SPACE_MARK, " "), right.replace(SPACE_MARK, " ")) for left, right in merges]
    unknown = "<unk>" if "<unk>" in vocabulary else None
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges, unk_token=unknown, byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def write_merges(spec: dict[str, Any], folder: Path) -> None:
    """`spec` is a BPE's tokenizer.json. A space parts the halves of a merge, so one inside a piece is written as ▁."""
    vocabulary = {name.replace(" ", SPACE_MARK): token for name, token in spec["model"]["vocab"].items()}
    vocabulary |= {token["content"]: token["id"] for token in spec["added_tokens"]}
    lines = [" ".join(half.replace(" ", SPACE_MARK) for half in pair) for pair in spec["model"]["merges"]]
    (folder / VOCAB).write_bytes(json.dumps(vocabulary, ensure_ascii=False).encode())
    (folder / MERGES).write_bytes("".join(f"{line}\n" for line in [_HEADER, *lines]).encode())
