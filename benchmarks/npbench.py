"""NPBench's NumPy kernels under `om.jit`, checked against NumPy and timed in turns with it.

Usage: python -m benchmarks.npbench FOLDER [--preset S] [NAME ...]
"""

from __future__ import annotations

import argparse
import copy
import json
import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import opsmith as om


def load(folder: Path, info: dict[str, Any], preset: str) -> tuple[Callable[..., Any], list[Any]]:
    """The kernel and its arguments."""
    stem = folder / "npbench" / "benchmarks" / info["relative_path"] / info["module_name"]
    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        make = runpy.run_path(f"{stem}.py")[init["func_name"]]
        made, names = make(*(values[name] for name in init["input_args"])), init["output_args"]
        values.update(zip(names, made if names[1:] else [made], strict=True))
    namespace: dict[str, Any] = {"__name__": info["module_name"]}
    source = Path(f"{stem}_numpy.py")
    exec(compile(source.read_text(), source, "exec"), namespace)
    return namespace[info["func_name"]], [values[name] for name in info["input_args"]]


def run(function: Callable[..., Any], arguments: list[Any]) -> tuple[float, list[Any]]:
    """Its time on fresh arguments, and its results followed by those."""
    own = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*own)
    elapsed = time.perf_counter() - start
    return elapsed, [*(result if isinstance(result, tuple) else [result]), *own]


def agrees(expected: Any, got: Any, info: dict[str, Any]) -> bool:
    """By the suite's tolerances, and in class, dtype and shape."""
    if expected is None or type(expected) is not type(got):
        return expected is got
    want, have = np.asarray(expected), np.asarray(got)
    if (want.dtype, want.shape) != (have.dtype, have.shape):
        return False
    if np.allclose(want, have, rtol=info.get("rtol", 1e-5), atol=info.get("atol", 1e-8)):
        return True
    return bool(np.linalg.norm(want - have) / np.linalg.norm(want) < info.get("norm_error", 1e-5))


def best_time(function: Callable[..., Any], arguments: list[Any]) -> float:
    time.sleep(0.15)  # The other side's threads spin for a while.
    times = [run(function, arguments)[0]]
    while sum(times) < 0.1 and len(times) < 5:
        times.append(run(function, arguments)[0])
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios, firsts = [], []
    print("| Kernel | NumPy, ms | Ours, ms | Ratio | First call, s |\n|---|--:|--:|--:|--:|")
    for file in sorted((options.folder / "bench_info").glob("*.json")):
        if options.names and file.stem not in options.names:
            continue
        info = json.loads(file.read_text())["benchmark"]
        function, arguments = load(options.folder, info, options.preset)
        compiled = om.jit(function)
        try:
            first, got = run(compiled, arguments)
        except om.CompileError as error:
            print(f"| {file.stem} | refused: {str(error).splitlines()[0].partition(': ')[2]} |")
            continue
        theirs, expected = run(function, arguments)
        if not all(agrees(*pair, info) for pair in zip(expected, got, strict=True)):
            print(f"| {file.stem} | WRONG |")
            continue
        ours = run(compiled, arguments)[0]
        for _ in range(options.rounds):
            theirs = min(theirs, best_time(function, arguments))
            ours = min(ours, best_time(compiled, arguments))
        ratios.append(ours / theirs)
        firsts.append(first)
        figures = f"{theirs * 1e3:.2f} | {ours * 1e3:.2f} | {ratios[-1]:.3f} | {first:.2f}"
        print(f"| {file.stem} | {figures} |", flush=True)
    mean, median = statistics.geometric_mean(ratios), statistics.median(firsts)
    print(f"\n{len(ratios)} agree. Geometric mean {mean:.3f}; median first call {median:.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # so that every first call compiles
        os.environ["OPSMITH_CACHE_DIR"] = cache
        main()
