"""Obvious loops, against the same operators as an expert would rewrite them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import opsmith as om
from benchmarks.comparison import Call, Comparison, aligned, timed

_generator = np.random.default_rng(0)


@om.op
def distances(points: om.Tensor, centre: om.Tensor, fixed: om.Const[bool]):
    width = om.static(points.shape[1]) if fixed else points.shape[1]
    out = om.empty(len(points), points.dtype)
    for i in om.foreach(len(points)):
        out[i] = om.sum((points[i, d] - centre[d]) ** 2 for d in om.foreach(width))
    return out


@om.op
def scale_channels(pixels: om.Tensor, scale: om.Tensor, fixed: om.Const[bool]):
    width = om.static(pixels.shape[1]) if fixed else pixels.shape[1]
    out = om.empty_like(pixels)
    for i, c in om.foreach((len(pixels), width)):
        out[i, c] = pixels[i, c] * scale[c]
    return out


@om.op
def smooth(x: om.Tensor, stride: int, fixed: om.Const[bool]):
    step = om.static(stride) if fixed else stride
    out = om.empty((x.size - 3) // step + 1, x.dtype)
    for i in om.foreach(out.size):
        out[i] = x[i * step] + 2 * x[i * step + 1] + x[i * step + 2]
    return out


@om.op
def remainders(x: om.Tensor, divisor: int, fixed: om.Const[bool]):
    by = om.static(divisor) if fixed else divisor
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        out[i] = x[i] % by
    return out


@om.op
def guarded_blur(x: om.Tensor):
    rows, columns = x.shape
    out = om.empty_like(x)
    for i, j in om.foreach(x.shape):
        total = 0.0
        for r in range(-1, 2):
            for s in range(-1, 2):
                if 0 <= i + r < rows and 0 <= j + s < columns:
                    total += x[i + r, j + s]
        out[i, j] = total
    return out


@om.op
def padded_blur(x: om.Tensor):
    out = om.empty((x.shape[0] - 2, x.shape[1] - 2), x.dtype)
    for i, j in om.foreach(out.shape):
        total = 0.0
        for r, s in [(r, s) for r in (0, 1, 2) for s in (0, 1, 2)]:
            total += x[i + r, j + s]
        out[i, j] = total
    return out


@om.op
def blend(a: om.Tensor, b: om.Tensor):
    out = om.empty_like(a)
    for i in om.foreach(a.size):
        out[i] = om.uint8((a[i] * 77 + b[i] * 179 + 128) >> 8)
    return out


@numba.njit(parallel=True)
def _blend(a, b):
    out, word = np.empty_like(a), np.uint16
    for i in numba.prange(a.size):
        out[i] = word(word(a[i]) * word(77) + word(b[i]) * word(179) + word(128)) >> word(8)
    return out


@om.op
def interleave(x: om.Tensor):
    out = om.empty((x.shape[1], 3), x.dtype)
    for i in om.foreach(len(out)):
        out[i, 0], out[i, 1], out[i, 2] = x[0, i], x[1, i], x[2, i]
    return out


@numba.njit(parallel=True)
def _interleave(x):
    out = np.empty(3 * x.shape[1], x.dtype)
    for i in numba.prange(x.shape[1]):
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = x[0, i], x[1, i], x[2, i]
    return out.reshape(-1, 3)


@om.op
def warping_cost(a: om.Tensor, b: om.Tensor, plain: om.Const[bool]):
    def least(x, y):
        return (y if y < x else x) if plain else min(x, y)

    cost = om.full((a.size + 1, b.size + 1), np.inf, a.dtype)
    cost[0, 0] = 0
    for i in range(a.size):
        for j in range(b.size):
            best = least(least(cost[i, j], cost[i, j + 1]), cost[i + 1, j])
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + best
    return cost


@om.op
def centred_apart(x: om.Tensor):
    means, out = om.empty(len(x), x.dtype), om.empty_like(x)
    for i in om.foreach(len(x)):
        means[i] = om.sum(x[i, j] for j in om.foreach(x.shape[1])) / x.shape[1]
    for i, j in om.foreach(x.shape):
        out[i, j] = x[i, j] - means[i]
    return out


@om.op
def centred_together(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(len(x)):
        mean = om.sum(x[i, j] for j in om.foreach(x.shape[1])) / x.shape[1]
        for j in om.foreach(x.shape[1]):
            out[i, j] = x[i, j] - mean
    return out


def _row(title: str, ours: Call, expert: Call) -> Comparison:
    np.testing.assert_allclose(ours(), expert(), rtol=1e-5, atol=1e-6, err_msg=title)
    own, theirs = timed(ours, expert)
    return Comparison(title, own, theirs, 1.5)


def _both_ways(title: str, operator: Any, *arguments: Any) -> Comparison:
    return _row(title, partial(operator, *arguments, False), partial(operator, *arguments, True))


def against_rewrites() -> Iterator[Comparison]:
    def floats(*shape: int) -> Any:
        return aligned(_generator.random(shape, np.float32))

    points, three = floats(100_000, 3), floats(3)
    yield _both_ways("a sum over 3 coordinates (`om.static`)", distances, points, three)
    yield _both_ways("a scale for each of 3 channels (`om.static`)", scale_channels, points, three)
    for stride in 1, 2:
        yield _both_ways(
            f"a run-time stride of {stride} (`om.static`)", smooth, floats(200_000), stride
        )
    for dtype in "int32", "int64":
        x = aligned(_generator.integers(-(10**9), 10**9, 100_000, dtype))
        yield _both_ways(f"{dtype} remainders by a scalar (`om.static`)", remainders, x, 1009)
    image = floats(256, 1024)
    padded = aligned(np.pad(image, 1))
    title = "a 3 x 3 blur with guards (padded beforehand)"
    yield _row(title, partial(guarded_blur, image), partial(padded_blur, padded))
    a, b = (aligned(_generator.integers(0, 256, 500_000, np.uint8)) for _ in range(2))
    yield _row("a blend of bytes (Numba in uint16)", partial(blend, a, b), partial(_blend, a, b))
    planes = floats(3, 100_000)
    yield _row(
        "stores of stride 3 (Numba)", partial(interleave, planes), partial(_interleave, planes)
    )
    title = "time warping with `min` (a comparison that ignores NaN)"
    yield _both_ways(title, warping_cost, floats(300), floats(300))
    x = floats(8192, 2048)
    title = "centring rows in two loops (one loop)"
    yield _row(title, partial(centred_apart, x), partial(centred_together, x))
