"""Sorts, scans and results whose size depends on data, against NumPy and PyTorch."""

# ruff: noqa: PLW0108 - om.jit takes a function that is written in Python

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import opsmith as om
from benchmarks.comparison import Comparison, aligned, timed
from opsmith import library

SIZE = 4_000_000
_generator = np.random.default_rng(0)


def _floats(size: int = SIZE, dtype: Any = np.float32) -> Any:
    return aligned(_generator.standard_normal(size, dtype))


def _integers(below: int, dtype: Any = np.int64) -> Any:
    return aligned(_generator.integers(0, below, SIZE, dtype))


def _cases() -> Iterator[tuple[str, Callable[..., Any], tuple[Any, ...]]]:
    single, double = _floats(), _floats(dtype=np.float64)
    rows = {f"rows of {n:,}": single.reshape(-1, n) for n in (16, 100, 1000)}
    whole = {"float32": single, "float64": double}
    special = {"int32": _integers(2**31, np.int32), "100 values": _integers(100)}
    special |= {"sorted": np.sort(single), "reversed": np.sort(single)[::-1].copy()}
    for name, x in (whole | special | rows).items():
        yield f"sort, {name}", lambda x: np.sort(x), (x,)
    yield "sort, columns of 1,000", lambda x: np.sort(x, 0), (single.reshape(1000, -1),)
    for name, x in (whole | rows).items():
        yield f"argsort, {name}", lambda x: np.argsort(x), (x,)
    yield "stable argsort, 100 values", lambda x: np.argsort(x, stable=True), (_integers(100),)
    for name, x in (whole | {"rows of 100": rows["rows of 100"]}).items():
        yield f"partition, {name}", lambda x: np.partition(x, x.shape[-1] // 3), (x,)
        yield f"median, {name}", lambda x: np.median(x, -1), (x,)
        yield f"cumsum, {name}", lambda x: np.cumsum(x, -1), (x,)
    yield "three percentiles", lambda x: np.percentile(x, [5, 50, 95]), (double,)
    for size in 1000, 1_000_000:
        given = np.sort(_floats(size)), single[:1_000_000]
        yield f"1M searches in {size:,}", lambda a, v: np.searchsorted(a, v), given
    for share, limit in ("half", 0.0), ("1%", 2.326), ("99%", -2.326):
        yield f"x[x > c], {share} kept", lambda x, c: x[x > c], (single, limit)
        yield f"nonzero, {share} true", lambda m: np.nonzero(m)[0], (single > limit,)
    yield "nonzero, a matrix", lambda m: np.nonzero(m)[1], (single.reshape(2000, -1) > 0,)
    yield "x[x > 0].mean()", lambda x: x[x > 0].mean(), (single,)
    yield "unique, float32", lambda x: np.unique(x), (single,)
    yield "unique with counts", lambda x: np.unique(x, return_counts=True)[1], (_integers(10**5),)
    yield "bincount, 1,000 bins", lambda x: np.bincount(x), (_integers(1000),)
    yield "histogram, 100 bins", lambda x: np.histogram(x, 100)[0], (double,)
    yield "repeat, 0 to 3 times", lambda x, n: np.repeat(x, n), (single, _integers(4))


def _agree(title: str, ours: Any, theirs: Any, x: Any) -> None:
    if title.startswith("argsort"):  # Ties may come in any order.
        ours, theirs = (np.take_along_axis(x, order, -1) for order in (ours, theirs))
    if title.startswith("partition"):
        ours, theirs = (np.sort(own[..., : x.shape[-1] // 3]) for own in (ours, theirs))
    is_sum = title.startswith("cumsum") or "mean" in title
    assert np.abs(ours - theirs).max() <= (1e-3 if is_sum else 1e-12) * np.abs(theirs).max(), title


def against_numpy() -> Iterator[Comparison]:
    for title, function, arguments in _cases():
        ours, theirs = partial(om.jit(function), *arguments), partial(function, *arguments)
        _agree(title, ours(), theirs(), arguments[0])
        yield Comparison(title, *timed(ours, theirs, seconds=0.15), 1.1)


def _chained(earlier: Any, later: Any) -> Any:
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


@om.op
def recurrence(a: om.Tensor, b: om.Tensor):
    return om.scan(_chained, (a, b))


def against_others() -> Iterator[Comparison]:
    running = om.jit(lambda x: np.cumsum(x))
    for x in _floats(), _floats(dtype=np.float64), _floats(10 * SIZE):
        title = f"cumsum of {x.size // 10**6}M {x.dtype} (NumPy's copy)"
        yield Comparison(title, *timed(partial(running, x), x.copy), 1.5)
    a, b = np.tanh(_floats()), _floats()
    samples = timed(partial(recurrence, a, b), lambda: (a.copy(), b.copy()))
    yield Comparison("a first-order recurrence of 4M (NumPy's copy of both)", *samples, 1.5)
    for shape in (SIZE,), (4000, 1000), (250_000, 16):
        tensor = torch.from_numpy(b.reshape(shape))
        assert torch.equal(library.sort(tensor)[1], tensor.sort(stable=True)[1])
        samples = timed(partial(library.sort, tensor), tensor.sort, seconds=0.15)
        yield Comparison(f"library.sort, {shape} (torch.sort)", *samples, 0.5)


def growth() -> Iterator[tuple[str, ...]]:
    """Of the time, at ten times the size."""
    cases = {
        "sort": lambda x: np.sort(x),
        "argsort": lambda x: np.argsort(x),
        "median": lambda x: np.median(x),
        "cumsum": lambda x: np.cumsum(x),
        "x[x > 0]": lambda x: x[x > 0],
    }
    small, large = _floats(SIZE), _floats(10 * SIZE)
    for title, function in cases.items():
        compiled = om.jit(function)
        few, many = timed(partial(compiled, small), partial(compiled, large), seconds=0.1)
        times = (f"{sample.seconds * 1e3:.3g} ms" for sample in (few, many))
        yield title, *times, f"{many.seconds / few.seconds:.1f}"
