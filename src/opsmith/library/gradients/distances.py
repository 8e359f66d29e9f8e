"""The gradient of cdist. It is 0 where two points meet."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from ..distances import cdist
from ..rules import computed
from .fitting import fitted, rule_of


def _slope(gap: Any, distance: Any, p: float) -> Any:
    """Of a distance, along one coordinate."""
    if p == 2:
        return om.where(distance == 0, 0, gap / distance)
    size = (
        1 if p == 1 else abs(gap) >= distance if p == math.inf else (abs(gap) / distance) ** (p - 1)
    )
    return om.where((gap == 0) | (distance == 0), 0, om.where(gap < 0, -1, 1) * gap.dtype(size))


@om.op(name="cdist_gradient")
def _pulls(
    grad: om.Tensor,
    distances: om.Tensor,
    own: om.Tensor,
    others: om.Tensor,
    p: om.Const[float],
    is_second: om.Const[bool],
) -> Any:
    dtype, batch = grad.dtype, grad.shape[:-2]
    g, d = [om.moveaxis(x, -1, -2) if is_second else x for x in (grad, distances)]
    a, b = [om.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (own, others)]
    out = om.empty(a.shape, om.compute_dtype(dtype))

    def term(n: Any, i: Any, j: Any, k: Any) -> Any:
        gap = computed(dtype, a[*n, i, k]) - computed(dtype, b[*n, j, k])
        if p == math.inf:  # The largest must round as the distance did.
            gap = computed(dtype, dtype(gap))
        return computed(dtype, g[*n, i, j]) * _slope(gap, computed(dtype, d[*n, i, j]), p)

    for *n, i, k in om.foreach(out.shape):
        out[*n, i, k] = om.sum(term(n, i, j, k) for j in om.foreach(b.shape[-2]))
    return out


@rule_of(cdist)
def _(grad: Any, a: Any, b: Any, p: float, *, outputs: Any) -> Any:
    of_a, of_b = _pulls(grad, *outputs, a, b, p, False), _pulls(grad, *outputs, b, a, p, True)
    return fitted(of_a, a), fitted(of_b, b)
