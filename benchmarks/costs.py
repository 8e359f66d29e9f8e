"""Compile time, memory, and how time grows with size."""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.comparison import Call, Comparison, timed
from benchmarks.page import Row, duration, marked, time_cell
from benchmarks.workloads import WORKLOADS
from examples.add_one import add_one
from opsmith import library
from opsmith.runtime.timing import Sample


def first_calls(name: str, *tools: str) -> list[float]:
    """Each in a new process. They share a cache, which starts empty."""
    with tempfile.TemporaryDirectory() as cache:
        commands = ([sys.executable, "-m", "benchmarks.first_call", tool, name] for tool in tools)
        settings = os.environ | {"OPSMITH_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=settings)) for command in commands]


def compile_times() -> Iterator[Comparison]:
    for name, workload in WORKLOADS.items():
        rounds = [first_calls(name, "opsmith", "numba", "opsmith", "numba") for _ in range(3)]
        ours, theirs, *cached = map(statistics.median, zip(*rounds, strict=True))
        notes = tuple(map(duration, cached))
        yield Comparison(workload.title, Sample(ours), Sample(theirs), 0.33, notes)


def library_compile_times() -> Iterator[Row]:
    seconds = {name: first_calls(name, "library")[0] for name in library.__all__}
    for name, target in ("matmul", 1), ("conv2d", 1), ("attention", 3):
        yield name, f"{seconds.pop(name):.2f} s", f"{target} s"
    slowest = max(seconds, key=seconds.__getitem__)
    yield f"the slowest of the rest, {slowest}", f"{seconds[slowest]:.2f} s", "1 s"
    yield "the median of the rest", f"{statistics.median(seconds.values()):.2f} s", "1 s"


def product_compile_times() -> Iterator[Row]:
    for name in "matmul linear_sum conv2d_nchw conv2d_nhwc cdist int8_linear syrk".split():
        seconds = statistics.median(first_calls(name, "product")[0] for _ in range(3))
        yield name, f"{seconds:.2f} s", marked("1 s", is_missed=seconds > 1)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def memory() -> Iterator[Row]:
    inputs = [np.ones(size, np.float32) for size in range(1, 2001)]  # more than are kept planned
    growth = []
    for calls in (10_000, 1_000_000):
        before = resident_bytes()
        for k in range(calls):
            add_one(inputs[k % len(inputs)])
        growth.append(resident_bytes() - before)
    yield "a million calls over 2,000 shapes, after 10,000 to warm up", f"{growth[1] // 1024} KiB"
    for name in ("softmax", "argmin_axis0"):
        (x,) = WORKLOADS[name].inputs(scale=3)
        WORKLOADS[name].ours(x[:2])
        title = f"{WORKLOADS[name].title} of {x.nbytes >> 20} MiB"
        yield _peak(title, partial(WORKLOADS[name].ours, x))
    x, weight = np.ones((32, 64, 112, 112), np.float32), np.ones((64, 64, 3, 3), np.float32)
    library.conv2d(x[:2, :, :3].copy(), weight, padding=1)
    yield _peak(f"conv2d of {x.nbytes >> 20} MiB", partial(library.conv2d, x, weight, padding=1))


def _peak(title: str, call: Call) -> Row:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, result = resident_bytes(), call()
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    added = max(peak - before - result.nbytes, 0)
    return f"{title}: the peak, beyond its result", f"{added // 1024} KiB"


def scaling() -> Iterator[Row]:
    for workload in WORKLOADS.values():
        if workload.shape is not None:
            (large,) = workload.inputs(scale=10)
            inputs = large[: workload.shape[0]], large
            one, ten = timed(*(partial(workload.ours, x, out=workload.ours(x)) for x in inputs))
            yield workload.title, time_cell(one), time_cell(ten), f"{ten.seconds / one.seconds:.1f}"
