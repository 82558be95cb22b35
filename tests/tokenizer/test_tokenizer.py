import json
import random
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpt2zh.errors import UserError
from gpt2zh.tokenizer.store import load_tokenizer
from gpt2zh.tokenizer.train import sample_evenly, suitable_size, train_tokenizer


def write_corpus(folder, alphabet=200, words=3000):
    rng = random.Random(0)
    characters = [chr(0x4E00 + index) for index in range(alphabet)]
    lexicon = ["".join(rng.choices(characters, k=2)) for _ in range(alphabet * 2)]
    file = folder / "corpus.txt"
    file.write_text("".join(rng.choice(lexicon) + rng.choice("，。 \n") for _ in range(words)), "utf-8")
    return [file]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    return train_tokenizer(write_corpus(folder), folder / "out", 512)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.text() | st.sampled_from(["▁", "</s>", "<unk>", "<0x41>", "\n", " ", "一丁"])).map("".join))
@example("“你好，世界！”（ＡＢＣ）……\r\n\n\t 𠮷😀\u3000\0\ufffd ⁇ ▅")
@example(" ▁ ▁▁")
@example("一丁𠀀" * 5000)
def test_any_text_comes_back_unchanged(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not {tokenizer.eos_id, *tokenizer.unused_ids} & set(ids)
    sizes = tokenizer.token_bytes()
    assert sum(sizes[token] for token in ids) == len(text.encode())


def test_a_line_too_long_for_the_trainer_is_still_learnt(tmp_path):
    (tmp_path / "line.txt").write_text("渡口，" * 5000, "utf-8")
    assert len(train_tokenizer([tmp_path / "line.txt"], tmp_path / "out").encode("渡口")) == 1


def test_training_is_reproducible(tokenizer, tmp_path):
    assert train_tokenizer(write_corpus(tmp_path), tmp_path / "out", 512).model == tokenizer.model
    assert tokenizer.vocab_size == 512


@pytest.mark.parametrize("size", [-1, 0, 100, 300, 50_000, 10**12])
def test_an_impossible_size_is_answered_with_one_that_works(tmp_path, size):
    corpus = write_corpus(tmp_path)
    with pytest.raises(UserError) as error:
        train_tokenizer(corpus, tmp_path / "out", size)
    assert not (tmp_path / "out").exists()
    suggested = int(re.search(r"--vocab-size (\d+)", str(error.value))[1])
    assert train_tokenizer(corpus, tmp_path / "out", suggested).vocab_size == suggested


@pytest.mark.parametrize(
    ("characters", "alphabet", "size"),
    [(100, 40, 512), (10**6, 900, 2048), (10**6, 4000, 5312), (2 * 10**7, 5800, 8192), (10**11, 7000, 32000)],
)
def test_the_size_follows_the_corpus(characters, alphabet, size):
    assert suitable_size(characters, alphabet) == size


@pytest.mark.parametrize(("alphabet", "words"), [(1, 1), (3000, 8000)])
def test_the_chosen_size_works_for_any_alphabet(tmp_path, alphabet, words):
    corpus = write_corpus(tmp_path, alphabet, words)
    text = corpus[0].read_text("utf-8")
    assert len(train_tokenizer(corpus, tmp_path / "out").encode(text)) <= len(text)


def test_a_large_corpus_is_sampled_from_end_to_end_and_a_small_one_is_whole():
    texts = [f"{index:010d}" for index in range(10_000)]
    assert sample_evenly(texts, 100_000) == (texts, 100_000)
    sample, characters = sample_evenly(texts, 10_000)
    assert (len(sample), characters) == (1000, 100_000)
    assert sample == sorted(sample)
    assert all(70 < sum(int(text) // 1000 == tenth for text in sample) < 130 for tenth in range(10))


def test_one_huge_document_is_sampled_too():
    sample, _ = sample_evenly(["a" * 1_000_000 + "b" * 1_000_000], 1_000_000)
    assert sum(map(len, sample)) == 1_000_000
    assert {text[0] for text in sample} == {"a", "b"}


def test_a_damaged_or_newer_tokenizer_is_refused(tmp_path):
    out = tmp_path / "out"
    train_tokenizer(write_corpus(tmp_path), out)
    (out / "tokenizer.model").write_bytes((out / "tokenizer.model").read_bytes()[:-9])
    with pytest.raises(UserError, match="train it again"):
        load_tokenizer(out)
    manifest = json.loads((out / "manifest.json").read_bytes())
    (out / "manifest.json").write_text(json.dumps({**manifest, "version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        load_tokenizer(out)
