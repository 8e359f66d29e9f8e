"""Checks each kernel under `om.jit` against NumPy, and times it in turns with NumPy and the peers.

Usage: python -m benchmarks.npbench FOLDER [--preset S] [--peers PYTHON] [NAME ...]
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import opsmith as om

from .peers import FAMILIES
from .suite import Kernel, best_time, run

_PATIENCE = 300  # seconds, for one peer to compile and run one kernel


def agrees(kernel: Kernel, expected: Any, got: Any) -> bool:
    """Also in class, dtype and shape."""
    if expected is None or type(expected) is not type(got):
        return expected is got
    want, have = np.asarray(expected), np.asarray(got)
    return (want.dtype, want.shape) == (have.dtype, have.shape) and kernel.is_close(want, have)


def peer_times(kernel: Kernel, options: argparse.Namespace, variant: str, only: bool) -> Any:
    """Of one variant, or of all of its family."""
    family = variant.partition("_")[0]
    python = options.peers if family in ("pythran", "dace") else sys.executable
    which = [kernel.folder, kernel.name, options.preset, family, *[variant] * only]
    command = [python, "-m", "benchmarks.npbench.peers", *which]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_PATIENCE, check=True)
    except subprocess.SubprocessError:
        return {}
    return json.loads(done.stdout.splitlines()[-1])


def measure(kernel: Kernel, options: argparse.Namespace) -> tuple[float, float, float] | None:
    """Prints its row. Gives our time over NumPy's and over the fastest, and the first call's."""
    function, arguments = kernel.function(), kernel.arguments(kernel.values(options.preset))
    compiled = om.jit(function)
    try:
        first, got = run(compiled, arguments)
    except om.CompileError as error:
        print(f"| {kernel.name} | refused: {str(error).splitlines()[0].partition(': ')[2]} |")
        return None
    times, ours = {}, math.inf
    times["numpy"], expected = run(function, arguments)
    if not all(agrees(kernel, *pair) for pair in zip(expected, got, strict=True)):
        print(f"| {kernel.name} | WRONG |")
        return None
    for family in FAMILIES if options.peers else ():
        times |= peer_times(kernel, options, family, only=False)
    for _ in range(options.rounds):
        times["numpy"] = min(times["numpy"], best_time(function, arguments))
        ours = min(ours, best_time(compiled, arguments))
        if (best := min(times, key=times.__getitem__)) != "numpy":
            times[best] = min([times[best], *peer_times(kernel, options, best, True).values()])
    ratios = ours / times["numpy"], ours / min(times.values())
    figures = f"{ours * 1e3:.2f} | {ratios[0]:.3f} | {best} | {ratios[1]:.2f} | {first:.2f}"
    print(f"| {kernel.name} | {figures} |", flush=True)
    return *ratios, first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", metavar="PYTHON", help="one that has Pythran and DaCe")
    options = parser.parse_intermixed_args()
    names = sorted(file.stem for file in (options.folder / "bench_info").glob("*.json"))
    print("| Kernel | Ours, ms | Over NumPy | Fastest peer | Over that | First call, s |")
    print("|---|--:|--:|---|--:|--:|")
    rows = [measure(Kernel(options.folder, name), options) for name in options.names or names]
    over_numpy, over_best, firsts = zip(*filter(None, rows), strict=True)
    print(
        f"\n{len(firsts)} agree. Geometric means: {statistics.geometric_mean(over_numpy):.3f} of "
        f"NumPy, {statistics.geometric_mean(over_best):.2f} of the fastest peer. The median "
        f"first call takes {statistics.median(firsts):.2f} s."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # so that every first call compiles
        os.environ["OPSMITH_CACHE_DIR"] = cache
        main()
