"""BERT's WordPiece, made fit for writing text as well as reading it."""

import json
import re
from collections.abc import Sequence
from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers

from gpt2zh.tokenizer.huggingface import HuggingFaceTokenizer, parse

SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
# A vocab.txt cannot hold a newline, but Google's has this line separator, which BERT itself never uses.
LINE_SEPARATOR = "\u2028"
_FILLER = re.compile(r"\[unused[\d-]+\]|<[ST]>")
# What stands in for a character that the vocabulary lacks: the first of these that it has.
_NEAREST = {
    "“": '「"',
    "”": '」"',
    "‘": "『'",
    "’": "』'",
    "…": ["⋯", "..."],
    "—": "―─－-",
    "―": "—─－-",
    "–": "-",
    "`": "｀'",
}
_LETTER = r"[\p{L}\p{N}&&[^\p{Han}\p{Hiragana}\p{Katakana}]]"
# WordPiece keeps no spaces. They are put back between words of a script that has them, and after its commas.
_NEEDLESS_SPACE = rf"(?<!{_LETTER})(?<![,;!?]) | (?!{_LETTER})|(?<=\d ,) (?=\d)"


class WordPieceTokenizer(HuggingFaceTokenizer):
    kind = "wordpiece"

    def _is_filler(self, name: str) -> bool:
        return not name or bool(_FILLER.fullmatch(name))


def bert(names: Sequence[str]) -> tokenizers.Tokenizer:
    """Just what transformers' BertTokenizer makes of a vocab.txt with these lines."""
    last = {name: token for token, name in enumerate(names) if name}
    # Of a repeated line the last one counts, and the others still take up an id.
    vocabulary = {name if last.get(name) == token else f"[unused-{token}]": token for token, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens([name for name in SPECIALS if name in vocabulary])
    return tokenizer


def configure(tokenizer: tokenizers.Tokenizer, config: dict[str, Any]) -> None:
    """Apply a tokenizer_config.json, as transformers does."""
    options = {"do_lower_case": "lowercase", "strip_accents": "strip_accents"}
    for key, option in {**options, "tokenize_chinese_chars": "handle_chinese_chars"}.items():
        if isinstance(config.get(key), bool):
            setattr(tokenizer.normalizer, option, config[key])


def with_nearest(tokenizer: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Give newlines, capitals and Chinese punctuation the nearest thing in the vocabulary. No id moves."""
    spec = json.loads(tokenizer.to_str())
    vocabulary = spec["model"]["vocab"]
    taken = {token["content"] for token in spec["added_tokens"]}
    spare = (name for name in vocabulary if name.startswith("[unused") and name not in taken)
    if newline := LINE_SEPARATOR if LINE_SEPARATOR in vocabulary else next(spare, None):
        vocabulary["\n"] = vocabulary.pop(newline)
    tokenizer = parse(spec)
    if newline:
        # An added token is cut out before the normalizer would make a space of it.
        tokenizer.add_tokens([AddedToken("\n", normalized=False)])
    steps: list[normalizers.Normalizer] = []
    if "’" not in vocabulary and "'" in vocabulary:
        steps.append(normalizers.Replace(Regex("(?<=[A-Za-z])’(?=[A-Za-z])"), "'"))
    for character, candidates in _NEAREST.items():
        nearest = next((name for name in candidates if set(name) <= vocabulary.keys()), None)
        if character not in vocabulary and nearest:
            steps.append(normalizers.Replace(character, nearest))
    uncased = not any(name.isupper() for name in vocabulary if len(name) == 1)
    plain = uncased and not any(name in vocabulary for name in "éáǎが한")
    steps.append(normalizers.BertNormalizer(lowercase=uncased, strip_accents=plain))
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def chinese_decoder() -> decoders.Decoder:
    return decoders.Sequence(
        [
            decoders.WordPiece(cleanup=False),
            decoders.Fuse(),
            decoders.Replace(Regex(rf"\A##|{_NEEDLESS_SPACE}"), ""),
        ]
    )
