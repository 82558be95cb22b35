import os
from pathlib import Path

import pytest

from gpt2zh.corpus.read import find_files
from gpt2zh.errors import UserError
from gpt2zh.stage import Stage


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("文")


def make_output(kind, out, *names):
    with Stage(kind, Path(out), [], {}).writing() as (folder, _):
        touch(*(folder / name for name in names))


def found(*inputs, out=None):
    return [file.as_posix() for file in find_files(inputs, out)]


def test_folders_are_walked_in_order_without_hidden_files():
    touch("raw/b.txt", "raw/AA/wiki_00", "raw/a.txt", "raw/.DS_Store", "raw/.git/config")
    assert found("raw") == ["raw/AA/wiki_00", "raw/a.txt", "raw/b.txt"]


def test_inputs_keep_their_order_and_each_file_is_read_once():
    touch("raw/a.txt", "raw/b.txt")
    Path("raw/circle").symlink_to(Path("raw").resolve())
    assert found("raw/b.txt", "raw", "raw/*.txt") == ["raw/b.txt", "raw/a.txt"]


def test_a_name_that_looks_like_a_glob_is_first_a_name():
    touch("[全本]小说.txt", "deep/er/a.txt", "deep/er/b.md")
    assert found("[全本]小说.txt", "deep/**/*.txt") == ["[全本]小说.txt", "deep/er/a.txt"]


@pytest.mark.parametrize("given", ["raw", "raw/*", "raw/**", "raw/**/*"])
def test_our_outputs_are_skipped_except_cleaned_documents(given):
    touch("raw/a.txt", "raw/run/metrics.jsonl")
    Path("raw/run/run.json").write_text('{"format": "gpt2zh/run"}')
    make_output("corpus", "raw/run/clean", "documents.jsonl")
    make_output("tokenizer", "raw/tokenizer", "tokenizer.model")
    make_output("shards", "raw/shards", "train-00000.bin")
    make_output("corpus", "raw/clean", "documents.jsonl", "report.json", "rejected/duplicate.jsonl")
    assert found(given) == ["raw/a.txt", "raw/clean/documents.jsonl"]
    assert found(given, out=Path("raw/clean")) == ["raw/a.txt"]
    assert found("raw/run/clean") == ["raw/run/clean/documents.jsonl"]


def test_a_glob_may_lie_in_a_folder_with_brackets_in_its_name(tmp_path):
    touch("[全本]小说/a.txt", "[全本]小说/b.md", "b1.txt")
    assert found("[全本]小说/*.txt", "b[0-9].txt") == ["[全本]小说/a.txt", "b1.txt"]
    assert found(tmp_path / "[全本]小说/**/*.md") == [f"{tmp_path}/[全本]小说/b.md"]


def test_a_shell_s_list_of_a_cleaned_folder_gives_only_its_documents():
    make_output("corpus", "clean", "documents.jsonl", "report.json", "rejected/duplicate.jsonl")
    touch("report.json")
    assert found(*sorted(Path("clean").iterdir()), "report.json") == ["clean/documents.jsonl", "report.json"]


@pytest.mark.parametrize("given", ["clean", "clean/*", "."])
def test_a_cleaned_folder_of_a_newer_format_is_refused(given):
    make_output("corpus", "clean", "documents.jsonl")
    manifest = Path("clean/manifest.json")
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(UserError, match="clean has format version 2"):
        found(given)


def test_nothing_to_read_says_why():
    touch("empty/.hidden")
    os.mkfifo("pipe")
    for given, message in [
        ("nope/*.txt", "does not exist"),
        ("empty", "no files to read"),
        ("pipe", "a pipe"),
    ]:
        with pytest.raises(UserError, match=message):
            found(given)


def test_someone_elses_run_json_hides_nothing():
    touch("raw/crawl/run.json", "raw/crawl/novel.txt")
    assert "raw/crawl/novel.txt" in found("raw")
