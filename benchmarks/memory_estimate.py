"""`gpt2zh plan`'s memory and checkpoint size, beside those of real runs.

python -m benchmarks.memory_estimate CORPUS [--all]

Each run is two steps of train_ddp.py, with validation and a checkpoint. The peak is that of the first rank's live
tensors: from CUDA's counters on a GPU, and from the CPU allocator's records in torch's profiler elsewhere.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from benchmarks.forked import ForkedJob
from benchmarks.runs import ROOT, packed_corpus
from gpt2zh.data.mixture import Mixture
from gpt2zh.terminal import say, table
from gpt2zh.train import job, memory
from gpt2zh.train.config import make_config, read_config
from gpt2zh.train.hardware import this_device
from gpt2zh.train.loop import Trainer

TOLERANCE = 0.2
_SHORT = "train.steps=2 train.compile=false eval.max_tokens=2048 eval.sample_tokens=0 wandb.mode=disabled"
# A name, the ranks, the preset and its changes, and the micro-batch. Each rank takes two of those in a step.
Case = tuple[str, int, str, str, int]
SHAPES: list[Case] = [
    ("fast-tiny", 1, "fast-tiny", "", 16),
    ("gpt2-mini", 1, "gpt2-mini", "", 2),
    ("fast-small", 1, "fast-small", "", 1),
]
SETTINGS: list[Case] = [
    ("fast-tiny, fp32", 1, "fast-tiny", "train.precision=fp32", 4),
    ("fast-tiny, compiled", 1, "fast-tiny", "train.compile=true", 16),
    ("fast-tiny, activation checkpointing", 1, "fast-tiny", "train.activation_checkpointing=true", 8),
    *[(f"gpt2-mini, 2 ranks, ZeRO-{stage}", 2, "gpt2-mini", f"train.zero_stage={stage}", 1) for stage in range(4)],
    ("gpt2-mini, offload", 1, "gpt2-mini", "train.offload_optimizer=true", 1),
]


def _gloo_is_running() -> bool:
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            if re.match(r"\d+ \(.*gloo.*\) R", (thread / "stat").read_text()):
                return True
    return False


@contextmanager
def peak_of_tensors(report: Callable[[int], Any]) -> Iterator[None]:
    if torch.cuda.is_available():
        yield
        report(torch.cuda.max_memory_allocated())
        return
    wait = dist.Work.wait

    def wait_longer(*arguments: Any) -> bool:
        # The profiler misses what gloo's threads free, so they get time to let go of a tensor before this one does.
        done = wait(*arguments)
        while _gloo_is_running():
            time.sleep(0.001)
        return done

    profile = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
    with mock.patch.object(dist.Work, "wait", wait_longer), profile:
        yield
    assert profile.kineto_results is not None
    records: list[Any] = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    report(max(accumulate(event.nbytes() for event in sorted(records, key=lambda event: event.start_ns()))))


def watch_training(file: str) -> None:
    """Have the first rank write its peak to `file`: from building the model to the last checkpoint."""
    watching = ExitStack()

    class Watched(Trainer):
        def __init__(self, *arguments: Any) -> None:
            watching.enter_context(peak_of_tensors(lambda peak: Path(file).write_text(json.dumps(peak))))
            super().__init__(*arguments)

        def _finish(self) -> None:
            # The single file is put together on the host, from shards that are mapped and not loaded.
            watching.close()
            super()._finish()

    if os.environ.get("RANK", "0") == "0":
        job.Trainer = Watched  # type: ignore[assignment, misc]


def compare(arguments: Sequence[str], ranks: int, *, on_gpu: bool = False) -> dict[str, tuple[float, float]]:
    """Train, and return the estimated and the measured bytes of the peak and of the checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        peak, out = Path(folder, "peak.json"), Path(folder, "run")
        arguments = [*arguments, f"out_dir={out}"]
        if on_gpu:
            launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            rank = [f"--nproc-per-node={ranks}", "-m", "benchmarks.memory_estimate", "--as-rank", str(peak), *arguments]
            subprocess.run([sys.executable, *launcher, *rank], cwd=ROOT, check=True)
        elif any((started := ForkedJob(arguments, ranks, partial(watch_training, str(peak)))).wait()):
            raise RuntimeError(started.output)
        config = make_config(read_config(str(out / "config.yaml")))
        vocab_size = Mixture(str(config.data.path)).tokenizer.vocab_size
        saved = sum(file.stat().st_size for file in max(out.glob("checkpoints/step-*")).rglob("*") if file.is_file())
        return {
            "peak": (memory.estimate(config, vocab_size, ranks, this_device()).total, json.loads(peak.read_text())),
            "checkpoint": (memory.checkpoint_bytes(config, vocab_size), saved),
        }


def main() -> None:
    if sys.argv[1:2] == ["--as-rank"]:
        from gpt2zh.cli import main as command_line

        watch_training(sys.argv[2])
        del sys.argv[1:3]
        command_line("train")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="*", help="text to train on (default: the bundled sample)")
    parser.add_argument("--work", type=Path, default=Path("runs/bench"), help="keeps the shards")
    parser.add_argument("--tokenizer", help="instead of the bench's own")
    parser.add_argument("--all", action="store_true", help="also other stages, precisions and settings")
    options = parser.parse_args()
    data, gpus = packed_corpus(options), torch.cuda.device_count()
    rows, missed = [["MB", "peak: estimate", "measured", "error", "checkpoint: estimate", "measured", "error"]], []
    for name, ranks, preset, changes, micro in SHAPES + SETTINGS * options.all:
        if 0 < gpus < ranks:
            say(f"{name}: skipped, since it needs {ranks} GPUs")
            continue
        say(name)
        # A CPU is slow in the presets' fp16. On a GPU the runs are of a size that people train with.
        micro *= 8 if gpus else 1
        sizes = f"train.micro_batch_size={micro} train.global_batch_size={2 * ranks * micro} train.precision=auto"
        arguments = ["--config", preset, f"data.path={data}", *f"{_SHORT} {sizes} {changes}".split()]
        rows.append([name])
        for estimated, measured in compare(arguments, ranks, on_gpu=gpus > 0).values():
            rows[-1] += [f"{estimated / 1e6:,.1f}", f"{measured / 1e6:,.1f}", f"{estimated / measured - 1:+.1%}"]
            missed += [name] * (abs(estimated / measured - 1) > TOLERANCE)
    print(f"On the {this_device().name}, where train.precision=auto is {this_device().precision}:\n{table(rows)}")
    if missed:
        sys.exit(f"off by more than {TOLERANCE:.0%}: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
