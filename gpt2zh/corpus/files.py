"""From the files, folders and globs that a user names to a list of files."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpt2zh.errors import UserError
from gpt2zh.stage import MANIFEST, RUN_RECORD, kind_of, read_manifest
from gpt2zh.terminal import say

# What a cleaned folder holds beside its documents.
REPORT, REJECTED = "report.json", "rejected"


def find_files(inputs: Sequence[str | Path], out: Path | None = None) -> list[Path]:
    """Each file once, in a fixed order. Folders and globs do not lead into `out`."""
    out = out.resolve() if out else None
    files: dict[Path, Path] = {}
    for given in inputs:
        for file in _expand(Path(os.path.expanduser(given)), out):
            files.setdefault(file.resolve(), file)
    if not files:
        raise UserError(
            f"There are no files to read in {', '.join(map(str, inputs))}. Hidden files, --out and "
            "gpt2zh's tokenizers, shards and runs are left out. Give text or JSON Lines files."
        )
    return list(files.values())


def _expand(path: Path, out: Path | None) -> Iterator[Path]:
    if not path.exists():
        yield from _glob(path, out)
    elif not (path.is_file() or path.is_dir()):
        raise UserError(f"{path} is a pipe or a device. Save its text to a file, and give that.")
    # A shell turns `cleaned/*` into a list that names these too.
    elif not (path.name in (MANIFEST, REPORT, REJECTED) and _kind(path.parent) == "corpus"):
        yield from _walk(path, out, set())


def _glob(pattern: Path, out: Path | None) -> Iterator[Path]:
    # The folders that exist are no part of the pattern: `[全本]小说/` has brackets in its name.
    root = next(folder for folder in pattern.parents if folder.is_dir())
    matches = sorted(map(Path, glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)))
    if not matches:
        raise UserError(f"{pattern} does not exist, and matches no file. Check its spelling.")
    seen: set[Path] = set()
    for match in matches:
        steps = (root.joinpath(*match.parts[:depth]) for depth in range(1, len(match.parts) + 1))
        if all(_is_offered(step, _kind(step.parent), out) for step in steps):
            yield from _walk(root / match, out, seen)


def _walk(path: Path, out: Path | None, seen: set[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_dir():
        say(f"Skipped {path}: it is a broken link, a pipe or a device.")
    elif path.resolve() not in seen:  # Links can lead in a circle.
        seen.add(path.resolve())
        kind = _kind(path)
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith(".") and _is_offered(entry, kind, out):
                yield from _walk(entry, out, seen)


def _kind(folder: Path) -> str | None:
    """Which of our outputs `folder` is, if any. A cleaned one of a newer format is refused."""
    kind = kind_of(folder, RUN_RECORD) or kind_of(folder)
    if kind == "corpus":
        read_manifest(folder, kind)
    return kind


def _is_offered(entry: Path, folder_kind: str | None, out: Path | None) -> bool:
    """Of our own folders, only a cleaned one has text to offer."""
    if folder_kind is not None:
        return folder_kind == "corpus" and entry.suffix == ".jsonl"
    return entry.resolve() != out
