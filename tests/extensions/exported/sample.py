"""Operators that between them use all of the contract with the runtime. check.c calls them.

Each folder here is an export of this file in one format, and must never be made again.
"""

import numpy as np

import opsmith as om


@om.op
def total(x: om.Tensor, scale: om.Tensor | None = None):
    squares, out = om.empty_like(x), om.empty((), om.float64)
    for i in om.foreach(x.shape):
        squares[i] = x[i] * x[i] * (1 if scale is None else scale[()])
    out[()] = om.sum(squares[i] for i in om.foreach(x.shape))
    return out


@om.op
def ramp(n: int, step: om.complex64):
    assert n >= 0, f"{{n}} is {n}"
    out = om.empty(n, om.complex64)
    for i in om.foreach(n):
        out[i] = step * i
    return out


@om.op
def scatter(into: om.MutableTensor, indices: om.Tensor, value: float):
    for k in range(indices.size):
        if value < 0:
            raise ValueError(f"{value} is negative")
        into[indices[k]] = om.exp(value)


@om.op
def widths(parts: list[om.Tensor]):
    return om.full((), om.static(parts[0].size), om.int64), om.full((), len(parts), om.int8)


@om.op
def spin(flag: om.MutableTensor):
    while om.atomic_add(flag, 0, 0) == 0:
        pass


@om.op
def distinct(x: om.Tensor):
    return np.unique(x)
