import pytest

from gpt2zh.errors import UserError
from gpt2zh.inference.prompts import read_prompts


@pytest.mark.parametrize(
    ("content", "prompts"),
    [
        ("\ufeff春,夏\r\n\r\n秋,冬\r\n", ["春,夏", "秋,冬"]),
        ('{"prompt": "问：\\n答："}\n{"id": 1, "prompt": "春"}', ["问：\n答：", "春"]),
    ],
)
def test_prompts_are_lines_or_records(tmp_path, content, prompts):
    (tmp_path / "prompts").write_bytes(content.encode())
    assert read_prompts(tmp_path / "prompts") == prompts


def test_a_bad_record_is_located(tmp_path):
    (tmp_path / "prompts").write_text('{"prompt": "春"}\n{"prompt": \n{"prompt": "秋"}\n', encoding="utf-8")
    with pytest.raises(UserError, match="line 2"):
        read_prompts(tmp_path / "prompts")
