"""`make gpu-check`: the GPU tests, then both benchmarks at the size of gpt2-small.

It needs no network and no data from outside the repository. Without a GPU it runs the same things shrunken.
The text is the bundled sample, seen many times over with a small vocabulary: the time to quality only shows
that the benchmark runs.
"""

import os
import subprocess
import sys
import tempfile
import time

import torch

from benchmarks.runs import ROOT


def main() -> None:
    on_gpu, started = torch.cuda.is_available(), time.monotonic()
    print(torch.cuda.get_device_name() if on_gpu else "No GPU: running shrunken on the CPU.", flush=True)
    shape, steps, peer_steps = ("gpt2-small", "20", "200") if on_gpu else ("smoke", "5", "40")
    failed = []
    with tempfile.TemporaryDirectory() as work:
        common = ["--work", work, "--shape", shape, "--rounds", "1", "--timed-steps", steps]
        for part in (
            ["pytest", "-q", "-m", "gpu", "tests/train/test_gpu.py", "tests/inference"],
            ["benchmarks.throughput", *common],
            [
                "benchmarks.time_to_quality",
                *common,
                "--peer-steps",
                peer_steps,
                "--rates",
                "6e-4",
                "--growth",
                "2",
            ],
        ):
            environment = os.environ | {"HF_HUB_OFFLINE": "1"}
            if subprocess.run([sys.executable, "-m", *part], cwd=ROOT, env=environment).returncode:
                failed.append(part[0])
    print(f"gpu-check took {time.monotonic() - started:.0f} s")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
