"""Operators that map elements, with NumPy's broadcasting and result types."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import opsmith as om

from .rules import computed, floating, require_kind


def mapped(function: Callable[..., Any], dtype: om.DType, *tensors: Any) -> Any:
    out = om.empty(om.broadcast_shapes(*[x.shape for x in tensors]), dtype)
    operands = [om.broadcast_to(x, out.shape) for x in tensors]
    for i in om.foreach(out.shape):
        out[i] = dtype(function(*[x[i] for x in operands]))
    return out


def _arithmetic(function: Callable[..., Any], dtype: om.DType, a: Any, b: Any) -> Any:
    return mapped(lambda x, y: function(computed(dtype, x), computed(dtype, y)), dtype, a, b)


@om.op
def add(a: om.Tensor, b: om.Tensor) -> Any:
    """a + b."""
    return _arithmetic(lambda x, y: x + y, om.result_type(a.dtype, b.dtype), a, b)


@om.op
def subtract(a: om.Tensor, b: om.Tensor) -> Any:
    """a - b."""
    dtype = om.result_type(a.dtype, b.dtype)
    require_kind("subtract", dtype, "iufc")
    return _arithmetic(lambda x, y: x - y, dtype, a, b)


@om.op
def multiply(a: om.Tensor, b: om.Tensor) -> Any:
    """a * b."""
    return _arithmetic(lambda x, y: x * y, om.result_type(a.dtype, b.dtype), a, b)


@om.op
def divide(a: om.Tensor, b: om.Tensor) -> Any:
    """a / b. The quotient of integers is float64."""
    return _arithmetic(lambda x, y: x / y, floating(om.result_type(a.dtype, b.dtype)), a, b)


@om.op
def where(condition: om.Tensor, a: om.Tensor, b: om.Tensor) -> Any:
    """a where the condition is nonzero, and b elsewhere."""
    dtype = om.result_type(a.dtype, b.dtype)

    def choose(holds: Any, x: Any, y: Any) -> Any:
        return om.where(holds, computed(dtype, x), computed(dtype, y))

    return mapped(choose, dtype, condition, a, b)


@om.op
def cast(x: om.Tensor, dtype: om.Const[om.DType]) -> Any:
    """x as another dtype. Floats saturate as integers, and complex numbers give their real part."""
    return mapped(lambda v: v if dtype.kind in "bc" else v.real, dtype, x)


@om.op
def relu(x: om.Tensor) -> Any:
    """max(x, 0)."""
    require_kind("relu", x.dtype, "iuf")
    return mapped(lambda v: om.where(v <= 0, 0, v), x.dtype, x)  # with a slope of 0 at 0


@om.op
def gelu(x: om.Tensor, approximate: om.Const[bool] = False) -> Any:
    """x times the normal distribution function of x, or its usual approximation by tanh."""
    require_kind("gelu", x.dtype, "f")
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel
        scale = 2 * math.sqrt(2 / math.pi)
        return mapped(
            lambda v: v * om.sigmoid(v * (scale + scale * 0.044715 * (v * v))), x.dtype, x
        )
    return mapped(lambda v: 0.5 * v * (1 + om.erf(v * math.sqrt(0.5))), x.dtype, x)


@om.op
def silu(x: om.Tensor) -> Any:
    """x * sigmoid(x)."""
    require_kind("silu", x.dtype, "f")
    return mapped(lambda v: v * om.sigmoid(v), x.dtype, x)
