"""The functions that give views: reshaping, transposing and their kin."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import dot, row_major_strides
from .. import maths, views
from ..dtypes import element_type
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, is_literal, known_integer, truth, weak
from ..tensor import View, as_shape, size_expr
from .broadcasting import common_shape, stretched
from .core import (
    Shape,
    along,
    are_same_size,
    as_array,
    axes_in,
    axis_in,
    copied,
    fail,
    replaced,
    standing_for_view,
)
from .registry import implements


def is_known(condition: Expr, what: str) -> bool:
    """For what decides a rank, or whether there is a copy."""
    return bool(Number([condition]).known(what))


def require_order(order: Any, *allowed: str) -> None:
    if order is not None and order not in allowed:
        takes = " or ".join(map(repr, allowed))
        raise Mistake(f"order={order!r} does not work here", f"Use {takes}, or transpose.")


@implements("transpose permute_dims")
def transpose(a: Any, axes: Any = None) -> View:
    array = as_array(a)
    order = axes_in(axes, array.ndim)
    if len(order) != array.ndim:
        fail(ValueError, "axes don't match array")
    order = order[::-1] if axes is None else order
    return array.with_axes([(array.shape[axis], array.steps[axis]) for axis in order])


@implements("swapaxes", "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> View:
    array = as_array(a)
    first, second = axis_in(axis1, array.ndim), axis_in(axis2, array.ndim)
    return transpose(array, replaced(replaced(range(array.ndim), first, second), second, first))


@implements("matrix_transpose linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> View:
    return swapaxes(x, -1, -2)


@implements("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> View:
    array = as_array(a)
    moved: View = views.moveaxis(
        array, axes_in(source, array.ndim), axes_in(destination, array.ndim)
    )
    return moved


@implements("rollaxis")
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> View:
    rank = as_array(a).ndim
    source, before = axis_in(axis, rank), rank if start == rank else axis_in(start, rank)
    return moveaxis(a, source, before - (source < before))


@implements("expand_dims")
def expand_dims(a: Any, axis: Any) -> View:
    array = as_array(a)
    expanded: View = views.expand_dims(array, axes_in(axis, array.ndim + len(as_shape(axis))))
    return expanded


@implements("squeeze", "squeeze")
def _squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    axes = axes_in(axis, array.ndim)
    are_one = {k: are_same_size(array.shape[k], 1) for k in axes}
    if axis is None:
        axes = [k for k in axes if is_known(are_one[k], "which axes have size 1")]
    message = "cannot squeeze an axis whose size is not 1, of shape {}"
    require(ir.all_of(are_one[k] for k in axes), ValueError, message, array.shape)
    return array.with_axes(
        [(n, array.steps[k]) for k, n in enumerate(array.shape) if k not in axes]
    )


def with_rank(array: View, rank: int) -> Any:
    """With as many leading axes of size 1 as it lacks."""
    return array[(None,) * (rank - array.ndim) + (...,)]


def on_own_axis(line: View, axis: int, rank: int) -> Any:
    return line[tuple(slice(None) if k == axis else None for k in range(rank))]


def at_least(rank: int, a: Any) -> Any:
    array = as_array(a)
    if rank == 3 and array.ndim in (1, 2):
        return at_least(2, array)[..., None]
    return with_rank(array, rank)


def _each_at_least(rank: int, *arys: Any) -> Any:
    found = tuple(at_least(rank, array) for array in arys)
    return found[0] if len(found) == 1 else found


for _rank in (1, 2, 3):
    implements(f"atleast_{_rank}d")(partial(_each_at_least, _rank))


def memory_steps(array: View) -> list[Expr] | None:
    """How far each axis moves in memory, in elements, if that is known."""
    memory, *others = array.memories
    if array.base is not None or (others and any(each.strides for each in array.memories)):
        return None
    given = [x if isinstance(x, Expr) else ir.const(x) for x in memory.strides or ()]
    strides = given or row_major_strides(array.frame)
    return [dot(step[len(step) - len(strides) :], strides) for step in array.steps]


def _all_known(conditions: list[Expr]) -> bool | None:
    holds = ir.all_of(conditions)
    return bool(holds.value) if holds.is_const else None


def _needs_no_copy(array: View, shape: Shape | None) -> bool | None:
    """Whether NumPy gives a view in that shape. With none, whether the array is contiguous."""
    steps = memory_steps(array)
    if steps is None:
        return None
    axes = [k for k, n in enumerate(array.shape) if not are_same_size(n, 1).equals(True)]
    conditions = [are_same_size(weak(steps[k]), 1) for k in axes[-1:] if shape is None]
    for outer, inner in pairwise(axes):
        span = weak(steps[inner] * size_expr(array.shape[inner]))
        holds, before = are_same_size(weak(steps[outer]), span), math.prod(array.shape[: outer + 1])
        for cut in range(len(shape or ())):  # Two axes that stay apart need not be adjacent.
            if shape and not holds.equals(True):
                holds |= are_same_size(math.prod(shape[:cut]), before)
        conditions.append(holds)
    return _all_known(conditions)


def _as_numpy_would(array: View, shape: Shape, needs_no_copy: bool | None) -> View:
    source = array if needs_no_copy else copied(array, keeps_layout=False)
    if needs_no_copy is None:
        source = standing_for_view(source, "a reshaped array")
    reshaped: View = views.reshape(source, shape)
    return reshaped


@implements("reshape")
def reshape(a: Any, shape: Any, order: Any = "C") -> View:
    require_order(order, "C", "F")
    if order == "F":
        return transpose(reshape(transpose(a), as_shape(shape)[::-1]))
    array = as_array(a)
    sizes = tuple(
        -1 if not is_literal(n) and machine().decide(size_expr(n) < 0) else n
        for n in as_shape(shape)
    )
    sizes = views.reshape(array, sizes).shape
    return _as_numpy_would(array, sizes, _needs_no_copy(array, sizes))


@implements("ravel", "ravel")
def ravel(a: Any, order: Any = "C") -> View:
    require_order(order, "C", "F")
    array = transpose(a) if order == "F" else as_array(a)
    return _as_numpy_would(array, (array.size,), _needs_no_copy(array, None))


@implements("", "flatten")
def flatten(a: Any, order: Any = "C") -> View:
    require_order(order, "C", "F")
    array = transpose(a) if order == "F" else as_array(a)
    return _as_numpy_would(array, (array.size,), needs_no_copy=False)


@implements("ascontiguousarray")
def contiguous(a: Any, dtype: Any = None) -> View:
    array = at_least(1, a)
    if dtype is not None and array.dtype != dtype:
        return copied(array, element_type(dtype), keeps_layout=False)
    return _as_numpy_would(array, array.shape, _needs_no_copy(array, None))


@implements("flip")
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    axes = axes_in(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else None) for k in range(array.ndim))]


implements("flipud")(lambda m: flip(m, 0))
implements("fliplr")(lambda m: flip(m, 1))


@implements("rot90")
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array = as_array(m)
    first, second = axes_in(axes, array.ndim)
    for _ in range(known_integer(k, "the number of turns") % 4):
        array = swapaxes(flip(array, second), first, second)
    return array


def checked_shape(shape: Any) -> Shape:
    sizes = as_shape(shape)
    is_natural = ir.all_of(size_expr(size) >= 0 for size in sizes)
    require(is_natural, ValueError, "shape {} has a negative size", sizes)
    require(views.valid_shape(sizes), MemoryError, "there is no room for shape {}", sizes)
    return sizes


@implements("broadcast_to")
def _broadcast_to(array: Any, shape: Any) -> View:
    return stretched(as_array(array), checked_shape(shape))


@implements("broadcast_arrays")
def _broadcast_arrays(*args: Any) -> tuple[View, ...]:
    arrays = list(map(as_array, args))
    shape = common_shape([array.shape for array in arrays])
    return tuple(stretched(array, shape) for array in arrays)


implements("broadcast_shapes")(lambda *shapes: common_shape(list(map(checked_shape, shapes))))


def writable_diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> View:
    if as_array(a).ndim < 2:
        fail(ValueError, "a diagonal needs an array of at least two dimensions")
    array = moveaxis(a, (axis1, axis2), (-2, -1))
    corner = array[..., maths.maximum(-offset, 0) :, maths.maximum(offset, 0) :]
    *others, (rows, down), (columns, across) = zip(corner.shape, corner.steps, strict=True)
    line = maths.minimum(rows, columns), tuple(map(operator.add, down, across))
    return replace(corner.with_axes([*others, line]), covers_memory=False)  # type: ignore[no-any-return]


@implements("diagonal", "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> View:
    return replace(writable_diagonal(a, offset, axis1, axis2), writable=False)


implements("linalg.diagonal")(lambda x, *, offset=0: diagonal(x, offset, -2, -1))


@implements("lib.stride_tricks.sliding_window_view")
def sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> View:
    array, lengths = as_array(x), checked_shape(window_shape)
    axes = axes_in(axis, array.ndim)
    if len(axes) != len(lengths):
        fail(ValueError, "the window needs one length for each axis")
    for own, length in zip(axes, lengths, strict=True):
        size, step = array.shape[own], array.steps[own]
        require(truth(length <= size), ValueError, "a window of {} is longer than {}", length, size)
        shorter = replaced(
            list(zip(array.shape, array.steps, strict=True)), own, (size - length + 1, step)
        )
        array = array.with_axes([*shorter, (length, step)])
    return replace(array, writable=False, covers_memory=False)


@implements("unstack")
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(x, axis, 0))


def _split(is_even: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[View]:
    array = as_array(ary)
    axis = axis_in(axis, array.ndim)
    size = array.shape[axis]
    if isinstance(indices_or_sections, tuple | list | View):
        cuts = [0, *indices_or_sections, size]
    else:
        count = known_integer(indices_or_sections, "the number of sections")
        message = "cannot split {} elements into {} sections"
        require(truth(count > 0), ValueError, message, size, count)
        require(truth(size % count == 0) | (not is_even), ValueError, message, size, count)
        cuts = [k * (size // count) + maths.minimum(k, size % count) for k in range(count + 1)]
    return [array[along(axis, slice(start, stop))] for start, stop in pairwise(cuts)]


implements("split")(partial(_split, True))
implements("array_split")(partial(_split, False))


def _split_along(axis: int, least_rank: int, ary: Any, indices_or_sections: Any) -> list[View]:
    if (array := as_array(ary)).ndim < least_rank:
        fail(ValueError, f"this split needs an array of rank {least_rank} or more")
    return _split(True, array, indices_or_sections, min(axis, array.ndim - 1))


for _name, _axis, _rank in ("vsplit", 0, 2), ("hsplit", 1, 1), ("dsplit", 2, 3):
    implements(_name)(partial(_split_along, _axis, _rank))
implements("shape")(lambda a: as_array(a).shape)
implements("ndim")(lambda a: as_array(a).ndim)
implements("size")(
    lambda a, axis=None: as_array(a).size if axis is None else as_array(a).shape[axis]
)
