"""What the rules share: bringing a gradient to its tensor's shape and dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import opsmith as om

from ..elementwise import cast

Axes = tuple[int, ...]


def as_element(dtype: om.DType, value: Any) -> Any:
    return dtype(value if dtype.kind == "c" else value.real)


@om.op(name="summed_gradient")
def summed(x: om.Tensor, like: om.Tensor, axes: om.Const[Axes]) -> Any:
    """The sum along the axes, with the shape and dtype of `like`."""
    kept, out = x.ndim - len(axes), om.empty_like(like)
    slices = om.moveaxis(x, axes, tuple(range(kept, x.ndim)))
    results, shape = om.reshape(out, slices.shape[:kept]), slices.shape[kept:]
    for i in om.foreach(results.shape):
        total = om.sum(slices[*i, *k] for k in om.foreach(shape)) if axes else slices[i]
        results[i] = as_element(like.dtype, total)
    return out


def widened(x: Any) -> Any:
    """For results in between that would overflow in 16 bits, or lose small differences."""
    return cast(x, om.float32) if "float16" in str(x.dtype).lower() else x


def reshaped(grad: Any, like: Any) -> Any:
    return summed(grad, like, ())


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
    return summed(grad, like, axes) if axes or grad.dtype != like.dtype else grad


def conjugate(x: Any) -> Any:
    return x.conj() if "complex" in str(x.dtype).lower() else x


def rule_of(operator: Any, serves_callers: bool = False) -> Callable[[Any], Any]:
    """Gives an operator a rule that agrees with its body, so that forward mode can use the body.

    So does the derivative of an operator that calls it, unless the rule `serves_callers`.
    """

    def give(rule: Any) -> Any:
        rule.is_exact, rule.serves_callers = True, serves_callers
        operator.backward(rule)
        return rule

    return give
