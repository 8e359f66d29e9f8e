"""Sorts and partitions. Each element becomes an integer **key** in the same order, NaN last."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import I32, I64, Kind, Type, integer
from .. import maths, views
from ..machine import differentiates, machine, require
from ..number import Number, is_number, truth
from ..tensor import View, size_expr
from .assignment import as_target, assign
from .broadcasting import mapped
from .core import (
    Index,
    are_same_shape,
    as_array,
    axis_in,
    cast,
    computed,
    copied,
    element,
    fail,
    operand,
    type_in,
)
from .merging import merge_sort
from .rearranging import at_least, ravel
from .registry import implements

MOST_POSITIONS = 2**32  # in a line, as native/runtime/sort.h says
_STABLE = ("stable", "mergesort")


def _key_type(type: Type) -> Type:
    return integer(type.computed_as.bits) if type.kind > Kind.BOOL else I32


def _turned(bits: Expr, type: Type) -> Expr:
    """From an element's bits to its key, or back."""
    if type.is_float:
        return bits ^ ((bits >> (bits.type.bits - 1)) & bits.type.highest)
    return bits if type.signed or type.bits < 32 else bits ^ bits.type.lowest


def _key(x: Expr, type: Type, ties_zeros: bool) -> Expr:
    own = _key_type(type)
    if not type.is_float:
        return _turned(ir.cast(x, own), type)
    key = _turned(ir.build("bitcast", own, (x,)), type)
    return ir.select(x.ne(x), own.highest, ir.select(x.eq(0) & ties_zeros, 0, key))


@dataclass(frozen=True)
class Ordered:
    """The lines of an array, along the last axis, with those from `low` to `high` in order."""

    keys: View
    type: Type
    source: View | None = None  # A derivative cannot follow keys, so then they are its positions.

    @staticmethod
    def of(
        lines: View, low: Expr | None = None, high: Expr | None = None, rank: int = 1
    ) -> Ordered:
        """The last `rank` axes make a line."""
        kept = lines.shape[: lines.ndim - rank]
        shape = (*kept, math.prod(lines.shape[len(kept) :]))
        if differentiates() and lines.type.is_float:
            source = views.reshape(copied(lines), shape)
            return Ordered(_positions(source, low, high), lines.type, source)
        keys = views.reshape(_keys(lines, _key_type(lines.type), ties_zeros=False), shape)
        _sort(keys, "keys", low, high)
        return Ordered(keys, lines.type)

    def element(self, index: Index) -> Number:
        if self.source is not None:
            return element(self.source, [*index[:-1], element(self.keys, index).expr])
        bits, wide = _turned(element(self.keys, index).expr, self.type), self.type.computed_as
        value = ir.build("bitcast", wide, (bits,)) if wide.is_float else ir.cast(bits, wide)
        return cast(Number([value]), self.type)


def _keys(lines: View, type: Type, ties_zeros: bool) -> View:
    def key_at(index: Index) -> Number:
        return Number([_key(element(lines, index).expr, lines.type, ties_zeros)])

    return computed(lines.shape, type, key_at)


def _sort(keys: View, op: str, low: Expr | None, high: Expr | None) -> None:
    if not machine().sort(keys, op, low or ir.const(0), high or size_expr(keys.shape[-1])):
        merge_sort(keys, gives_positions=op == "positions")


def _positions(lines: View, low: Expr | None = None, high: Expr | None = None) -> View:
    if lines.type.kind is Kind.COMPLEX:
        has_nan = mapped(lambda z: 2 * maths.isnan(z.real) + maths.isnan(z.imag), I32, lines)
        return _in_turn([lines.imag, lines.real, has_nan])
    message = f"a line to sort by position has {{}} elements, and the limit is {MOST_POSITIONS}"
    require(truth(lines.shape[-1] <= MOST_POSITIONS), ValueError, message, lines.shape[-1])
    _sort(keys := _keys(lines, I64, ties_zeros=True), "positions", low, high)
    return keys


def gathered(lines: View, positions: View) -> View:
    """Each line at its own positions, which are known to be in range."""

    def value_at(index: Index) -> Number:
        return element(lines, [*index[:-1], element(positions, index).expr])

    return computed(positions.shape, lines.type, value_at)


def _in_turn(keys: list[View]) -> View:
    """The positions that sort by the last key, with ties sorted by the one before."""
    order = _positions(keys[0])
    for key in keys[1:]:
        order = gathered(order, _positions(gathered(key, order)))
    return order


def _lines(a: Any, axis: Any, kind: Any = None) -> tuple[View, int]:
    if kind not in (None, "quicksort", "heapsort", "introselect", *_STABLE):
        fail(ValueError, f"{kind!r} is no kind of sort")
    array = ravel(a) if axis is None else as_array(a)
    own = axis_in(-1 if axis is None else axis, array.ndim)
    return views.moveaxis(array, own, -1), own


def _put_back(lines: View, axis: int) -> View:
    if axis == lines.ndim - 1:
        return lines
    return copied(views.moveaxis(lines, -1, axis), keeps_layout=False)


def _values(lines: View, low: Expr | None = None, high: Expr | None = None) -> View:
    if lines.type.kind is Kind.COMPLEX:
        return gathered(lines, _positions(lines))
    ordered = Ordered.of(lines, low, high)
    if lines.type is ordered.keys.type:
        return ordered.keys
    return computed(lines.shape, lines.type, ordered.element)


@implements("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> View:
    lines, axis = _lines(a, axis, kind)
    if (stable or kind in _STABLE) and lines.type.is_float:  # It could tell 0.0 from -0.0.
        return _put_back(gathered(lines, _positions(lines)), axis)
    return _put_back(_values(lines), axis)


@implements("argsort", "argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> View:
    """It is always stable."""
    lines, axis = _lines(at_least(1, a), axis, kind)
    return _put_back(_positions(lines), axis)


@implements("lexsort")
def _lexsort(keys: Any, axis: Any = -1) -> View:
    arrays = list(map(as_array, keys))
    if not arrays:
        fail(TypeError, "need sequence of keys with len > 0 in lexsort")
    for array in arrays[1:]:
        require(
            are_same_shape(array.shape, arrays[0].shape), ValueError, "the keys differ in shape"
        )
    return _put_back(_in_turn([_lines(x, axis)[0] for x in arrays]), _lines(arrays[0], axis)[1])


def _partition(arrange: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> View:
    """All the places from the least of `kth` to the greatest get their own elements."""
    lines, axis = _lines(a, axis, kind)
    places, length = operand(kth), lines.shape[-1]
    if not type_in(places).is_int:
        fail(TypeError, "Partition index must be integer")
    places = mapped(lambda k: cast(k, I64) + maths.where(k < 0, length, 0), I64, places)
    low, high = (places, places) if is_number(places) else (places.min(), places.max())
    fits = truth((low >= 0) & (high < length) | (lines.size == 0))
    require(fits, ValueError, "kth is out of bounds for a line of {} elements", length)
    return _put_back(arrange(lines, low.expr, high.expr + 1), axis)


partition = implements("partition")(partial(_partition, _values))
implements("argpartition", "argpartition")(partial(_partition, _positions))


@implements("", "sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    assign(as_target(a), sort(a, axis, kind, stable=stable))


@implements("", "partition")
def _partition_in_place(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> None:
    assign(as_target(a), partition(a, kth, axis, kind))
