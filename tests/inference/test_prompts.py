import io

import pytest

from gpt2zh.errors import UserError
from gpt2zh.inference.prompts import read_prompts, typed_prompts


@pytest.mark.parametrize(
    ("content", "prompts"),
    [
        ("\ufeff春,夏\r\n\r\n秋,冬\r\n", ["春,夏", "秋,冬"]),
        ('{"prompt": "问：\\n答："}\n{"id": 1, "prompt": "春"}', ["问：\n答：", "春"]),
        ('[\n  "春",\n  "夏"\n]', ["春", "夏"]),
        ('[{"prompt": "春"}, {"prompt": ""}]', ["春", ""]),
        ('{\n  "prompt": "春"\n}', ["春"]),
        ('{春}\n"夏"\n\u3000[秋] ', ["{春}", '"夏"', "\u3000[秋]"]),
    ],
)
def test_prompts_are_lines_or_records(tmp_path, content, prompts):
    (tmp_path / "prompts").write_bytes(content.encode())
    assert read_prompts(tmp_path / "prompts") == prompts


@pytest.mark.parametrize(
    ("content", "where"),
    [
        ('{"prompt": "春"}\n\n{"prompt": \n{"prompt": "秋"}\n', "line 3"),
        ('{"prompt": "春"\n{"prompt": "秋"}', "line 1"),
        ('{"text": "春"}', "line 1"),
        ('```json\n{"prompt": "春"}\n```', "line 1"),
        ('["春", 1]', "record 2"),
    ],
)
def test_a_bad_record_is_located(tmp_path, content, where):
    (tmp_path / "prompts").write_text(content, encoding="utf-8")
    with pytest.raises(UserError, match=f"{where} is not a prompt"):
        read_prompts(tmp_path / "prompts")


def test_a_file_from_windows_may_be_piped_in(monkeypatch):
    piped = "\ufeff春\r\n夏\r\n".encode() + b"\xff\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped), "utf-8", newline="\n"))
    assert list(typed_prompts()) == ["春", "夏", "\udcff"]
