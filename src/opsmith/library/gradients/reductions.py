"""Gradients of sums, means and running sums."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import opsmith as om

from .. import reductions
from ..reductions import Dims, axes_of
from .fitting import as_element, rule_of


@om.op(name="spread_gradient")
def _spread(x: om.Tensor, like: om.Tensor, dim: om.Const[Dims], averages: om.Const[bool]) -> Any:
    """x repeated along the axes of `like`, with its dtype."""
    axes = axes_of(like, dim)
    kept = [like.shape[axis] for axis in range(like.ndim) if axis not in axes]
    source, out = om.reshape(x, kept), om.empty_like(like)
    count = math.prod([like.shape[axis] for axis in axes])
    for i in om.foreach(out.shape):
        value = source[tuple([i[axis] for axis in range(like.ndim) if axis not in axes])]
        out[i] = as_element(like.dtype, value / count if averages else value)
    return out


@om.op(name="cumsum_gradient")
def _summed_backwards(grad: om.Tensor, like: om.Tensor, axis: om.Const[int]) -> Any:
    """On a GPU it uses the kernel of cumsum."""
    return np.flip(reductions.cumsum(np.flip(grad, axis), axis), axis).reshape(like.shape)


rule_of(reductions.sum)(lambda grad, x, dim, _: _spread(grad, x, dim, False))
rule_of(reductions.mean)(lambda grad, x, dim, _: _spread(grad, x, dim, True))
rule_of(reductions.cumsum)(lambda grad, x, dim: _summed_backwards(grad, x, dim or 0))
