"""Operators that several test modules use."""

import inspect
from collections.abc import Callable

import numpy as np

import opsmith as om

DTYPES = [value for name in om.__all__ if isinstance(value := getattr(om, name), om.DType)]


@om.op
def add_one(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(out.shape):
        out[i] = x[i] + 1
    return out


ADD_ONE = "\n" + inspect.getsource(add_one)  # for the tests that write programs


@om.op
def copy(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(out.shape):
        out[i] = x[i]
    return out


@om.op
def _mapped(function: om.Const[Callable], dtype: om.Const[om.DType], tensors: list[om.Tensor]):
    out = om.empty_like(tensors[0], dtype)
    for i in om.foreach(out.shape):
        out[i] = function(*[tensor[i] for tensor in tensors])
    return out


def mapped(function, dtype, *tensors):
    """`function` of each element, in a kernel."""
    return _mapped(function, dtype, list(map(np.asarray, tensors)))


@om.op
def reduced(
    reduction: om.Const[Callable], dtype: om.Const[om.DType], x: om.Tensor, axis: om.Const[int]
):
    lines = om.moveaxis(x, axis, -1)
    out = om.empty(lines.shape[:-1], dtype)
    for i in om.foreach(out.shape):
        out[i] = reduction(lines[*i, k] for k in om.foreach(lines.shape[-1]))
    return out


def assert_equal(got, expected):
    """In dtype, shape and every value; NaN equals NaN."""
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    wide = np.float32 if got.dtype == om.bfloat16 else got.dtype
    np.testing.assert_array_equal(got.astype(wide), expected.astype(wide))
