"""What this process runs on."""

import ctypes
import importlib.util
import os
import platform
import resource
import shutil
import sys
import sysconfig
import time
from pathlib import Path

import torch

from gpt2zh.train.config import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Dense 16-bit TFLOP/s from the makers' data sheets. The first name found in the device's name counts.
_PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "H800 PCIe": 756,
    "H800": 989,
    "H20": 148,
    "A100": 312,
    "A800": 312,
    "A10": 125,
    "L40S": 362,
    "L4": 121,
    "V100": 125,
    "T4": 65,
    "RTX 4090": 165,
    "RTX 3090": 71,
}


def tune_for_training() -> None:
    torch.backends.cuda.matmul.allow_tf32 = True
    if not torch.cuda.is_available() and platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the system, so every step would fault its tensors in anew.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def peak_memory_bytes() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    if (status := Path("/proc/self/status")).exists():
        # Linux's getrusage would count the peak of the process that started this one.
        return 1024 * int(status.read_bytes().partition(b"VmHWM:")[2].partition(b"kB")[0] or 0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def best_precision() -> Precision:
    if torch.cuda.is_available():
        # Older GPUs only emulate bf16.
        return "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported() else "fp32"


def missing_for_compile() -> str | None:
    """What torch.compile needs here and does not have."""
    on_gpu = torch.cuda.is_available()
    compiler = os.environ.get("CC", "gcc") if on_gpu else os.environ.get("CXX", "g++")
    if not shutil.which(compiler):
        return compiler
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers (python3-dev)"
    if on_gpu and not importlib.util.find_spec("triton"):
        return "triton"
    if on_gpu and torch.cuda.get_device_capability() < (7, 5):
        return "a newer GPU"
    return None


def listed_peak_flops(device_name: str) -> float | None:
    words = f" {device_name.replace('-', ' ')} "
    return next((tflops * 1e12 for name, tflops in _PEAK_TFLOPS.items() if f" {name} " in words), None)


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    if device.type == "cuda" and dtype != torch.float32:
        return listed_peak_flops(torch.cuda.get_device_name(device)) or _measured_flops(device, dtype)
    return _measured_flops(device, dtype)


def _measured_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The best rate of square matrix products, grown until one takes long enough to time."""
    best = 0.0
    for size in (128, 256, 512, 1024, 2048, 4096, 8192):
        matrix = torch.linspace(-1, 1, size * size, device=device).to(dtype).view(size, size)
        seconds = min(_time_product(matrix) for _ in range(3))
        best = max(best, 2 * size**3 / seconds)
        if seconds > 0.002:
            break
    return best


def _time_product(matrix: torch.Tensor) -> float:
    started = time.perf_counter()
    # Reading a value waits for the device.
    (matrix @ matrix.T)[0, 0].item()
    return time.perf_counter() - started
