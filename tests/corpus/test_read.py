import codecs
import gzip
import json
import lzma
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpt2zh.corpus import layouts
from gpt2zh.corpus.read import Reader, ReadSettings, read_texts
from gpt2zh.errors import UserError

PROSE = "清晨，渡口的雾还没有散。\n\n船夫把缆绳解开，等着第一位客人。\n"


def jsonl(*records, **options):
    return "".join(json.dumps(record, **{"ensure_ascii": False, **options}) + "\n" for record in records)


@pytest.fixture
def write(tmp_path):
    def write(content, name="corpus"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def texts(*files, **options):
    reader = Reader(files, ReadSettings(**options))
    return [document.text for document in reader.documents("read") if not document.problem]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("squeeze", [bytes, gzip.compress])
def test_encoding_marks_line_ends_and_gzip_are_told_by_content(write, encoding, newline, squeeze):
    def saved(text):
        return write(squeeze(text.replace("\n", newline).encode(encoding)))

    assert texts(saved(PROSE)) == [PROSE]
    assert texts(saved("\n" + jsonl({"text": PROSE}) + " \n" + jsonl({"text": "二"}))) == [PROSE, "二"]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.text().filter(str.strip), min_size=1, max_size=4), st.booleans())
def test_any_text_survives_json_lines(tmp_path_factory, documents, ensure_ascii):
    file = tmp_path_factory.mktemp("any") / "corpus"
    file.write_text(jsonl(*({"text": text} for text in documents), ensure_ascii=ensure_ascii), "utf-8")
    assert list(read_texts([file], "read")) == documents


def test_what_crawlers_write_is_read(write):
    content = '{"text": "甲\u2028乙\x85丙"}\n\ufeff{"text": "半个\\ud83d"}\n{"text": "丁\t戊", "score": NaN}'
    assert texts(write(content)) == ["甲\u2028乙\x85丙", "半个\ufffd", "丁\t戊"]


def test_fields_are_nested_repeated_and_reach_into_lists(write):
    file = write(jsonl({"title": "题", "段落": [{"内容": "一"}, {"内容": "二"}]}, {"title": "只有题"}))
    assert texts(file, fields=["title", "段落.内容"]) == ["题\n一\n二", "只有题"]
    assert texts(file, fields=["段落[].内容"]) == ["一\n二"]


def test_a_missing_field_names_those_there_are(write):
    with pytest.raises(UserError, match=r"(?s)No documents.*--field.*title, data\.content"):
        texts(write(jsonl({"id": 1, "title": "题", "data": {"content": "文"}})))


def test_bad_records_are_skipped_counted_and_located(write, capsys):
    good = jsonl({"text": PROSE}).encode()
    bad = [b'{"text": "cut\n', b'{"text": null}\n', b"[1]\n", b'{"text": "\xff"}\n', b'{"a":' * 5000 + b"\n"]
    file = write(bad[0] + good + b"\n" + b"".join(bad[1:]) + good)
    documents = list(Reader([file]).documents("read"))
    assert [document.line for document in documents if document.problem] == [1, 4, 5, 6, 7]
    assert [document.text for document in documents if not document.problem] == [PROSE, PROSE]
    assert f"5 bad records in {file}. Line 1: it is not valid JSON" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [(PROSE + "𠮷", "gb18030", "gbk"), ("渡口的霧還沒有散。", "big5", "big5"), ("学习雾", "gbk", "GB2312")],
)
def test_another_encoding_must_be_named(write, text, encoding, named):
    for content in (text, jsonl({"text": text})):
        file = write(content.encode(encoding), "old.txt")
        with pytest.raises(UserError, match=r"old\.txt is not valid UTF-8.*--encoding"):
            texts(file)
        assert texts(file, encoding=named) == [text]


@pytest.mark.parametrize(("real", "named"), [("big5", "gbk"), ("gbk", "big5")])
def test_big5_and_gbk_are_not_taken_for_each_other(write, real, named):
    with pytest.raises(UserError, match="is not valid"):
        texts(write("清晨，船夫在渡口，等客人。".encode(real)), encoding=named)


def test_a_named_encoding_does_not_spoil_files_that_show_their_own(write):
    files = [write(PROSE.encode(encoding), encoding) for encoding in ("gbk", "utf-8", "utf-16")]
    files.append(write(codecs.BOM_UTF16_BE + PROSE.encode("utf-16-be")))
    assert texts(*files, encoding="gbk") == [PROSE] * 4


def test_bad_bytes_deep_in_a_text_are_located(write):
    with pytest.raises(UserError, match=r"Line 6001 of .*corpus is not valid UTF-8"):
        texts(write((PROSE * 2000).encode() + PROSE.encode("gbk")))


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(write, encoding):
    with pytest.raises(UserError, match="is not an encoding"):
        texts(write(PROSE), encoding=encoding)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("train.json", '["甲", "乙"]', "JSON arrays"),
        ("array", '[\n{"text": "甲"},\n{"text": "乙"}\n]', "JSON arrays"),
        ("nested", json.dumps({"data": [{"text": "甲"}]}, indent=2), "spans lines"),
        ("poems.csv", "题目,内容\n甲,乙\n", "CSV"),
        ("wiki_00", '<doc id="1">\n甲\n</doc>\n', "<doc>"),
        ("text.xz", lzma.compress(PROSE.encode()), "archive"),
        ("part.parquet", b"PAR1" + PROSE.encode(), "Parquet"),
        ("cover.jpg", random.Random(0).randbytes(20000), "not text"),
        ("unmarked", jsonl({"text": PROSE}).encode("utf-16-le"), "utf-16-le"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_other_layouts_are_skipped_by_name(write, capsys, name, content, reason):
    file = write(content, name)
    with pytest.raises(UserError, match=f"(?s)No documents.*{name}.*{reason}"):
        texts(file)
    assert texts(file, write(PROSE)) == [PROSE]
    assert f"Skipped {file}" in capsys.readouterr().err


@pytest.mark.parametrize("start", ["[第一章]", "[1] ", "{序}", '"走吧。"', "<document>"])
def test_prose_that_starts_like_data_is_prose(write, start):
    assert texts(write(start + PROSE)) == [start + PROSE]


def test_an_empty_file_and_a_truncated_gzip_are_named(write):
    with pytest.raises(UserError, match=r"blank\.txt holds no text"):
        texts(write(" \n", "blank.txt"))
    with pytest.raises(UserError, match=r"cut\.gz is a truncated"):
        texts(write(gzip.compress(PROSE.encode())[:-12], "cut.gz"))


def test_a_huge_text_is_read_in_parts_that_end_with_a_line(write, monkeypatch):
    monkeypatch.setattr(layouts, "TEXT_CHARACTERS", 100)
    parts = texts(write(PROSE * 20))
    assert len(parts) > 3
    assert "".join(parts) == PROSE * 20
    assert all(part.endswith("\n") for part in parts)


def test_a_file_name_that_is_not_utf8_becomes_a_valid_source(write):
    file = write(PROSE, os.fsdecode("书.txt".encode("gbk")))
    assert next(Reader([file]).documents("read")).source == "\\xca\\xe9.txt"
