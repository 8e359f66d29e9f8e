"""Softmax and the normalisations of neural networks."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from .rules import axis_of, broadcasts, computed, lines_of, require_kind


def _exponentiate(x: Any, top: Any, out: Any, k: Any) -> Any:
    value = om.exp(x[k] - top)
    out[k] = value
    return value


@om.op
def softmax(x: om.Tensor, dim: om.Const[int] = -1) -> Any:
    """exp(x), scaled to sum to 1 along an axis."""
    require_kind("softmax", x.dtype, "f")
    out = om.empty_like(x)
    lines, results = lines_of(x, dim), lines_of(out, dim)
    n = lines.shape[-1]
    for i in om.foreach(lines.shape[:-1]):
        line, result = lines[i], results[i]
        if n == 0:
            continue
        top = om.max(line[k] for k in om.foreach(n))
        if x.dtype == om.compute_dtype(x.dtype) and om.target == "cpu":
            scale = 1 / om.sum(_exponentiate(line, top, result, k) for k in om.foreach(n))
            for k in om.foreach(n):
                result[k] *= scale
        else:  # storing the exponentials would round them twice, or cost a GPU more than exp
            scale = 1 / om.sum(om.exp(line[k] - top) for k in om.foreach(n))
            for k in om.foreach(n):
                result[k] = om.exp(line[k] - top) * scale
    return out


@om.op
def log_softmax(x: om.Tensor, dim: om.Const[int] = -1) -> Any:
    """The logarithm of softmax, without its underflow."""
    require_kind("log_softmax", x.dtype, "f")
    out = om.empty_like(x)
    lines, results = lines_of(x, dim), lines_of(out, dim)
    n = lines.shape[-1]
    for i in om.foreach(lines.shape[:-1]):
        if n == 0:
            continue
        top = om.max(lines[*i, k] for k in om.foreach(n))
        log_total = om.log(om.sum(om.exp(lines[*i, k] - top) for k in om.foreach(n)))
        for k in om.foreach(n):
            results[*i, k] = (lines[*i, k] - top) - log_total
    return out


def _normalise(x: Any, weight: Any, bias: Any, eps: float, dim: int, centres: bool) -> Any:
    axis = axis_of(x, dim)
    shape, out = x.shape[axis:], om.empty_like(x)
    count = math.prod(shape)
    for given in [t for t in (weight, bias) if t is not None]:
        require_kind("a weight or a bias", given.dtype, "biuf")
        if not broadcasts(given.shape, shape, both_ways=False):
            raise ValueError(f"a weight or a bias of shape {given.shape} does not fit {shape}")
    weights, biases = [t if t is None else om.broadcast_to(t, shape) for t in (weight, bias)]
    for i in om.foreach(x.shape[:axis]):
        row = x[i]
        mean = om.sum(row[k] for k in om.foreach(shape)) / count if centres else 0
        scale = om.rsqrt(om.sum((row[k] - mean) ** 2 for k in om.foreach(shape)) / count + eps)
        for k in om.foreach(shape):
            value = (row[k] - mean) * scale
            if weights is not None:
                value *= computed(x.dtype, weights[k])
            out[*i, *k] = value if biases is None else value + computed(x.dtype, biases[k])
    return out


@om.op
def layer_norm(
    x: om.Tensor,
    weight: om.Tensor | None = None,
    bias: om.Tensor | None = None,
    eps: float = 1e-5,
    dim: om.Const[int] = -1,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the axes from `dim` on."""
    require_kind("layer_norm", x.dtype, "f")
    return _normalise(x, weight, bias, eps, dim, centres=True)


@om.op
def rms_norm(
    x: om.Tensor, weight: om.Tensor | None = None, eps: float = 1e-5, dim: om.Const[int] = -1
) -> Any:
    """x / sqrt(mean(x * x) + eps) * weight, over the axes from `dim` on."""
    require_kind("rms_norm", x.dtype, "f")
    return _normalise(x, weight, None, eps, dim, centres=False)
