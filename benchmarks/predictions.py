"""The simulator's predictions beside measured times. As a program, it launches each pair once."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import opsmith as om
from benchmarks.page import Row, duration, marked
from examples.add_one import add_one
from examples.mandelbrot import mandelbrot
from opsmith import library

_ROUNDS = 3  # before the machine is calibrated, and again after
KIB, MIB = 1 << 10, 1 << 20


@om.op
def smooth(x: om.Tensor):
    out, level = om.empty_like(x), om.float32(0)
    for i in range(x.size):
        level = level * 0.9 + x[i]
        out[i] = level
    return out


@om.op
def continued_fraction(x: om.Tensor):
    value = om.float32(1)
    for i in range(x.size):
        value = 1 / (value + x[i])
    return om.full((), value, x.dtype)


@om.op
def follow(links: om.Tensor, steps: int):
    node, total = om.int32(0), 0
    for _ in range(steps):
        node = links[node, 0]
        total += links[node, 1]
    return om.full((), total, om.int64)


@om.op
def collatz(x: om.Tensor):
    steps = 0
    for i in range(x.size):
        n = om.int64(x[i])
        while n & 1 == 0:
            n, steps = n >> 1, steps + 1
    return om.full((), steps, om.int64)


@om.op
def polynomial(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        value = x[i]
        for k in om.unroll(24):
            value = value * x[i] + 1 / (k + 1)
        out[i] = value
    return out


@om.op
def waves(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        out[i] = om.sin(x[i]) * om.log1p(x[i])
    return out


@om.op
def stencil(x: om.Tensor):
    out = om.empty((x.shape[0] - 2, x.shape[1] - 2), x.dtype)
    for r, c in om.foreach(out.shape):
        out[r, c] = x[r, c + 1] + x[r + 1, c] + x[r + 1, c + 2] + x[r + 2, c + 1]
    return out


@om.op
def dot(x: om.Tensor, y: om.Tensor):
    return om.full((), om.sum(x[i] * y[i] for i in om.foreach(x.size)), x.dtype)


@om.op
def look_up(table: om.Tensor, keys: om.Tensor):
    out = om.empty(keys.size, table.dtype)
    for i in om.foreach(keys.size):
        out[i] = table[keys[i]]
    return out


def _aligned(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return om.tensor(array).numpy()


def pairs() -> Iterator[tuple[str, str, om.Operator, Callable[[], tuple[Any, ...]]]]:
    """Each has a title, what bounds it, the operator and a maker of its arguments."""
    random = np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return _aligned(random.random(shape, np.float32))

    def numbers(limit: int, count: int) -> Any:
        return _aligned(random.integers(1, limit, count, np.int32))

    def ring(size: int) -> Any:
        links, order = np.ones((size // 64, 16), np.int32), random.permutation(size // 64)
        links[order, 0] = np.roll(order, -1)
        return _aligned(links), 2 * len(links) if size < MIB * 64 else len(links)

    def size(count: int) -> str:
        return f"{count // MIB} MiB" if count >= MIB else f"{count // KIB} KiB"

    yield "running average, 256 KiB", "latency", smooth, lambda: (floats(64 * KIB),)
    yield "running average, 64 MiB", "latency", smooth, lambda: (floats(16 * MIB),)
    yield "continued fraction", "latency", continued_fraction, lambda: (floats(64 * KIB),)
    yield "loops of random length", "latency", collatz, lambda: (numbers(1 << 30, 256 * KIB),)
    yield "mandelbrot", "latency", mandelbrot, lambda: (600, 800, -2.0, -1.2, 0.00375, 0.004, 200)
    for n in (256 * KIB, 2 * MIB, 128 * MIB):
        yield f"linked list, {size(n)}", "latency", follow, partial(ring, n)
    for operator in (polynomial, waves, library.gelu):
        yield f"{operator.name}, 2 MiB", "throughput", operator, lambda: (floats(512 * KIB),)
    for n in (256, 768):
        yield (
            f"matmul, {n} cubed",
            "throughput",
            library.matmul,
            lambda n=n: (floats(n, n), floats(n, n)),
        )
    for n, bound in (4 * MIB, "cache"), (128 * MIB, "main memory"):
        rows = n // 4 // 1024
        for operator in (add_one, stencil, library.softmax):
            yield f"{operator.name}, {size(n)}", bound, operator, lambda r=rows: (floats(r, 1024),)
        yield f"dot, {size(n)}", bound, dot, lambda n=n: (floats(n // 8), floats(n // 8))
        yield (
            f"rms_norm, {size(n)}",
            bound,
            library.rms_norm,
            lambda r=rows: (floats(r, 1024), floats(1024)),
        )
        yield (
            f"look_up, table of {size(n)}",
            bound,
            look_up,
            lambda n=n: (floats(n // 4), numbers(n // 4, n // 32)),
        )
    yield "dot, 1 MiB", "cache", dot, lambda: (floats(128 * KIB), floats(128 * KIB))


def predicted(module: str, *flags: str, cores: int = 0) -> list[dict[str, Any]]:
    """Simulates what the module launches with `launch_each`."""
    threads = {"OPSMITH_NUM_THREADS": str(cores)} if cores else {}
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "-m",
            "opsmith",
            "simulate",
            f"--output={folder}",
            "--launch-count=100",
            "--mstx=on",
            *flags,
        ]
        subprocess.run(
            [sys.executable, *command, sys.executable, "-m", module],
            check=True,
            capture_output=True,
            env=os.environ | threads | {"OPSMITH_CACHE_DIR": folder},
        )
        launches = [json.loads(path.read_text()) for path in Path(folder).rglob("profile.json")]
    return sorted(launches, key=lambda launch: launch["operator"]["sequence"])


def measured() -> Iterator[float]:
    """Each one's best call in a tenth of a second, as the prediction is of a quiet machine."""
    for _, _, operator, make in pairs():
        args, times = make(), []
        out, end = operator(*args), time.perf_counter() + 0.1
        while not times or time.perf_counter() < end:
            started = time.perf_counter()
            operator(*args, out=out)
            times.append(time.perf_counter() - started)
        yield min(times)


def against_measurement() -> Iterator[Row]:
    errors, rounds = [], [list(measured()) for _ in range(_ROUNDS)]
    launches = predicted(__name__)
    rounds += [list(measured()) for _ in range(_ROUNDS)]
    for (title, bound, *_), launch, *times in zip(pairs(), launches, *rounds, strict=True):
        taken = statistics.median(times)
        expected = launch["figures"]["predicted_duration"]["value"] / 1e6
        errors.append(abs(error := expected / taken - 1))
        yield title, bound, duration(expected), duration(taken), f"{error:+.0%}"
    for name, error, target in (
        ("median", statistics.median(errors), 0.15),
        ("worst", max(errors), 0.35),
    ):
        yield (
            f"**{name}**",
            "",
            "",
            f"target {target:.0%}",
            marked(f"{error:.0%}", is_missed=error > target),
        )


def launch_each(calls: Iterable[Callable[[], Any]]) -> None:
    for call in calls:
        wanted = om.mstx.range_start("pair")
        call()
        om.mstx.range_end(wanted)


if __name__ == "__main__":
    launch_each(partial(operator, *make()) for _, _, operator, make in pairs())
