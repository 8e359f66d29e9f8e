"""This machine's peak arithmetic and bandwidth, on all threads, by kernels that do nothing else."""

from __future__ import annotations

from functools import cache

import numpy as np

import opsmith as om
from benchmarks.comparison import aligned

CACHED_BYTES, MEMORY_BYTES = 1 << 20, 128 << 20
# Twelve sums fit in 16 registers. A CPU with four pipes needs more of them to be kept busy.
_CHAINS = 12, 24
_STEPS, _TASKS = 20_000, 512


@om.op
def multiply_adds(factor: om.float32, chains: om.Const[int]):
    out, lanes = om.empty(_TASKS, om.float32), om.simd.width(om.float32)
    for task in om.foreach(_TASKS):
        # Work that is the same in every task would be done only once.
        sums = [om.float32(om.simd.iota(lanes) + task + k) for k in om.unroll(chains)]
        for _ in range(_STEPS):
            sums = [total * factor + factor for total in sums]
        out[task] = om.simd.sum(sum(sums))
    return out


@om.op
def read(x: om.Tensor):
    return om.full((), om.max(x[i] for i in om.foreach(x.size)), x.dtype)


@om.op
def copy(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        out[i] = x[i]
    return out


def _best_seconds(operator: om.Operator, *args: object) -> float:
    return min(om.testing.benchmark(operator, *args, seconds=0.1).median for _ in range(5))


@cache
def peak_flops() -> float:
    flops_in_a_chain = 2 * _STEPS * _TASKS * _lanes().size
    return max(n * flops_in_a_chain / _best_seconds(multiply_adds, 0.5, n) for n in _CHAINS)


@om.op
def _lanes():
    return om.empty(om.simd.width(om.float32), om.bool)


@cache
def bandwidth(footprint: int) -> float:
    """Bytes a second: the better of reading, and of reading and writing."""
    x = aligned(np.ones(footprint // 4, np.int32))
    return footprint / min(_best_seconds(read, x), _best_seconds(copy, x[: x.size // 2]))


def share_of_peak(flops: float, seconds: float) -> float:
    return flops / seconds / peak_flops()


def share_of_bandwidth(moved: int, seconds: float) -> str:
    is_cached = moved <= 8 * CACHED_BYTES
    share = moved / seconds / bandwidth(CACHED_BYTES if is_cached else MEMORY_BYTES)
    return f"{share:.0%} of {'cache' if is_cached else 'memory'}"
