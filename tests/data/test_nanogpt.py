import os
import pickle
import random
import shutil

import numpy as np
import pytest

from gpt2zh.cli.pack import pack
from gpt2zh.data.mixture import Mixture
from gpt2zh.data.shards import PackedData
from gpt2zh.errors import UserError
from gpt2zh.tokenizer.store import load_tokenizer

TEXT = "".join(random.Random(0).choices("春眠不觉晓，𠮷 A\n", k=5000))
CHARACTERS = sorted(set(TEXT))
STOI = {character: token for token, character in enumerate(CHARACTERS)}
META = {"vocab_size": len(STOI), "itos": dict(enumerate(CHARACTERS)), "stoi": STOI}
IDS = [STOI[character] for character in TEXT]


def prepare(folder, ids=IDS, meta=META, dtype=np.uint16, protocol=None):
    folder.mkdir(exist_ok=True)
    np.array(ids[:4500], dtype).tofile(folder / "train.bin")
    np.array(ids[4500:], dtype).tofile(folder / "val.bin")
    if meta is not None:
        (folder / "meta.pkl").write_bytes(meta if isinstance(meta, bytes) else pickle.dumps(meta, protocol))
    return folder


def text_of(data):
    return "".join(data.tokenizer.decode(stream.read(0, len(stream)).tolist()) for stream in (data.train, data.val))


@pytest.mark.parametrize("meta", [META, {"itos": CHARACTERS}, {"stoi": STOI}])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_characters_keep_their_ids(tmp_path, meta, protocol):
    data = PackedData(prepare(tmp_path, meta=meta, protocol=protocol))
    assert text_of(data) == TEXT and data.tokenizer.encode(TEXT) == IDS


def test_without_meta_the_tokenizer_is_gpt2(tmp_path):
    try:
        load_tokenizer("openai-community/gpt2")
    except UserError:
        pytest.skip("the model hub cannot be reached")
    ids = [27950, 101, 33699, 233, 27764, 99, 402, 11571]
    for meta in (None, {"vocab_size": 50304}):
        assert text_of(PackedData(prepare(tmp_path, ids, meta))) == "动手学 GPT"
        assert "so it is read as GPT-2's" in Mixture(tmp_path).notes[0]


def test_a_tokenizer_in_the_folder_comes_first_and_val_may_be_absent(tmp_path, packed):
    shutil.copytree(packed / "tokenizer", tmp_path / "tokenizer")
    prepare(tmp_path, load_tokenizer(packed).encode("春天来了"), {"vocab_size": 1300})
    (tmp_path / "val.bin").unlink()
    assert text_of(PackedData(tmp_path)) == "春天来了"


@pytest.mark.parametrize("meta", [None, {"vocab_size": 1300}])
def test_a_tokenizer_beside_the_ids_is_theirs(tmp_path, packed, meta):
    shutil.copy(packed / "tokenizer/tokenizer.model", tmp_path / "zh.model")
    prepare(tmp_path, load_tokenizer(packed).encode("春天来了"), meta)
    assert text_of(PackedData(tmp_path)) == "春天来了" and not Mixture(tmp_path).notes
    assert text_of(PackedData(prepare(tmp_path))) == TEXT


def test_more_text_can_be_packed_to_mix_with_characters(tmp_path):
    (tmp_path / "more.jsonl").write_text('{"text": "春晓"}', "utf-8")
    pack([tmp_path / "more.jsonl"], str(prepare(tmp_path / "nano")), tmp_path / "more")
    more = min(Mixture([str(tmp_path / "nano"), str(tmp_path / "more")]).sources, key=lambda source: source.name)
    assert more.train.read(0, 4).tolist() == [STOI["\n"], STOI["春"], STOI["晓"], len(STOI)]


def test_meta_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match=r"would run posix\.mkdir"):
        PackedData(prepare(tmp_path, meta={**META, "note": MakesAFolder()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"meta": pickle.dumps(META)[:-9]}, "damaged, or no pickle"),
        ({"meta": b""}, "damaged, or no pickle"),
        ({"meta": [1]}, "holds no dict"),
        ({"meta": {"vocab_size": 6400}}, "no `itos`"),
        ({"meta": {"itos": {1: "a"}}}, "no `itos`"),
        ({"meta": {"itos": ["word", "a"]}}, "not single, distinct characters"),
        ({"ids": [*IDS, len(STOI)]}, f"val.bin holds the id {len(STOI)}.* put its files in"),
        ({"ids": []}, "train.bin is empty"),
        ({"dtype": np.uint32}, "Save them as uint16"),
        ({"ids": [1], "dtype": np.uint8}, "truncated"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, changes, advice):
    with pytest.raises(UserError, match=advice):
        PackedData(prepare(tmp_path, **changes))


def test_the_fingerprint_follows_the_ids_and_not_the_place(tmp_path):
    def fingerprint(name, ids):
        return PackedData(prepare(tmp_path / name, ids)).fingerprint

    changed = [[*IDS[:at], (IDS[at] + 1) % len(STOI), *IDS[at + 1 :]] for at in (0, 2000, 4499, 4999)]
    assert fingerprint("a", IDS) == fingerprint("b", IDS)
    assert len({fingerprint("c", ids) for ids in [IDS, IDS[:-1], *changed]}) == 6
