"""What the profiler and the simulator cost, and how true a reported duration is."""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import opsmith as om
from benchmarks.comparison import Comparison
from benchmarks.page import Row, marked
from opsmith import library
from opsmith.runtime.timing import Sample

# A child's peak starts from its parent's size, so a small process stands between.
_PEAK = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_PROGRAM = "import numpy, opsmith.library as l; l.softmax(numpy.ones(({}, 4096), 'f'))"
_MIB = 1 << 20


def durations() -> Iterator[Comparison]:
    random = partial(np.random.default_rng(0).random, dtype=np.float32)
    for operator, shapes in [
        (library.gelu, [(256, 512)]),
        (library.softmax, [(4096, 4096)]),
        (library.matmul, [(512, 512)] * 2),
    ]:
        args = list(map(random, shapes))
        call, turns = partial(operator, *args, out=operator(*args)), []
        for _ in range(7):
            with tempfile.TemporaryDirectory() as folder, om.profile(output=folder) as profile:
                call()
            reported = profile.launches[0]["figures"]["duration"]["value"] / 1e6
            turns.append((reported, om.testing.benchmark(call).median))
        title = f"{operator.name}, {' x '.join(map(str, shapes[0]))}"
        times = (Sample(statistics.median(side)) for side in zip(*turns, strict=True))
        yield Comparison(title, *times, 1.05)


def _run(rows: int, *tool: str) -> tuple[float, float, float]:
    """Its seconds, the MiB of its largest process, and those of its trace."""
    with tempfile.TemporaryDirectory() as folder:
        prefix = [sys.executable, "-m", "opsmith", *tool] if tool else []
        command, started = [*prefix, sys.executable, "-c", _PROGRAM.format(rows)], time.monotonic()
        printed = subprocess.check_output(
            [sys.executable, "-c", _PEAK, *command], cwd=folder, stderr=subprocess.DEVNULL
        )
        traces = sum(path.stat().st_size for path in Path(folder).glob("*/simulator/trace.json"))
        return time.monotonic() - started, int(printed.split()[-1]) / 1024, traces / _MIB


def _added(rows: int, *tool: str) -> list[float]:
    runs = [np.subtract(_run(rows, *tool), _run(rows)) for _ in range(3)]
    return list(np.median(runs, axis=0))


def _opening() -> float:
    x = np.ones((64, 64), np.float32)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        with om.profile(output=folder, launch_count=1000) as profile:
            for _ in range(500):
                library.softmax(library.gelu(x))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.monotonic()
        page.goto((profile.path / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return time.monotonic() - started


def costs() -> Iterator[Row]:
    def row(title: str, figure: float, target: float, unit: str) -> Row:
        return (
            title,
            f"{figure:.3g} {unit}",
            marked(f"{target} {unit}", is_missed=figure > target),
        )

    seconds, memory, _ = _added(4096, "profile")
    yield row("profile, 64 MiB: time", seconds, 5, "s")
    yield row("profile, 64 MiB: memory", memory, 128 + 200, "MiB")
    yield row("opening the report of 1,000 launches", _opening(), 2, "s")
    for cpu in ("host", "zen4"):
        for size in (64, 640):
            seconds, memory, trace = _added(size * 64, "simulate", f"--soc-version={cpu}")
            yield row(f"simulate {cpu}, {size} MiB: time", seconds, 10, "s")
            yield row(f"simulate {cpu}, {size} MiB: memory", memory, 1024, "MiB")
            yield row(f"simulate {cpu}, {size} MiB: trace", trace, 20, "MiB")
