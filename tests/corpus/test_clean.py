import json
import random
import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from gpt2zh.cli.clean import clean as clean_command
from gpt2zh.corpus.clean import clean
from gpt2zh.corpus.read import find_files, read_texts
from gpt2zh.corpus.settings import load_settings
from gpt2zh.errors import UserError

POEM = "晨雾锁江头\n孤舟系晚秋\n客来风未定\n一桨过沙洲"
TECHNICAL = "调用 read_file 函数读取配置文件，再用 parse_config 解析"
WILD = Path(__file__).resolve().parents[3] / "shared/data/wild"


def given(**overrides):
    return load_settings(None, {key.replace("__", "."): value for key, value in overrides.items()})


def write_jsonl(path, texts):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def sentences(count, length):
    rng = random.Random(0)
    return ["".join(rng.choices("山水风云花鸟江河日月", k=length)) + "。" for _ in range(count)]


def test_every_document_is_accounted_for(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_jsonl(raw / "a.jsonl", [POEM, "太短", "Only English is written here.", None, TECHNICAL])
    write_jsonl(raw / "more/b.jsonl", [f"<p>{POEM}</p> https://example.com"])
    (raw / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100) + b"IEND")
    report = clean([raw], out)

    assert read_jsonl(out / "documents.jsonl") == [{"text": t, "source": "a.jsonl"} for t in (POEM, TECHNICAL)]
    assert report == json.loads((out / "report.json").read_bytes())
    assert (report["read"], report["kept"], report["characters"]) == (6, 2, len(POEM + TECHNICAL))
    assert report["dropped"] == {"too_short": 1, "not_chinese": 1, "bad_record": 1, "duplicate": 1}
    assert report["sources"]["more/b.jsonl"]["dropped"] == {"duplicate": 1}
    assert all(s["read"] == s["kept"] + sum(s["dropped"].values()) for s in report["sources"].values())
    assert [file["file"] for file in report["files"] if file["skipped"]] == ["photo.png"]
    [bad] = read_jsonl(out / "rejected/bad_record.jsonl")
    assert (bad["file"], bad["line"]) == ("a.jsonl", 4)
    assert list(read_texts(find_files([out]), "read")) == [POEM, TECHNICAL]


def test_one_novel_becomes_many_documents(tmp_path):
    novel = "\n".join(sentences(500, 100))
    (tmp_path / "novel.txt").write_text(novel, "utf-8")
    report = clean([tmp_path / "novel.txt"], tmp_path / "out")
    parts = [row["text"] for row in read_jsonl(tmp_path / "out/documents.jsonl")]
    assert (report["read"], report["kept"], report["written"]) == (1, 1, 7)
    assert "\n".join(parts) == novel


def test_any_number_of_workers_gives_the_same_files(tmp_path, monkeypatch):
    monkeypatch.setattr("gpt2zh.corpus.clean._BATCH_CHARACTERS", 200)
    raw = write_jsonl(tmp_path / "raw.jsonl", [*sentences(200, 30), "短"] * 2)
    for workers in (1, 3):
        assert clean([raw], tmp_path / str(workers), workers=workers)["kept"] == 200
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


def test_work_is_redone_only_when_inputs_or_settings_change(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "raw/work/clean"
    write_jsonl(raw / "a.jsonl", [POEM])
    report = clean([raw], out)
    written = (out / "documents.jsonl").stat().st_mtime_ns

    assert clean([raw], out, workers=2) == report
    assert (out / "documents.jsonl").stat().st_mtime_ns == written
    clean([raw], out, given(filter__min_chinese=0.5))
    assert (out / "documents.jsonl").stat().st_mtime_ns != written
    write_jsonl(raw / "b.jsonl", [TECHNICAL])
    assert clean([raw], out)["read"] == 2


def test_a_failure_says_why_and_leaves_the_earlier_output(tmp_path):
    raw, out = write_jsonl(tmp_path / "raw.jsonl", [POEM]), tmp_path / "out"
    clean([raw], out)
    before = contents(out)
    with pytest.raises(UserError, match=r"Every document was dropped: 1 too_short.*filter.min_characters"):
        clean([raw], out, given(filter__min_characters=100))
    with pytest.raises(UserError, match="holds an input"):
        clean([out, raw], out)
    assert contents(out) == before


@pytest.mark.parametrize("wrong", [{"filter.min_chinese": 30}, {"max_characters": 5}, {"repair.url": "off"}])
def test_impossible_thresholds_name_their_key(wrong):
    with pytest.raises(UserError, match=next(iter(wrong))):
        load_settings(None, wrong)


def test_the_command_passes_its_flags_on(tmp_path):
    (tmp_path / "raw").write_text('{"a": "题目", "b": {"c": "正文 body text"}}', "gbk")
    app = typer.Typer()
    app.command()(clean_command)
    flags = "--field a --field b.c --encoding gbk --workers 1 filter.min_characters=2"
    result = CliRunner().invoke(app, [str(tmp_path / "raw"), "--out", str(tmp_path / "out"), *flags.split()])
    assert result.stdout.startswith("Kept 1 of 1 documents")
    assert read_jsonl(tmp_path / "out/documents.jsonl")[0]["text"] == "题目\n正文 body text"


@pytest.mark.skipif(not WILD.is_dir(), reason="the real files in ../shared/data are absent")
@pytest.mark.parametrize(("name", "hanzi"), [("sanguo_gbk_wrapped.txt", 158_737), ("xiyouji_gb.txt", 162_726)])
def test_a_real_novel_keeps_all_its_hanzi(tmp_path, name, hanzi):
    clean([WILD / name], tmp_path / "out", given(read__encoding="gb18030"))
    text = "".join(row["text"] for row in read_jsonl(tmp_path / "out/documents.jsonl"))
    assert len(re.findall("[\u4e00-\u9fff]", text)) == hanzi
