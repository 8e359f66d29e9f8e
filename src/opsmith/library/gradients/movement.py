"""Gradients of scatter_add and topk."""

from __future__ import annotations

from typing import Any

import opsmith as om

from ..movement import gather, scatter_add
from ..topk import topk
from .fitting import rule_of


@om.op(name="zeros_gradient")
def _zeros(like: om.Tensor) -> Any:
    return om.zeros_like(like)


@om.op(name="corner_gradient")
def _corner(x: om.Tensor, like: om.Tensor) -> Any:
    """x cut, or padded with zeros, to the shape of `like`."""
    out = om.zeros_like(like)
    for i in om.foreach(tuple([min(n, m) for n, m in zip(x.shape, like.shape, strict=True)])):
        out[i] = x[i]
    return out


@rule_of(scatter_add)
def _(grad: Any, _: Any, dim: int, index: Any, source: Any) -> Any:
    return grad, None, _corner(gather(grad, dim, index), source)


@rule_of(topk)
def _(grad: Any, _: Any, x: Any, k: int, dim: int, largest: bool, *, outputs: Any) -> Any:
    return scatter_add(_zeros(x), dim, outputs[1], grad)
