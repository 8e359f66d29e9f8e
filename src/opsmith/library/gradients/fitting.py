"""Bringing a gradient to its tensor's shape and dtype. `summed` and `spread` undo each other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import opsmith as om

from ..elementwise import cast

Axes = tuple[int, ...]


def as_element(dtype: om.DType, value: Any) -> Any:
    return dtype(value if dtype.kind == "c" else value.real)


@om.op(name="summed_gradient")
def summed(x: om.Tensor, like: om.Tensor, axes: om.Const[Axes], averages: om.Const[bool]) -> Any:
    """The sum along the axes, with the shape and dtype of `like`."""
    kept, out = x.ndim - len(axes), om.empty_like(like)
    slices = om.moveaxis(x, axes, tuple(range(kept, x.ndim)))
    results, shape = om.reshape(out, slices.shape[:kept]), slices.shape[kept:]
    for i in om.foreach(results.shape):
        total = om.sum(slices[*i, *k] for k in om.foreach(shape)) if axes else slices[i]
        results[i] = as_element(like.dtype, total / math.prod(shape) if averages else total)
    return out


@om.op(name="spread_gradient")
def spread(x: om.Tensor, like: om.Tensor, axes: om.Const[Axes], averages: om.Const[bool]) -> Any:
    """x repeated along the axes of `like`, with its dtype."""
    kept = [like.shape[axis] for axis in range(like.ndim) if axis not in axes]
    source, out = om.reshape(x, kept), om.empty_like(like)
    count = math.prod([like.shape[axis] for axis in axes])
    for i in om.foreach(out.shape):
        value = source[tuple([i[axis] for axis in range(like.ndim) if axis not in axes])]
        out[i] = as_element(like.dtype, value / count if averages else value)
    return out


summed.backward(lambda grad, x, _, axes, averages: (spread(grad, x, axes, averages), None))
spread.backward(lambda grad, x, _, axes, averages: (summed(grad, x, axes, averages), None))


def widened(x: Any) -> Any:
    """For results in between that would overflow in 16 bits, or lose small differences."""
    return cast(x, om.float32) if "float16" in str(x.dtype).lower() else x


def reshaped(grad: Any, like: Any) -> Any:
    return summed(grad, like, (), False)


def fitted(grad: Any, like: Any) -> Any:
    """Summed over the axes along which `like` was broadcast. Whole numbers have no gradient."""
    if like is None:
        return None
    if grad.dtype == like.dtype and grad.ndim == like.ndim and grad.shape == like.shape:
        return grad
    if not any(kind in str(like.dtype).lower() for kind in ("float", "complex")):
        return None
    added = grad.ndim - like.ndim
    sizes = enumerate(zip(grad.shape[added:], like.shape, strict=True), added)
    axes = (*range(added), *(axis for axis, (n, own) in sizes if own == 1 and n != 1))
    return summed(grad, like, axes, False) if axes or grad.dtype != like.dtype else grad


def conjugate(x: Any) -> Any:
    return x.conj() if "complex" in str(x.dtype).lower() else x


def exact(saves_memory: bool = False) -> Callable[[Any], Any]:
    """Marks a rule that gives the true gradient, so that forward mode can use the operator's body.

    So does another operator that calls it, unless the rule `saves_memory`.
    """

    def mark(rule: Any) -> Any:
        rule.is_exact, rule.saves_memory = True, saves_memory
        return rule

    return mark
