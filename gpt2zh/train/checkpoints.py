"""Write checkpoints so that each is complete or invisible, and prune old ones."""

import io
import json
import shutil
import socket
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import torch
import torch.distributed as dist

from gpt2zh.data.mixture import Mixture
from gpt2zh.disk import checksum, sync, write_text
from gpt2zh.errors import UserError
from gpt2zh.interop.zero_checkpoint import MANIFEST, checkpoint_name, list_checkpoints, seal
from gpt2zh.tokenizer.store import SUBFOLDER, save_tokenizer
from gpt2zh.train.config import Config
from gpt2zh.train.engine import Engine
from gpt2zh.train.folder import LATEST, RunFolder
from gpt2zh.train.ranks import Ranks
from gpt2zh.train.state import RunState


class CheckpointWriter:
    def __init__(self, folder: RunFolder, data: Mixture, config: Config, ranks: Ranks) -> None:
        self._root, self._data, self._config, self._ranks = folder.checkpoints, data, config, ranks
        # A rank that reads the first one's claim in its own out_dir is on the same disk.
        self._shares_folder = ranks.from_main(folder.claim()) == folder.claim()
        self._saved_on, self._first_host = folder.saved_on, ranks.from_main(socket.gethostname())

    def save(self, engine: Engine, state: RunState, *, suspect: bool) -> None:
        """A `suspect` checkpoint can be resumed from, but is never rolled back to and displaces no other."""
        ranks, name = self._ranks, checkpoint_name(state.step)
        scratch = self._root / f".{name}.partial"
        state.engine = engine.state()
        files = engine.checkpoint_files(state.step)
        with ranks.together():
            if ranks.is_main:
                for leftover in self._root.glob(".step-*"):
                    shutil.rmtree(leftover)
                scratch.mkdir(parents=True)
        try:
            checksums = self._write_shards(files, scratch)
            with ranks.together():
                if ranks.is_main:
                    self._publish(scratch, checksums, engine, state, suspect)
        except (UserError, SystemExit):
            if ranks.is_main:
                shutil.rmtree(scratch, ignore_errors=True)
            raise
        with ranks.together():
            if not self._shares_folder and not self._saved_on.exists():
                # Without a trace here, losing the first host would silently start the run again.
                self._saved_on.parent.mkdir(parents=True, exist_ok=True)
                self._saved_on.write_text(self._first_host, encoding="utf-8")

    def _write_shards(self, files: dict[str, Any], scratch: Path) -> dict[str, str]:
        """Ranks that share the first one's folder write there. The others send it their files."""
        ranks = self._ranks
        checksums, to_send = {}, {}
        with ranks.together():
            for name, content in files.items():
                if self._shares_folder:
                    checksums[name] = self._write(scratch / name, content)
                else:
                    to_send[name] = io.BytesIO()
                    torch.save(content, to_send[name])
        sizes = ranks.gather({name: buffer.tell() for name, buffer in to_send.items()})
        for sender, name, size in [(rank, *file) for rank, sent in enumerate(sizes) for file in sent.items()]:
            if ranks.rank == sender:
                dist.send(torch.frombuffer(to_send[name].getbuffer(), dtype=torch.uint8), 0, group=ranks.hosts)
            elif ranks.is_main:
                received = bytearray(size)
                dist.recv(torch.frombuffer(received, dtype=torch.uint8), sender, group=ranks.hosts)
            with ranks.together():
                if ranks.is_main:
                    checksums[name] = self._write(scratch / name, received)
        return {name: digest for theirs in ranks.gather(checksums) for name, digest in theirs.items()}

    def _write(self, path: Path, content: Any) -> str:
        try:
            with path.open("wb") as file:
                _dump(content, file)
            sync(path)
        except OSError as error:
            raise UserError(
                f"Could not write a checkpoint in {self._root}: {error.strerror}. The earlier ones are whole. "
                "Free some disk space, then run the same command to continue."
            ) from None
        return checksum(path)

    def _publish(
        self, scratch: Path, checksums: dict[str, str], engine: Engine, state: RunState, suspect: bool
    ) -> None:
        save_tokenizer(self._data.tokenizer, scratch / SUBFOLDER)
        checksums |= {f"{SUBFOLDER}/{file.name}": checksum(file) for file in (scratch / SUBFOLDER).iterdir()}
        manifest = {
            "world_size": self._ranks.size,
            "suspect": suspect,
            "data": self._data.fingerprint,
            "tokenizer": self._data.tokenizer.fingerprint,
            "config": self._config.model_dump(),
            "state": asdict(state),
            "files": checksums,
            "shapes": engine.optimizer.shapes,
        }
        write_text(scratch / MANIFEST, seal(manifest))
        scratch.rename(self._root / checkpoint_name(state.step))
        sync(self._root)
        write_text(self._root / LATEST, checkpoint_name(state.step))
        if not suspect:
            self._prune(state)

    def _prune(self, state: RunState) -> None:
        keep = self._config.checkpoint
        saved = list_checkpoints(self._root)
        latest = [step for step, path in saved.items() if not _is_suspect(path)][: keep.keep_last]
        for step, path in saved.items():
            is_best = keep.keep_best and step == state.best_step
            if step not in latest and not is_best and not (keep.keep_every and step % keep.keep_every == 0):
                remove_checkpoint(path)


def _is_suspect(path: Path) -> bool:
    try:
        return json.loads((path / MANIFEST).read_bytes())["suspect"]
    except (OSError, ValueError, KeyError):
        return True


def _dump(content: Any, file: BinaryIO) -> None:
    if isinstance(content, bytearray):
        file.write(content)
        return
    try:
        torch.save(content, file)
    except RuntimeError as error:
        # torch buries a failed write under an error about its own archive.
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise


def remove_checkpoint(path: Path) -> None:
    """Out of sight first, so that a kill cannot leave half of one."""
    shutil.rmtree(path.rename(path.with_name(f".{path.name}.removed")))


def set_aside_after(root: Path, step: int, label: str) -> None:
    """Rename the checkpoints newer than `step`: the run no longer sees them, and the user still can."""
    if not step:
        (root / LATEST).unlink(missing_ok=True)
    for newer_step, path in list_checkpoints(root).items():
        if newer_step > step:
            path.rename(path.with_name(f"{label}-{path.name}-{time.time_ns()}"))
    if step:
        write_text(root / LATEST, checkpoint_name(step))
