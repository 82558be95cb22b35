"""metrics.jsonl and samples.jsonl: one object a line, each with its `step`."""

import json
import math
import os
from pathlib import Path
from typing import Any

from gpt2zh.disk import write_text


class StepLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        # Bytes, because str.splitlines also breaks at characters that a sample may contain.
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            try:
                rows.append(json.loads(line))
            except ValueError:
                continue  # A kill tore this line.
        return rows

    def keep_until(self, step: int) -> None:
        """Drop the rows of steps that will be taken again."""
        write_text(self._path, "".join(_line(row) for row in self.rows() if row["step"] <= step))

    def add(self, row: dict[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(row))

    def sync(self) -> None:
        with self._path.open("a") as file:
            os.fsync(file.fileno())


def _line(row: dict[str, Any]) -> str:
    # JSON has no NaN or infinity, so an overflowed step's gradient norm is left out.
    finite = {key: value for key, value in row.items() if not isinstance(value, float) or math.isfinite(value)}
    return json.dumps(finite, ensure_ascii=False) + "\n"
