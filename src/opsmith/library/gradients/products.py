"""The gradient of matmul, which on a GPU uses the same kernel."""

from __future__ import annotations

from typing import Any

import opsmith as om

from ..matmul import matmul
from .fitting import conjugate, fitted, reshaped, rule_of, widened


@om.op(name="matmul_gradient")
def _product(a: om.Tensor, b: om.Tensor, flips_a: om.Const[bool], flips_b: om.Const[bool]) -> Any:
    """Of matrices that may be read transposed."""
    return matmul(
        om.moveaxis(a, -1, -2) if flips_a else a, om.moveaxis(b, -1, -2) if flips_b else b
    )


@rule_of(_product)
def _of_product(grad: Any, a: Any, b: Any, flips_a: bool, flips_b: bool) -> Any:
    left, right = conjugate(a), conjugate(b)
    if a.shape[:-2] != b.shape[:-2]:  # then products are summed over a batch
        grad, left, right = map(widened, (grad, left, right))
    of_a = (
        _product(right, grad, flips_b, True)
        if flips_a
        else _product(grad, right, False, not flips_b)
    )
    of_b = (
        _product(grad, left, True, flips_a) if flips_b else _product(left, grad, not flips_a, False)
    )
    return fitted(of_a, a), fitted(of_b, b)


@om.op(name="expanded_gradient")
def _expanded(x: om.Tensor, axis: om.Const[int]) -> Any:
    return om.expand_dims(x, axis)


@rule_of(matmul)
def _(grad: Any, a: Any, b: Any) -> Any:
    left, right = a, b
    if b.ndim == 1:
        grad, right = _expanded(grad, -1), _expanded(b, -1)
    if a.ndim == 1:
        grad, left = _expanded(grad, -2), _expanded(a, -2)
    pairs = zip(_of_product(grad, left, right, False, False), (a, b), strict=True)
    return tuple(g if g is None or x.ndim > 1 else reshaped(g, x) for g, x in pairs)
