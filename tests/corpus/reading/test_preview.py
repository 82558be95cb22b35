import gzip

from tests.support.reading import ONE, TWO, jsonl, zipped
from tests.support.runs import command


def preview(*arguments, **options):
    return command("python", "-m", "gpt2zh", "preview", *arguments, **options)


def test_preview_shows_each_choice_and_the_text_before_and_after(write, tmp_path):
    records = jsonl({"title": "题目", "content": f"<p>{ONE}</p>\x1b[2J"}, {"content": "短"}) + "{\n"
    write(gzip.compress((records + jsonl({"content": TWO}) * 500).encode("gbk")), "a")
    write(zipped({"cover.png": b"\x89PNG", "page": TWO}), "b")
    write(ONE, "c")
    shown = preview(tmp_path, "--documents", "3", "--files", "3").stdout
    for expected in (
        "a: encoding gb18030; layout JSON Lines; field title + content; bad records so far 1\n",
        f"    | <p>{ONE}</p>\\x1b[2J\n  after (",
        f"    | 题目\n    | {ONE}",
        "after: dropped as too_short",
        "line 3, bad record: it is not valid JSON",
        "b/cover.png: skipped, since it is not text",
        f"b/page: encoding utf-8; layout text, a document per file\n  line 1, before (27 characters):\n    | {TWO}\n",
        "More files follow",
    ):
        assert expected in shown
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_preview_takes_the_settings_of_clean(write):
    file = write(jsonl({"text": ONE, "other": TWO}))
    shown = preview(file, "--field", "other", "filter.min_characters=100").stdout
    assert f"{TWO}\n  after: dropped as too_short" in shown
