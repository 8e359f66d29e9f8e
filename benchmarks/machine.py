"""Describes the machine, and the kernels and threads that each peer uses on it."""

from __future__ import annotations

import datetime
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

import halide
import numba
import threadpoolctl
import torch
from llvmlite import binding

from benchmarks import halide_tuned, numba_tuned, roofline
from benchmarks.page import Row
from opsmith.compiler import driver, host, settings

_PRODUCTS_IN_PYTORCH = """
import torch
x = torch.ones(64, 64)
x @ x, torch.nn.functional.linear(x.to_mkldnn(), x.to_mkldnn())
"""


def date_and_cpu() -> str:
    return (
        f"Measured on {datetime.date.today()}: {host.cpu_name()}, {driver.host_target().simd}, "
        f"{settings.thread_count()} threads"
    )


def description() -> str:
    cached, memory = (
        roofline.bandwidth(n) / 1e9 for n in (roofline.CACHED_BYTES, roofline.MEMORY_BYTES)
    )
    text = (
        f"{date_and_cpu()};\nPython {platform.python_version()}, {' '.join(platform.libc_ver())}.\n"
        f"Its peak is {roofline.peak_flops() / 1e9:.0f} GFLOP/s in float32. Its bandwidth is "
        f"{cached:.0f} GB/s from the cache (1 MiB)\nand {memory:.0f} GB/s from memory (128 MiB)."
    )
    print(text)
    return text


def _numpy_blas() -> Iterator[Row]:
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    # SciPy brings a BLAS of its own, which is not timed.
    for pool in [pool for pool in pools if "numpy" in pool["filepath"]] or pools:
        name = "OpenBLAS" if pool["internal_api"] == "openblas" else pool["internal_api"]
        yield (
            f"NumPy {metadata.version('numpy')}, with {name} {pool['version']}",
            pool.get("architecture") or "not reported",
            str(pool["num_threads"]),
        )


def _pytorch() -> Iterator[Row]:
    """MKL and oneDNN are linked into PyTorch, out of threadpoolctl's sight, so they are asked."""
    threads = str(torch.get_num_threads())
    yield f"PyTorch {torch.__version__}", torch.backends.cpu.get_cpu_capability(), threads
    verbose = os.environ | {"MKL_VERBOSE": "1", "ONEDNN_VERBOSE": "1"}
    command = [sys.executable, "-c", _PRODUCTS_IN_PYTORCH]
    log = subprocess.run(command, env=verbose, capture_output=True, text=True, check=False).stdout
    for name, pattern in ("MKL", r"64 architecture (.*?), Lnx"), ("oneDNN", r"cpu,isa:(.*)"):
        if found := re.search(pattern, log):
            yield f"PyTorch's {name}", found[1], threads


def peers() -> Iterator[Row]:
    yield from _numpy_blas()
    yield from _pytorch()
    yield (
        f"Numba {numba.__version__}",
        f"{binding.get_host_cpu_name()}, {numba_tuned.vector_bits()}-bit vectors, "
        f"{'with' if numba.config.USING_SVML else 'without'} SVML",
        f"{numba.get_num_threads()} ({numba.threading_layer()})",
    )
    features = halide.get_jit_target_from_environment().to_string().split("-")
    widest = [name for name in features if name.startswith(("avx", "sve", "arm"))]
    yield (
        f"Halide {metadata.version('halide')}",
        f"{', '.join(widest or features)}; {halide_tuned.NATIVE_LANES} lanes",
        os.environ["HL_NUM_THREADS"],
    )
    yield (
        f"ONNX Runtime {metadata.version('onnxruntime')}",
        "not reported",
        str(settings.thread_count()),
    )
