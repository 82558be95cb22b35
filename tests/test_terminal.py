import json
import re
import sys
from types import SimpleNamespace

from gpt2zh import terminal
from gpt2zh.terminal import Progress, json_line, say, table


def test_a_table_lines_up_hanzi_and_obeys_no_escape():
    assert table([["file", "n"], ["红楼\x1b", "1,000"]]) == "file          n\n红楼\\x1b  1,000"


def test_a_json_line_is_one_readable_and_harmless_line():
    text = "春\n\u2028\x85\x9b\x1b"
    line = json_line({"text": text})
    assert json.loads(line) == {"text": text} and "春" in line and line.isprintable()


def test_a_long_message_above_the_bar_stays_one_line(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    message = "  > " + "春眠不觉晓" * 10
    with Progress("train", 1):
        say(message)
    shown = capsys.readouterr().err
    assert "━" in shown and message in shown


def test_off_a_terminal_progress_lines_thin_out_to_one_a_minute(monkeypatch, capsys):
    second = 0
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: second))
    with Progress("train", 250) as progress:
        for second in range(1, 251):
            progress.update(second, f"at {second}")
    assert re.findall(r"at (\d+)", capsys.readouterr().err) == ["5", "10", "20", "40", "80", "140", "200", "250"]
