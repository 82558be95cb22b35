import pytest

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.characters import tokenizer_from_characters
from gpt2zh.tokenizer.compare import compare, describe, score
from gpt2zh.tokenizer.sentencepiece import train_sentencepiece

SENTENCE = "山山水水山山水水山山水水鑫。"
TEXTS = ["山水", f"水。{SENTENCE}淼淼\x1b"]


def test_unknown_characters_are_counted_and_named():
    found = score("few", tokenizer_from_characters("山水。"), TEXTS)
    assert (found.documents, found.characters, found.tokens, found.characters_per_token) == (2, 21, 21, 1)
    assert found.unknown_rate == pytest.approx(4 / 21)
    assert list(found.worst_characters.items()) == [("淼", 2), ("鑫", 1), ("\x1b", 1)]
    assert (found.unchanged_rate, found.hanzi_split_rate) == (0.5, 0)
    shown = describe([found])
    assert "19.05%" in shown and "水|<unk>|。" in shown and "淼 2, 鑫 1, U+001B 1" in shown


def test_hanzi_in_bytes_are_counted():
    found = score("bytes", train_sentencepiece(["山水。"], 1000, "char"), TEXTS)
    assert found.hanzi_split_rate == pytest.approx(3 / 18)
    assert (found.tokens, found.unknown_rate, found.unchanged_rate, found.worst_characters) == (27, 0, 1, {})
    assert found.sentence == [*SENTENCE[:12], r"\xe9", r"\x91", r"\xab", "。"]


def test_text_that_a_glob_put_among_the_tokenizers_is_explained(packed, sample_corpus):
    with pytest.raises(UserError, match="a --text of its own"):
        compare([str(packed), str(sample_corpus)], [sample_corpus])
