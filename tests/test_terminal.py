import json

from gpt2zh.terminal import json_line, table


def test_a_table_lines_up_hanzi_and_obeys_no_escape():
    assert table([["file", "n"], ["红楼\x1b", "1,000"]]) == "file          n\n红楼\\x1b  1,000"


def test_a_json_line_is_one_readable_and_harmless_line():
    text = "春\n\u2028\x85\x9b\x1b"
    line = json_line({"text": text})
    assert json.loads(line) == {"text": text} and "春" in line and line.isprintable()
