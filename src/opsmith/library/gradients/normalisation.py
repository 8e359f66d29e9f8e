"""Gradients of softmax and the normalisations."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from ..normalisation import layer_norm, log_softmax, rms_norm, softmax
from ..rules import axis_of, computed, lines_of
from .fitting import fitted, rule_of

_ROWS = 32  # in a block that has its own partial sums


@om.op(name="softmax_gradient")
def _through_softmax(
    grad: om.Tensor, y: om.Tensor, dim: om.Const[int], is_log: om.Const[bool]
) -> Any:
    """`y` is the result."""
    out = om.empty_like(y)
    grads, values, results = [lines_of(tensor, dim) for tensor in (grad, y, out)]
    n = values.shape[-1]
    for i in om.foreach(values.shape[:-1]):
        g, v = grads[i], values[i]
        total = om.sum(computed(y.dtype, g[k]) * (1 if is_log else v[k]) for k in om.foreach(n))
        for k in om.foreach(n):
            own = computed(y.dtype, g[k])
            results[*i, k] = own - om.exp(v[k]) * total if is_log else v[k] * (own - total)
    return out


@rule_of(softmax)
def _(grad: Any, _: Any, dim: int, *, outputs: Any) -> Any:
    return _through_softmax(grad, outputs[0], dim, False)


@rule_of(log_softmax)
def _(grad: Any, _: Any, dim: int, *, outputs: Any) -> Any:
    return _through_softmax(grad, outputs[0], dim, True)


@om.op(name="norm_gradient")
def _through_norm(
    grad: om.Tensor,
    x: om.Tensor,
    weight: om.Tensor | None,
    eps: float,
    dim: om.Const[int],
    centres: om.Const[bool],
) -> Any:
    """The gradients of x, of a whole weight and of a whole bias."""
    axis, wide = axis_of(x, dim), om.compute_dtype(x.dtype)
    rows, shape = math.prod(x.shape[:axis]), x.shape[axis:]
    count, out = math.prod(shape), om.empty_like(x)
    grads, values, results = [om.reshape(t, (rows, *shape)) for t in (grad, x, out)]
    weights = weight if weight is None else om.broadcast_to(weight, shape)
    partial = om.zeros((2, om.ceildiv(rows, _ROWS), *shape), wide)

    def weighted(g: Any, k: Any) -> Any:
        return wide(g[k]) if weights is None else wide(g[k]) * wide(weights[k])

    for block in om.foreach(partial.shape[1]):
        for r in range(block * _ROWS, min(rows, (block + 1) * _ROWS)):
            g, row = grads[r], values[r]
            mean = om.sum(row[k] for k in om.foreach(shape)) / count if centres else 0
            scale = om.rsqrt(om.sum((row[k] - mean) ** 2 for k in om.foreach(shape)) / count + eps)
            shift = om.sum(weighted(g, k) for k in om.foreach(shape)) / count if centres else 0
            along = om.sum(weighted(g, k) * (row[k] - mean) for k in om.foreach(shape)) / count
            for k in om.foreach(shape):
                normal = (row[k] - mean) * scale
                results[r, *k] = (weighted(g, k) - shift - normal * (along * scale)) * scale
                partial[0, block, *k] += wide(g[k]) * normal
                if centres:
                    partial[1, block, *k] += wide(g[k])
    totals = [om.empty(shape, wide) for _ in om.unroll(2)]
    for which in om.unroll(2):
        for k in om.foreach(shape):
            totals[which][k] = om.sum(partial[which, b, *k] for b in om.foreach(partial.shape[1]))
    return out, totals[0], totals[1]


@rule_of(layer_norm)
def _(grad: Any, x: Any, weight: Any, bias: Any, eps: float, dim: int) -> Any:
    of_x, of_weight, of_bias = _through_norm(grad, x, weight, eps, dim, True)
    return of_x, fitted(of_weight, weight), fitted(of_bias, bias)


@rule_of(rms_norm)
def _(grad: Any, x: Any, weight: Any, eps: float, dim: int) -> Any:
    of_x, of_weight, _ = _through_norm(grad, x, weight, eps, dim, False)
    return of_x, fitted(of_weight, weight)
