import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpt2zh.workflows.sample import compose_sample, write_sample


@pytest.fixture(scope="module")
def documents() -> list[str]:
    return compose_sample()


def test_every_call_gives_the_same_documents(documents: list[str]) -> None:
    assert compose_sample() == documents


def test_another_process_gives_the_same_documents(documents: list[str]) -> None:
    code = "import json, gpt2zh.workflows.sample as s; print(json.dumps(s.compose_sample()))"
    env = {**os.environ, "PYTHONHASHSEED": "1", "LC_ALL": "C", "PYTHONUTF8": "0"}
    output = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=Path(__file__).parents[2])
    assert json.loads(output) == documents


def test_documents_are_distinct_and_short(documents: list[str]) -> None:
    assert len(set(documents)) == len(documents) == 6000
    assert all(80 <= len(text) <= 250 for text in documents)
    assert 900_000 < sum(map(len, documents)) < 1_200_000


def test_only_hanzi_and_full_width_punctuation(documents: list[str]) -> None:
    assert not re.findall(r"[^\u4e00-\u9fff，。！？：；“”《》、\n]", "".join(documents))


def test_paragraphs_and_quotations_are_closed(documents: list[str]) -> None:
    for paragraph in "\n".join(documents).split("\n"):
        assert paragraph.endswith(tuple("。！？：”")), paragraph
        assert paragraph.count("“") == paragraph.count("”"), paragraph


def test_characters_leave_room_for_merges_in_the_demo_vocabulary(documents: list[str]) -> None:
    # Of 2,000 pieces, each character takes one and byte fallback takes 256.
    assert len(set("".join(documents))) < 1400


@pytest.mark.parametrize("prompt", ["春天", "从前", "今天"])
def test_each_demo_prompt_starts_many_documents(documents: list[str], prompt: str) -> None:
    assert sum(text.startswith(prompt) for text in documents) > len(documents) / 10


def test_write_sample_writes_unescaped_json_lines(documents: list[str], tmp_path: Path) -> None:
    path = tmp_path / "sample.jsonl"
    write_sample(path)
    content = path.read_text(encoding="utf-8")
    assert "\\u" not in content
    assert [json.loads(line) for line in content.splitlines()] == [{"text": text} for text in documents]
