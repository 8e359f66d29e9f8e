"""The functions that build an array out of pieces of others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import Element
from ...ir.types import F64, I64, MAX_SIZE, Kind, Type
from .. import maths, views
from ..errors import Mistake
from ..loops import ListOfRows
from ..machine import machine, require
from ..number import Number, is_number, truth, weak
from ..tensor import Size, View, as_shape, size_expr, size_exprs
from .assignment import assign, into
from .broadcasting import stretched
from .core import (
    Index,
    are_same_shape,
    as_array,
    axis_in,
    chosen_type,
    common_type_of,
    computed,
    copied,
    element,
    fail,
    operand,
    replaced,
    store,
    uninitialised,
)
from .rearranging import at_least, checked_shape, expand_dims, ravel, transpose, with_rank
from .registry import implements
from .scanning import running_sum


def window(array: View, axis: int, start: Size, length: Size) -> View:
    """A slice that is known to be in range."""
    step = array.steps[axis]
    origin = tuple(x + part * size_expr(start) for x, part in zip(array.origin, step, strict=True))
    axes = replaced(list(zip(array.shape, array.steps, strict=True)), axis, (length, step))
    return replace(array.with_axes(axes), origin=origin, covers_memory=False)


@implements("concatenate concat")
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if isinstance(arrays, ListOfRows):
        return into(out, _joined_list(arrays, axis, dtype))
    pieces = [ravel(piece) if axis is None else as_array(piece) for piece in arrays]
    if not pieces or not pieces[0].ndim or len({piece.ndim for piece in pieces}) > 1:
        fail(ValueError, "np.concatenate needs arrays of one rank, which is at least 1")
    axis, first = axis_in(0 if axis is None else axis, pieces[0].ndim), pieces[0].shape
    for piece in pieces[1:]:
        same = are_same_shape(replaced(first, axis), replaced(piece.shape, axis))
        message = f"shapes {{}} and {{}} must match exactly, except along axis {axis}"
        require(same, ValueError, message, first, piece.shape)
    shape = replaced(first, axis, sum(piece.shape[axis] for piece in pieces))
    result, start = uninitialised(shape, chosen_type(dtype, common_type_of(*pieces)), pieces), 0
    for piece in pieces:
        assign(window(result, axis, start, piece.shape[axis]), piece)
        start += piece.shape[axis]
    return into(out, result)


def _joined_list(arrays: ListOfRows, axis: Any, dtype: Any) -> View:
    require(truth(arrays.length > 0), ValueError, "need at least one array to concatenate")
    joined = arrays.joined_rows()
    if axis is not None and not arrays.item_rank:
        fail(ValueError, "zero-dimensional arrays cannot be concatenated")
    if axis is None:
        joined = ravel(joined)
    elif own := axis_in(axis, joined.ndim):
        rows = arrays.rows()
        shape = replaced(rows.shape[1:], own, rows.shape[0] * rows.shape[own + 1])
        joined = views.moveaxis(rows, 0, own).reshape(shape)
    return copied(joined, chosen_type(dtype, joined.type), False)


@implements("stack")
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if isinstance(arrays, ListOfRows):
        rows = arrays.rows()
        require(truth(rows.shape[0] > 0), ValueError, "need at least one array to stack")
        return into(
            out, copied(views.moveaxis(rows, 0, axis), chosen_type(dtype, rows.type), False)
        )
    return concatenate([expand_dims(array, axis) for array in arrays], axis, out, dtype=dtype)


@implements("hstack")
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    if isinstance(tup, ListOfRows):
        return concatenate(tup, 1 if tup.item_rank > 1 else None, dtype=dtype)
    pieces = [at_least(1, piece) for piece in tup]
    return concatenate(pieces, int(any(piece.ndim > 1 for piece in pieces)), dtype=dtype)


def _stack_along(axis: int, rank: int, tup: Any, *, dtype: Any = None) -> Any:
    if isinstance(tup, ListOfRows) and not axis:
        is_stack = tup.item_rank < rank
        joined = (stack if is_stack else concatenate)(tup, dtype=dtype)
        return joined if tup.item_rank else joined[:, None]
    return concatenate([at_least(rank, piece) for piece in tup], axis, dtype=dtype)


implements("vstack")(partial(_stack_along, 0, 2))
implements("dstack")(partial(_stack_along, 2, 3))


@implements("column_stack")
def column_stack(tup: Any) -> Any:
    pieces = map(as_array, tup)
    return concatenate([p if p.ndim > 1 else transpose(at_least(2, p)) for p in pieces], 1)


@implements("block")
def _block(arrays: Any) -> Any:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def ranks(item: Any) -> list[int]:
        return [r for x in item for r in ranks(x)] if depth(item) else [as_array(item).ndim]

    def joined(item: Any) -> Any:
        if not depth(item):
            return with_rank(as_array(item), rank)
        if len(set(map(depth, item))) > 1:
            fail(ValueError, "List depths are mismatched.")
        return concatenate(list(map(joined, item)), -depth(item))

    rank = max(depth(arrays), *ranks(arrays))
    return joined(arrays) if depth(arrays) else copied(as_array(arrays))


@implements("resize")
def resize(a: Any, new_shape: Any) -> Any:
    line, shape = ravel(a), checked_shape(new_shape)
    size = size_expr(line.size)

    def value_at(index: Index) -> Any:
        def read() -> list[Expr]:
            return list(
                element(line, [Element(tuple(index), size_exprs(shape)).position() % size]).parts
            )

        return Number(machine().masked(size > 0, line.type, read))

    return computed(shape, line.type, value_at)


implements("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements("roll")
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        return views.reshape(_roll(ravel(array), sum(as_shape(shift)), 0), array.shape)
    shifts, axes = as_shape(shift), as_shape(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        fail(ValueError, "np.roll is given different numbers of shifts and axes")
    for k in range(max(len(shifts), len(axes))):
        own = axis_in(axes[k % len(axes)], array.ndim)
        size = array.shape[own]
        moved = shifts[k % len(shifts)] % maths.maximum(size, 1)
        tail, head = window(array, own, size - moved, moved), window(array, own, 0, size - moved)
        result = uninitialised(array.shape, array.type, [array])
        assign(window(result, own, 0, moved), tail)
        assign(window(result, own, moved, size - moved), head)
        array = result
    return array


def _repeated(array: View, counts: dict[int, Size], each_element: bool) -> Any:
    """A new axis that does not move goes inside or outside each of the axes, and merges with it."""
    shape = tuple(size * counts.get(axis, 1) for axis, size in enumerate(array.shape))
    for axis in sorted(counts, reverse=True):
        new = axis + each_element
        array = expand_dims(array, new)
        array = stretched(array, replaced(array.shape, new, counts[axis]))
    return views.reshape(copied(array, keeps_layout=False), shape)


@implements("tile")
def _tile(A: Any, reps: Any) -> Any:  # noqa: N803
    counts, array = checked_shape(reps), as_array(A)
    array = with_rank(array, len(counts))
    return _repeated(array, dict(enumerate(counts, array.ndim - len(counts))), each_element=False)


@implements("repeat", "repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array = ravel(a) if axis is None else at_least(1, a)
    axis, counts = axis_in(0 if axis is None else axis, array.ndim), operand(repeats)
    if is_number(counts):
        return _repeated(array, {axis: checked_shape(counts)[0]}, each_element=True)
    if counts.type.kind > Kind.INT:
        fail(TypeError, f"np.repeat takes integers as its counts, not {counts.type}")
    return _repeated_unevenly(array, stretched(as_array(counts, I64), (array.shape[axis],)), axis)


def _repeated_unevenly(array: View, counts: View, axis: int) -> View:
    def reduced(name: str, type: Type, term: Callable[[Expr], Expr]) -> Expr:
        return machine().reduce(
            name, counts.shape, type, lambda i: [term(element(counts, i).expr)]
        )[0]

    require(
        reduced("min", I64, lambda n: n) >= 0, ValueError, "repeats may not contain negative values"
    )
    total = reduced("sum", F64, lambda n: ir.cast(n, F64))  # An integer might wrap.
    require(total <= float(MAX_SIZE), MemoryError, "cannot allocate {} elements", Number([total]))
    size = weak(ir.cast(total, I64).max(0).min(MAX_SIZE))
    result, ends = uninitialised(replaced(array.shape, axis, size), array.type), running_sum(counts)

    def repeat(index: Index) -> None:
        *outer, k = index
        count = element(counts, [k]).expr
        start = element(ends, [k]).expr - count

        def copy(own: Index) -> None:
            value = element(array, [*outer, k, *own[1:]])
            store(result, [*outer, start + own[0], *own[1:]], value)

        machine().each((weak(count), *array.shape[axis + 1 :]), copy)

    machine().each(array.shape[: axis + 1], repeat)
    return result


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """For each axis, what goes before it and what goes after."""
    if is_number(given):
        return [(given, given)] * rank
    if all(map(is_number, given)) and len(given) in (1, 2):
        return [(given[0], given[-1])] * rank
    if len(given) not in (1, rank) or any(is_number(x) or len(x) not in (1, 2) for x in given):
        fail(ValueError, f"np.pad needs a number, a pair, or a pair for each of {rank} axes")
    return [(pair[0], pair[-1]) for pair in given] * (rank // len(given))


def _mirrored(repeats_end: bool, position: Expr, size: Expr) -> Expr:
    period = (2 * size - (0 if repeats_end else 2)).max(1)
    phase = position % period
    return ir.select(phase < size, phase, period - phase - int(repeats_end))


_SOURCES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "edge": lambda position, size: position.max(0).min(size - 1),
    "wrap": lambda position, size: position % size,
    "reflect": partial(_mirrored, False),
    "symmetric": partial(_mirrored, True),
}


@implements("pad")
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    source = as_array(array)
    widths = [checked_shape(pair) for pair in _pairs(pad_width, source.ndim)]
    shape = tuple(size + sum(pair) for size, pair in zip(source.shape, widths, strict=True))
    if mode != "constant" and mode not in _SOURCES:
        modes = ", ".join(map(repr, ["constant", *_SOURCES]))
        raise Mistake(f"np.pad has no mode {mode!r} in an operator", f"It has {modes}.")
    result = inside = uninitialised(shape, source.type)
    for axis, (before, _) in enumerate(widths):
        inside = window(inside, axis, before, source.shape[axis])
    assign(inside, source)
    for axis, values in enumerate(_pairs(constant_values, source.ndim)):
        (before, after), size = widths[axis], source.shape[axis]
        if mode != "constant":
            can_extend = truth((size > 0) | (before + after == 0))
            require(can_extend, ValueError, f"cannot extend the empty axis {axis} by {mode!r}")
        # The later axes are padded later, from what the earlier ones have become.
        slab = result
        for later in range(axis + 1, source.ndim):
            slab = window(slab, later, widths[later][0], source.shape[later])
        middle = window(slab, axis, before, size)
        for start, width, value in zip((0, before + size), widths[axis], values, strict=True):
            border = window(slab, axis, start, width)
            assign(
                border,
                value
                if mode == "constant"
                else _beyond(middle, axis, start - before, border, mode),
            )
    return result


def _beyond(array: View, axis: int, start: Size, border: View, mode: str) -> View:
    def value_at(index: Index) -> Any:
        position = _SOURCES[mode](index[axis] + size_expr(start), size_expr(array.shape[axis]))
        return element(array, replaced(index, axis, position))

    return computed(border.shape, array.type, value_at)
