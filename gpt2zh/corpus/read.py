import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson


def find_files(inputs: Sequence[str | Path]) -> list[Path]:
    return [f for i in map(Path, inputs) for f in (sorted(i.glob("*.jsonl*")) if i.is_dir() else [i])]


def read_texts(files: Sequence[Path], label: str) -> Iterator[str]:
    for file in files:
        for line in (gzip.open if file.suffix == ".gz" else open)(file, "rb"):
            yield orjson.loads(line)["text"]
