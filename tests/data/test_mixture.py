import math
import random
import shutil
from collections import Counter
from fractions import Fraction

import pytest

from gpt2zh.data.mixture import Mixture
from gpt2zh.data.order import MixedSamples, TrainingSamples, deal, dealt
from gpt2zh.data.pack import pack
from gpt2zh.data.shards import PackedData
from gpt2zh.errors import UserError
from gpt2zh.tokenizer.store import load_tokenizer
from gpt2zh.tokenizer.train import train_tokenizer


@pytest.fixture(scope="module")
def work(tmp_path_factory, sample_corpus, packed):
    work = tmp_path_factory.mktemp("mixture")
    lines = sample_corpus.read_text().splitlines(keepends=True)
    for name, part in {"web": lines[:40], "书": lines[40:60], "a,b:2": lines[60:80]}.items():
        (work / "part.jsonl").write_text("".join(part))
        pack([work / "part.jsonl"], load_tokenizer(packed), work / name)
    return work


@pytest.fixture(autouse=True)
def inside_work(work, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("HOME", str(work))


def shares(path):
    return {source.name: source.share for source in Mixture(path).sources}


@pytest.mark.parametrize(
    "path",
    [
        "web:3,书:1",
        "书:0.25,./web/:0.75,",
        "[web:75%, 书:0.25]",
        "{'web': 3e0, \"书\": 1}",
        "web=1，~/书：1/3",
        ["web:30", "书:10"],
    ],
)
def test_each_spelling_is_the_same_mixture(path):
    assert shares(path) == {"web": Fraction(3, 4), "书": Fraction(1, 4)}
    assert Mixture(path).fingerprint == Mixture("web:3,书:1").fingerprint != Mixture("web:1,书:3").fingerprint


def test_without_weights_folders_are_mixed_by_size(work):
    web, books = (len(PackedData(work / name).train) for name in ("web", "书"))
    assert shares("web,书") == {"web": Fraction(web, web + books), "书": Fraction(books, web + books)}


def test_a_folder_may_have_the_separators_in_its_name():
    assert shares("a,b:2") == {"a,b:2": 1}
    assert shares(["a,b:2:1", "web:1"]) == {"a,b:2": 0.5, "web": 0.5}


def test_folders_of_one_name_are_told_apart(work, tmp_path):
    folders = [str(shutil.copytree(work / name, tmp_path / name / "data")) for name in ("web", "书")]
    assert shares([*folders, "a,b:2"]).keys() == {"web/data", "书/data", "a,b:2"}


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("web:3,书", "gives 书 no weight"),
        ("web:0,书:1", "the weight `0`"),
        ("web:-1,书:1", "the weight `-1`"),
        ("web:nan,书:1", "the weight `nan`"),
        ("web:,书:1", "the weight ``"),
        ("web:1,boks:1", "boks does not exist"),
        ("no:where", "no:where does not exist"),
        ("web,./web", "the same data twice"),
        ("[]", "names no folder"),
        (".", "Give the packed folder inside it: a,b:2"),
        ("web/tokenizer", "not made by `gpt2zh pack`"),
    ],
)
def test_a_mistake_is_named(path, advice):
    with pytest.raises(UserError, match=advice):
        Mixture(path)


def test_folders_of_different_tokenizers_are_not_mixed(sample_corpus, tmp_path):
    pack([sample_corpus], train_tokenizer([sample_corpus], tmp_path / "tokenizer", 1310), tmp_path / "other")
    with pytest.raises(UserError, match="another tokenizer than web"):
        Mixture(["web", str(tmp_path / "other")])


@pytest.mark.parametrize("sources", [1, 2, 3, 4, 7, 20])
def test_every_start_of_a_run_holds_each_source_s_share(sources):
    weights = random.Random(sources).choices([1, 2, 3, 10, 37], k=sources)
    period, counts = sum(weights), [0] * sources
    for sample in range(2 * period):
        source, index = deal(sample, weights)
        assert index == counts[source]
        counts[source] += 1
        assert counts == dealt(sample + 1, weights)
        for count, weight in zip(counts, weights, strict=True):
            assert abs(count - Fraction((sample + 1) * weight, period)) <= math.ceil(math.log2(sources)) / 2
    far = Counter(deal(10**15 * period + sample, weights)[0] for sample in range(period))
    assert counts == [2 * weight for weight in weights] and far == dict(enumerate(weights))


def test_each_source_goes_through_its_own_epochs(work):
    alone = {name: TrainingSamples(PackedData(work / name).train, 16, 5) for name in ("web", "书")}
    mixture, count = Mixture("web:1,书:3"), alone["书"].per_epoch
    mixed = MixedSamples(mixture.sources, 16, 5)
    expected = alone["web"].read(range(count)).tolist() + alone["书"].read(range(3 * count)).tolist()
    assert sorted(mixed.read(range(4 * count)).tolist()) == sorted(expected)
    epochs = dict(zip((source.name for source in mixture.sources), mixed.epochs(4 * count), strict=True))
    assert epochs == {"web": count / alone["web"].per_epoch, "书": 3}


def test_a_mixture_of_one_is_that_folder(work):
    data, mixture = PackedData(work / "web"), Mixture("web:7")
    rows = MixedSamples(mixture.sources, 16, 5).read(range(3, 900))
    assert (rows == TrainingSamples(data.train, 16, 5).read(range(3, 900))).all()
    assert mixture.fingerprint == data.fingerprint
