"""Distances between two sets of points."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from .rules import computed, floating, require_batches, require_kind


def _norm(a: Any, b: Any, p: float, dtype: om.DType) -> Any:
    def gap(k: Any) -> Any:
        return computed(dtype, a[k]) - computed(dtype, b[k])

    if p == math.inf:
        return om.max(abs(gap(k)) for k in om.foreach(a.size)) if a.size else computed(dtype, 0)
    if p == 1:
        return om.sum(abs(gap(k)) for k in om.foreach(a.size))
    total = om.sum((gap(k) if p == 2 else abs(gap(k))) ** p for k in om.foreach(a.size))
    # A root has no derivative at 0, where two points meet.
    return om.where(total == 0, 0, om.sqrt(total) if p == 2 else total ** (1 / p))


@om.op
def cdist(a: om.Tensor, b: om.Tensor, p: om.Const[float] = 2.0) -> Any:
    """The p-norm of the difference of each row of a and each row of b. Batches broadcast."""
    dtype = floating(om.result_type(a.dtype, b.dtype))
    require_kind("cdist", dtype, "f")
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"cdist cannot compare the rows of shapes {a.shape} and {b.shape}")
    if not p > 0:
        raise ValueError(f"cdist takes a p above 0, not {p}")
    require_batches("cdist", a, b)
    batch = om.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = [om.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)]
    out = om.empty((*batch, a.shape[-2], b.shape[-2]), dtype)
    for *n, i, j in om.foreach(out.shape):
        out[*n, i, j] = dtype(_norm(left[*n, i], right[*n, j], p, dtype))
    return out
