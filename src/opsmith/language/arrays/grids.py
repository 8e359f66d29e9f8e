"""Arrays of indices and coordinates."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir.indices import unravelled
from ...ir.types import BOOL, F64, I64, Kind, Type
from .. import maths
from ..errors import Mistake
from ..loops import Items
from ..machine import machine, require
from ..number import Number, as_number, truth, weak
from ..tensor import View, as_size, size_expr, size_exprs
from .broadcasting import mapped, stretched
from .core import (
    Index,
    are_same_shape,
    as_array,
    cast,
    chosen_type,
    common_type_of,
    computed,
    copied,
    element,
    fail,
    operand,
    store,
    type_in,
    uninitialised,
)
from .creation import arange, linspace
from .joining import concatenate
from .rearranging import at_least, checked_shape, on_own_axis, ravel
from .registry import implements


@implements("ix_")
def _open_grid(*args: Any) -> tuple[View, ...]:
    lines = list(map(as_array, args))
    if any(line.ndim != 1 or line.type is BOOL for line in lines):
        raise Mistake("np.ix_ takes integer arrays of rank 1 here", "Index one axis at a time.")
    return tuple(on_own_axis(line, axis, len(lines)) for axis, line in enumerate(lines))


@implements("meshgrid")
def _meshgrid(*xi: Any, sparse: Any = False, indexing: Any = "xy") -> tuple[View, ...]:
    if indexing not in ("xy", "ij"):
        fail(ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    lines, axes = list(map(ravel, xi)), list(range(len(xi)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    shape = tuple(lines[axis].shape[0] for axis in axes)
    grids = (on_own_axis(line, axis, len(axes)) for line, axis in zip(lines, axes, strict=True))
    return tuple(copied(g if sparse else stretched(g, shape), keeps_layout=False) for g in grids)


def _dense_grid(lines: list[View], type: Type) -> View:
    def value_at(index: Index) -> Any:
        value = cast(False, type)
        for axis, line in enumerate(lines):
            own = cast(element(line, [index[axis + 1]]), type)
            value = maths.where(Number([index[0].eq(axis)]), own, value)
        return value

    return computed((len(lines), *(line.shape[0] for line in lines)), type, value_at)


@implements("indices")
def _indices(dimensions: Any, dtype: Any = None) -> View:
    return _dense_grid(list(map(arange, checked_shape(dimensions))), chosen_type(dtype, I64))


class Grid:
    """`np.mgrid` or `np.ogrid`."""

    _noun = "grid"

    def __init__(self, is_open: bool) -> None:
        self.is_open = is_open

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._line(key)
        lines = list(map(self._line, key))
        type = common_type_of(*lines)
        if self.is_open:
            return _open_grid(*(as_array(line, type) for line in lines))
        return _dense_grid(lines, type)

    def _line(self, key: slice) -> View:
        start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
        if type_in(step).kind is not Kind.COMPLEX:
            return arange(start, key.stop, step)
        line: View = linspace(cast(start, F64), key.stop, weak(cast(abs(step), I64).expr))
        return line


class _Joined(Grid):
    """`np.r_` or `np.c_`. Python's numbers adapt to the arrays' dtype."""

    def __init__(self, as_columns: bool) -> None:
        self.as_columns = as_columns

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else [key]
        pieces = [self._line(x) if isinstance(x, slice) else operand(x) for x in keys]
        type = common_type_of(*pieces)
        arrays = [at_least(1, as_array(piece, type)) for piece in pieces]
        if not self.as_columns:
            return concatenate(arrays)
        return concatenate([x if x.ndim > 1 else x[:, None] for x in arrays], -1)


GRIDS = {
    id(np.mgrid): Grid(is_open=False),
    id(np.ogrid): Grid(is_open=True),
    id(np.r_): _Joined(as_columns=False),
    id(np.c_): _Joined(as_columns=True),
}


@implements("ndindex")
def _ndindex(*shape: Any) -> Items:
    sizes = checked_shape(shape[0] if len(shape) == 1 else shape)

    def index_at(position: Any) -> tuple[Number, ...]:
        return tuple(map(weak, unravelled(as_number(position).expr, size_exprs(sizes))))

    return Items(0, math.prod(sizes), 1, index_at)


@implements("ndenumerate")
def _ndenumerate(arr: Any) -> Items:
    array = as_array(arr)
    indices = _ndindex(array.shape)
    return Items(0, indices.count, 1, lambda k: (indices.item(k), array[indices.item(k)]))


@implements("fromfunction")
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    sizes = checked_shape(shape)
    lines = (on_own_axis(arange(n, dtype=dtype), k, len(sizes)) for k, n in enumerate(sizes))
    return function(*(copied(stretched(x, sizes), keeps_layout=False) for x in lines), **keywords)


@implements("diag_indices")
def _diag_indices(n: Any, ndim: int = 2) -> tuple[View, ...]:
    return (arange(n),) * ndim


@implements("diag_indices_from")
def _diag_indices_from(arr: Any) -> tuple[View, ...]:
    shape = as_array(arr).shape
    is_cube = are_same_shape(shape, shape[:1] * max(len(shape), 2))
    require(is_cube, ValueError, "all axes must be of equal length, not {}", shape)
    return _diag_indices(shape[0], len(shape))


def _triangle_indices(is_upper: bool, n: Any, k: Any = 0, m: Any = None) -> tuple[View, View]:
    rows, columns = checked_shape((n, n if m is None else m))
    shift = as_size(k) + (not is_upper)  # Row i has i + shift elements left of the boundary.

    def left_of(row: Any) -> Any:
        return maths.minimum(maths.maximum(row + shift, 0), columns)

    def ramp(end: Any) -> Any:
        """The sum of the integers below `end`, each clamped from 0 to `columns`."""
        rising = maths.minimum(maths.maximum(end, 0), columns)
        return rising * (rising - 1) // 2 + maths.maximum(end - columns, 0) * columns

    def start(row: Any) -> Any:
        left = ramp(row + shift) - ramp(shift)
        return row * columns - left if is_upper else left

    found = [uninitialised(checked_shape(start(rows)), I64) for _ in range(2)]

    def one_row(index: Index) -> None:
        row = weak(index[0])
        first, count = (left_of(row), columns - left_of(row)) if is_upper else (0, left_of(row))

        def one(place: Index) -> None:
            for array, value in zip(found, (row, first + weak(place[0])), strict=True):
                store(array, [size_expr(start(row)) + place[0]], value)

        machine().each((count,), one)

    machine().each((rows,), one_row)
    return found[0], found[1]


def _triangle_indices_from(is_upper: bool, arr: Any, k: Any = 0) -> tuple[View, View]:
    if (array := as_array(arr)).ndim != 2:
        fail(ValueError, "input array must be 2-d")
    return _triangle_indices(is_upper, array.shape[0], k, array.shape[1])


for _name in ("triu", "tril"):
    implements(f"{_name}_indices")(partial(_triangle_indices, _name == "triu"))
    implements(f"{_name}_indices_from")(partial(_triangle_indices_from, _name == "triu"))


@implements("ravel_multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    sizes = checked_shape(dims)

    if not all(type_in(operand(x)).kind <= Kind.INT for x in multi_index):
        fail(TypeError, "only int indices permitted")

    def position(*coordinates: Any) -> Any:
        flat: Any = 0
        for given, size in zip(coordinates, sizes, strict=True):
            own = cast(given, I64)
            require(truth((own >= 0) & (own < size)), ValueError, "invalid coordinate {}", own)
            flat = flat * size + own
        return flat

    return mapped(position, I64, *multi_index)
