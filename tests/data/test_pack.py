import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpt2zh.data.pack import pack
from gpt2zh.data.shards import PackedData
from gpt2zh.data.stream import TokenStream
from gpt2zh.errors import UserError
from gpt2zh.tokenizer.sentencepiece import SentencePieceTokenizer, train_sentencepiece
from gpt2zh.tokenizer.store import save_tokenizer

_rng = random.Random(0)
TEXTS = ["".join(_rng.choices("山水风云花鸟江河日月，\n", k=30)) + f"</s>{index}" for index in range(400)]


@pytest.fixture(scope="module")
def tokenizer():
    return train_sentencepiece(TEXTS, 320, exact=True)


def write_corpus(folder, texts=TEXTS):
    (folder / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return [folder / "corpus.jsonl"]


def documents(stream, tokenizer):
    if not len(stream):
        return []
    ids = stream.read(0, len(stream))
    *parts, rest = np.split(ids, np.flatnonzero(ids == tokenizer.eos_id) + 1)
    assert len(rest) == 0
    return [tokenizer.decode(part[:-1]) for part in parts]


def packed_documents(folder, tokenizer, texts, val_fraction):
    manifest = pack(write_corpus(folder, texts), tokenizer, folder / "out", val_fraction)
    data = PackedData(folder / "out")
    train, val = documents(data.train, tokenizer), documents(data.val, tokenizer)
    assert (manifest["train"]["documents"], manifest["val"]["documents"]) == (len(train), len(val))
    return train, val


def test_each_document_is_whole_and_ends_with_one_eos(tmp_path, tokenizer):
    assert packed_documents(tmp_path, tokenizer, TEXTS, 0) == (TEXTS, [])


def test_the_split_is_by_document_and_copies_stay_together(tmp_path, tokenizer):
    train, val = packed_documents(tmp_path, tokenizer, TEXTS * 2, 0.25)
    assert sorted(train + val) == sorted(TEXTS * 2)
    assert not set(train) & set(val)
    assert 150 < len(val) < 250


@pytest.mark.parametrize("val_fraction", [1e-30, 0.05, 0.999])
def test_a_tiny_corpus_has_no_empty_split(tmp_path, tokenizer, val_fraction):
    train, val = packed_documents(tmp_path, tokenizer, TEXTS[:2] * 2, val_fraction)
    assert sorted([train, val]) == sorted([[TEXTS[0]] * 2, [TEXTS[1]] * 2])
    assert packed_documents(tmp_path, tokenizer, TEXTS[:1], val_fraction) == (TEXTS[:1], [])


@pytest.mark.parametrize("val_fraction", [-0.1, 1, 5, float("nan")])
def test_an_impossible_fraction_is_refused(tmp_path, tokenizer, val_fraction):
    with pytest.raises(UserError, match="--val-fraction"):
        pack(write_corpus(tmp_path), tokenizer, tmp_path / "out", val_fraction)


def test_reading_crosses_shard_boundaries(tmp_path, tokenizer):
    corpus = write_corpus(tmp_path, TEXTS[:20])
    pack(corpus, tokenizer, tmp_path / "one")
    assert len(pack(corpus, tokenizer, tmp_path / "many", shard_tokens=50)["train"]["shards"]) > 5
    whole = np.memmap(tmp_path / "one/train-00000.bin", "<u2", "r")
    many = PackedData(tmp_path / "many")
    for start, stop in [(0, 50), (49, 51), (50, 100), (10, 220), (0, len(whole))]:
        assert many.train.read(start, stop).tolist() == whole[start:stop].tolist()
    assert many.fingerprint == PackedData(tmp_path / "one").fingerprint


@pytest.mark.parametrize(("largest", "dtype"), [(65_535, "<u2"), (65_536, "<u4"), (70_000, "<u4")])
def test_large_ids_survive(tmp_path, tokenizer, largest, dtype):
    class Wide(SentencePieceTokenizer):
        def encode_batch(self, texts):
            return [[largest, 7] for _ in texts]

    wide = Wide(tokenizer.model)
    wide.vocab_size = largest + 1
    manifest = pack(write_corpus(tmp_path, TEXTS[:1]), wide, tmp_path / "out")
    assert manifest["dtype"] == dtype
    stream = TokenStream([(tmp_path / "out/train-00000.bin", 3)], wide.vocab_size)
    assert stream.read(0, 3).tolist() == [largest, 7, wide.eos_id]


def test_a_truncated_shard_is_refused_and_packing_again_mends_it(tmp_path, tokenizer):
    corpus, out = write_corpus(tmp_path), tmp_path / "out"
    pack(corpus, tokenizer, out)
    whole = (out / "train-00000.bin").read_bytes()
    (out / "train-00000.bin").write_bytes(whole[:-2])
    with pytest.raises(UserError, match=r"train-00000\.bin is truncated"):
        PackedData(out)
    pack(corpus, tokenizer, out)
    assert (out / "train-00000.bin").read_bytes() == whole


def test_shards_from_another_tokenizer_are_refused(tmp_path, tokenizer):
    pack(write_corpus(tmp_path), tokenizer, tmp_path / "out")
    save_tokenizer(train_sentencepiece(TEXTS, 300, exact=True), tmp_path / "out/tokenizer")
    with pytest.raises(UserError, match="packed with another tokenizer"):
        PackedData(tmp_path / "out")


def test_the_data_commands_chain_without_importing_torch(tmp_path):
    script = """
import sys
from pathlib import Path
from gpt2zh.cli.clean import clean
from gpt2zh.cli.pack import pack
from gpt2zh.cli.tokenizer import train
assert not {"numpy", "sentencepiece"} & sys.modules.keys()
work = Path(sys.argv[1])
clean([work / "corpus.jsonl"], work / "clean")
train([work / "clean"], work / "tokenizer")
pack([work / "clean"], work / "tokenizer", work / "data")
assert not {"torch", "deepspeed"} & sys.modules.keys()
"""
    write_corpus(tmp_path)
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], check=True)
    data = PackedData(tmp_path / "data")
    assert len(documents(data.train, data.tokenizer) + documents(data.val, data.tokenizer)) == len(TEXTS)
