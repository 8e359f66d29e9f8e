"""Each library operator beside PyTorch's, on float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import opsmith as om
from benchmarks.comparison import aligned
from opsmith import library

SHAPES = {"in cache": (256, 512), "in memory": (4096, 4096)}


class Case(NamedTuple):
    inputs: str  # the names of its tensors in `make_inputs`
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    other_forms: tuple[Callable[..., Any], ...] = ()  # PyTorch is timed in its fastest form.


def make_inputs(shape: tuple[int, int]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, *shape), np.float32)
    inputs = {
        "x": x,
        "y": y,
        "row": y[0],
        "mask": y > 0,
        "index": random.integers(shape[1], size=shape),
    }
    return {name: aligned(array) for name, array in inputs.items()}


def _along(name: str, *forms: Callable[..., Any]) -> dict[str, Case]:
    def bound(function: Callable[..., Any], dim: int) -> Callable[..., Any]:
        return lambda x: function(x, dim)

    cases = {}
    for dim in 0, 1:
        ours, theirs, *others = (bound(each, dim) for each in (getattr(library, name), *forms))
        cases[f"{name}, dim {dim}"] = Case("x", ours, theirs, tuple(others))
    return cases


def _transpose_on_all_threads(x: Any) -> Any:
    """PyTorch's special case for copying a transposed matrix runs on one thread."""
    return x.T[None].contiguous()[0]


CASES = {
    "add": Case("x y", library.add, torch.add),
    "add, a broadcast row": Case("x row", library.add, torch.add),
    "subtract": Case("x y", library.subtract, torch.subtract),
    "multiply": Case("x y", library.multiply, torch.multiply),
    "divide": Case("x y", library.divide, torch.divide),
    "where": Case("mask x y", library.where, torch.where),
    "cast to float16": Case("x", lambda x: library.cast(x, om.float16), torch.Tensor.half),
    "relu": Case("x", library.relu, torch.relu),
    "gelu": Case("x", library.gelu, functional.gelu),
    "silu": Case("x", library.silu, functional.silu),
    "sum": Case("x", library.sum, torch.sum),
    **_along("sum", torch.sum),
    **_along("mean", torch.mean),
    **_along("max", torch.amax),
    **_along("min", torch.amin),
    **_along("argmax", torch.argmax, lambda x, dim: torch.max(x, dim).indices),
    **_along("argmin", torch.argmin, lambda x, dim: torch.min(x, dim).indices),
    **_along("cumsum", torch.cumsum),
    "topk, 10": Case("x", lambda x: library.topk(x, 10)[0], lambda x: torch.topk(x, 10)[0]),
    **_along("softmax", torch.softmax),
    **_along("log_softmax", torch.log_softmax),
    "layer_norm": Case(
        "x row row", library.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b)
    ),
    "rms_norm": Case(
        "x row", library.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5)
    ),
    "transpose": Case(
        "x", library.transpose, lambda x: x.T.contiguous(), (_transpose_on_all_threads,)
    ),
    "concatenate": Case(
        "x y", lambda *xs: library.concatenate(xs, 1), lambda *xs: torch.cat(xs, 1)
    ),
    "gather": Case("x index", lambda x, i: library.gather(x, 1, i), lambda x, i: x.gather(1, i)),
    "scatter_add": Case(
        "x index y",
        lambda x, i, y: library.scatter_add(x, 1, i, y),
        lambda x, i, y: x.scatter_add(1, i, y),
    ),
}
