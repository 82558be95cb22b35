"""Run the product or the peer in a process of its own, on the same job."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xxhash

from gpt2zh.data.shards import PackedData

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Job:
    """What both sides are asked to do. The defaults are the bench shape."""

    data: str
    steps: int
    n_layer: int = 4
    n_head: int = 4
    n_embd: int = 256
    block_size: int = 256
    batch: int = 16
    micro_batch: int = 16
    compile: bool = True
    eval_tokens: int = 1 << 18


def run_peer(job: Job, lr: float = 1e-3) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.peer", json.dumps({**asdict(job), "lr": lr})]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def peer_loss(job: Job, lr: float, work: Path) -> float:
    """The peer's final validation loss. It takes long and is no timing, so it is kept in `work`."""
    key = {**asdict(job), "data": PackedData(Path(job.data)).fingerprint, "lr": lr}
    kept = work / f"peer-{xxhash.xxh3_64_hexdigest(json.dumps(key).encode())}.json"
    if not kept.exists():
        kept.write_text(json.dumps({**key, "val_loss": run_peer(job, lr)["val_loss"]}))
    return json.loads(kept.read_text())["val_loss"]
