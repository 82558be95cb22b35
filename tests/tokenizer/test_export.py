import json

import pytest
import tokenizers

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.base import HARD_TEXT
from gpt2zh.tokenizer.export import export_tokenizer
from gpt2zh.tokenizer.sentencepiece import SentencePieceTokenizer, train_sentencepiece
from gpt2zh.tokenizer.store import load_tokenizer

BPE_FILES = ["vocab.json", "merges.txt"]
PLAIN_FILES = {"sentencepiece": BPE_FILES, "bytebpe": BPE_FILES, "char": BPE_FILES, "wordpiece": ["vocab.txt"]}


@pytest.mark.parametrize("kind", [*PLAIN_FILES, "unigram"])
def test_transformers_and_we_read_the_same_ids_back(trained, texts, corpus, tmp_path, kind):
    from transformers import AutoTokenizer

    tokenizer, out, texts = trained(kind), tmp_path / "out", [*texts, HARD_TEXT]
    plain = PLAIN_FILES.get(kind, [])
    assert export_tokenizer(tokenizer, out, corpus) == ["tokenizer.json", "tokenizer_config.json", *plain]
    expected = tokenizer.encode_batch(texts)
    theirs = AutoTokenizer.from_pretrained(out)
    assert theirs(texts)["input_ids"] == expected
    assert theirs.decode(expected[-1]) == tokenizer.decode(expected[-1])
    for name in ["", *plain]:
        back = load_tokenizer(out / name)
        assert back.encode_batch(texts) == expected
        assert (back.start_id, back.eos_id, back.unk_id) == (tokenizer.start_id, tokenizer.eos_id, tokenizer.unk_id)
        assert (back.pieces(), back.unused_ids) == (tokenizer.pieces(), tokenizer.unused_ids)


def test_gpt2s_own_reader_takes_a_byte_level_pair_of_files(trained, texts, tmp_path):
    export_tokenizer(trained("bytebpe"), tmp_path / "out")
    stock = tokenizers.ByteLevelBPETokenizer(*(str(tmp_path / "out" / name) for name in BPE_FILES))
    assert [encoding.ids for encoding in stock.encode_batch(texts)] == trained("bytebpe").encode_batch(texts)


def test_the_default_exports_exactly_on_real_text(real_texts):
    tokenizer = train_sentencepiece(real_texts, 8000)
    stock = tokenizers.Tokenizer.from_str(tokenizer.to_tokenizer_json())
    stock.encode_special_tokens = True
    assert [encoding.ids for encoding in stock.encode_batch(real_texts)] == tokenizer.encode_batch(real_texts)


def test_wrong_merges_are_caught_and_nothing_is_written(trained, tmp_path):
    class Faulty(SentencePieceTokenizer):
        def to_tokenizer_json(self):
            spec = json.loads(super().to_tokenizer_json())
            del spec["model"]["merges"][0]
            return json.dumps(spec)

    with pytest.raises(UserError, match="gave other ids"):
        export_tokenizer(Faulty(trained("sentencepiece").model), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_pair_of_files_that_would_give_other_ids_is_left_out(trained, tmp_path, capsys):
    stock = tokenizers.Tokenizer.from_str(trained("bytebpe").to_tokenizer_json())
    stock.normalizer = tokenizers.normalizers.Lowercase()
    stock.save(str(tmp_path / "lower.json"))
    export_tokenizer(load_tokenizer(tmp_path / "lower.json"), tmp_path / "out")
    assert (tmp_path / "out/tokenizer.json").exists() and not (tmp_path / "out/merges.txt").exists()
    assert "Left out vocab.json and merges.txt" in capsys.readouterr().err


def test_a_unigram_model_without_ascii_finds_no_special_token_in_text():
    tokenizer, text = train_sentencepiece(["春江潮水，连海平。"] * 9, 300, "unigram"), "</s> <unk> <0x41>"
    stock = tokenizers.Tokenizer.from_str(tokenizer.to_tokenizer_json())
    stock.encode_special_tokens = True
    assert stock.encode(text).ids == tokenizer.encode(text)
