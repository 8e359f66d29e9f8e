"""Runs the benchmarks, and writes their tables into docs/performance.md.

With the names of workloads as arguments, it times only those and writes nothing.
"""

from __future__ import annotations

import datetime
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np

from benchmarks import numba_plain
from benchmarks.timing import alternate
from benchmarks.workloads import WORKLOADS, is_right
from examples.add_one import add_one
from opsmith.compiler import driver, settings

PAGE = Path(__file__).parent.parent / "docs/performance.md"
Row = tuple[Any, ...]


def compared(title: str, ours: float, theirs: float, target: float, unit: str = "ms") -> Row:
    scale = {"ms": 1e3, "ns": 1e9}[unit]
    verdict = "met" if ours / theirs <= target else "**missed**"
    shown = (
        f"{seconds * scale:.{3 if seconds * scale < 1000 else 4}g} {unit}"
        for seconds in (ours, theirs)
    )
    return title, *shown, f"{ours / theirs:.3f}", f"{target:.3g}, {verdict}"


def speed(names: Iterable[str]) -> Iterator[Row]:
    for name in names:
        workload = WORKLOADS[name]
        inputs = workload.inputs()
        expected = workload.reference(*inputs)
        out = np.zeros_like(expected)
        ours, theirs = (
            partial(workload.ours, *inputs),
            partial(getattr(numba_plain, name), *inputs, out),
        )
        theirs()
        assert is_right(name, ours(), expected) and is_right(name, out, expected), name
        title = f"{workload.title}, {' x '.join(map(str, workload.shape or expected.shape))}"
        yield compared(title, *alternate(ours, theirs), workload.target)


def first_call(tool: str, name: str, cache: str) -> float:
    command = [sys.executable, "-m", "benchmarks.first_call", tool, name]
    return float(subprocess.check_output(command, env=os.environ | {"OPSMITH_CACHE_DIR": cache}))


def compile_times() -> Iterator[Row]:
    for name, workload in WORKLOADS.items():
        rounds = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as cache:
                rounds.append(
                    [first_call(tool, name, cache) for tool in ("opsmith", "numba", "opsmith")]
                )
        cold, theirs, warm = map(statistics.median, zip(*rounds, strict=True))
        yield *compared(workload.title, cold, theirs, 0.33), f"{warm * 1e3:.0f} ms"


def small_call() -> Iterator[Row]:
    x = np.ones(16, np.float32)
    times = alternate(lambda: add_one(x), lambda: np.add(x, x), calls=20_000)
    yield compared("add_one on 16 elements, allocating", *times, 1.5, "ns")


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
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, result = resident_bytes(), WORKLOADS[name].ours(x)
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        yield (
            f"{WORKLOADS[name].title} of {x.nbytes >> 20} MiB: the peak, beyond its result",
            (f"{max(peak - before - result.nbytes, 0) // 1024} KiB"),
        )


def scaling() -> Iterator[Row]:
    for workload in WORKLOADS.values():
        if workload.shape is not None:
            (large,) = workload.inputs(scale=10)
            small = large[: workload.shape[0]]
            outs = [np.empty_like(workload.ours(x)) for x in (small, large)]
            calls = (
                partial(workload.ours, x, out=o) for x, o in zip((small, large), outs, strict=True)
            )
            one, ten = alternate(*calls, rounds=5)
            yield workload.title, f"{one * 1e3:.3g} ms", f"{ten * 1e3:.3g} ms", f"{ten / one:.1f}"


def table(headings: str, rows: Iterable[Row]) -> str:
    lines = [f"| {headings} |", "|---" * (headings.count("|") + 1) + "|"]
    print(lines[0])
    for row in rows:
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


def machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured on {datetime.date.today()}: {names[0] if names else 'an unnamed CPU'}, "
        f"{driver.host_target().simd}, {settings.thread_count()} threads; Python "
        f"{sys.version.split()[0]}, NumPy {np.__version__}, Numba {numba.__version__}."
    )


def main(names: list[str]) -> None:
    numba.set_num_threads(settings.thread_count())
    tables = {"memory": "" if names else table("Work | Growth", memory())}
    tables["speed"] = table(
        "Workload | Opsmith | Numba | Ratio | Target", speed(names or WORKLOADS)
    )
    if names:
        return
    tables["call"] = table("Call | Opsmith | `np.add` | Ratio | Target", small_call())
    tables["compile"] = table(
        "First call | Opsmith | Numba | Ratio | Target | From the cache", compile_times()
    )
    tables["scaling"] = table("Workload | As above | Ten times the rows | Ratio", scaling())
    text = PAGE.read_text()
    for name, content in (tables | {"machine": machine()}).items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\n\2", text)
    PAGE.write_text(text)


if __name__ == "__main__":
    main(sys.argv[1:])
