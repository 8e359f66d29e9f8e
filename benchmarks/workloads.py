"""The workloads: their inputs, their NumPy references, our call, and the check on a result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import operators
from benchmarks.comparison import aligned
from examples import add_one, mandelbrot

F = np.float32
WIDTH, HEIGHT, ITERATIONS = 1920, 1080, 256
X0, Y0, SX, SY = F(-2.0), F(-1.12), F(2.7 / WIDTH), F(2.24 / HEIGHT)
C0, C1 = F(0.7978845608028654), F(0.044715)


class Workload(NamedTuple):
    title: str
    shape: tuple[int, ...] | None  # of the one float32 input
    ours: Callable[..., Any]
    reference: Callable[..., Any]
    target: float  # the most that our time may be, over plain parallel Numba's

    def inputs(self, scale: int = 1) -> list[Any]:
        if self.shape is None:
            return []
        shape = (self.shape[0] * scale, *self.shape[1:])
        return [aligned(np.random.default_rng(0).standard_normal(shape, dtype=F))]


def _gelu(x: Any) -> Any:
    d = x.astype(float)
    return (0.5 * d * (1 + np.tanh(C0 * (d + C1 * d**3)))).astype(F)


def _softmax(x: Any) -> Any:
    d = np.exp(x.astype(float))
    return (d / d.sum(1, keepdims=True)).astype(F)


def _stencil(x: Any) -> Any:
    d = x.astype(float)
    return (0.2 * (d[1:-1, 1:-1] + d[:-2, 1:-1] + d[2:, 1:-1] + d[1:-1, :-2] + d[1:-1, 2:])).astype(
        F
    )


_PICTURE = HEIGHT, WIDTH, X0, Y0, SX, SY, ITERATIONS

WORKLOADS = {
    "add_one": Workload("add_one", (1 << 24,), add_one.add_one, add_one.reference, 1.1),
    "mandelbrot": Workload(
        "mandelbrot",
        None,
        lambda: mandelbrot.mandelbrot(*_PICTURE),
        lambda: mandelbrot.reference(*_PICTURE),
        1 / 6,
    ),
    "gelu": Workload("gelu", (1 << 22,), operators.gelu, _gelu, 0.1),
    "softmax": Workload("softmax", (4096, 1024), operators.softmax, _softmax, 0.4),
    "argmin_axis0": Workload(
        "argmin, axis 0",
        (4096, 4096),
        partial(operators.arg_min, dim=0),
        lambda x: x.argmin(0),
        0.125,
    ),
    "argmin_axis1": Workload(
        "argmin, axis 1",
        (4096, 4096),
        partial(operators.arg_min, dim=1),
        lambda x: x.argmin(1),
        0.33,
    ),
    "stencil": Workload("5-point stencil", (4096, 4096), operators.stencil, _stencil, 1.1),
}


def is_right(name: str, got: Any, expected: Any) -> bool:
    if name == "mandelbrot":
        return bool(np.mean(got != expected) < mandelbrot.SHARE_THAT_MAY_DIFFER)
    if expected.dtype == F:
        cancels = name in ("gelu", "stencil")
        return bool(np.allclose(got, expected, rtol=1e-5, atol=1e-6 if cancels else 0))
    return bool(np.array_equal(got, expected))
