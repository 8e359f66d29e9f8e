"""Differences, integrals, convolutions and interpolation."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import BOOL, F64, I64, Kind
from .. import maths
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, is_number, known_integer, truth, weak
from ..tensor import View, size_expr
from .assignment import assign
from .broadcasting import mapped, stretched
from .core import (
    Index,
    along,
    are_same_shape,
    as_array,
    axes_in,
    axis_in,
    cast,
    common_type_of,
    computed,
    copied,
    element,
    fail,
    operand,
    replaced,
    type_in,
    uninitialised,
    widest_float,
)
from .elementwise import where
from .joining import concatenate
from .products import conjugated, contraction
from .rearranging import at_least, flip, is_known, ravel, sliding_windows
from .reducing import sum_of
from .registry import implements
from .searching import count_before
from .ufuncs import apply


def _cut(array: View, axis: int, start: Any, stop: Any) -> Any:
    return array[along(axis, slice(start, stop))]


@implements("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    array, order = as_array(a), known_integer(n, "the order of np.diff")
    if order < 0 or not array.ndim:
        fail(ValueError, "np.diff needs an order of at least 0, and an array of rank 1 or more")
    axis = axis_in(axis, array.ndim)
    pieces = [as_array(piece) for piece in (prepend, array, append) if piece is not None]
    if order and pieces[1:]:
        edge = replaced(array.shape, axis, 1)
        array = concatenate([p if p.ndim else stretched(p, edge) for p in pieces], axis)
    ufunc = np.not_equal if array.type is BOOL else np.subtract
    for _ in range(order):
        array = apply(ufunc, _cut(array, axis, 1, None), _cut(array, axis, None, -1))
    return array


@implements("gradient")
def _gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    array = as_array(f)
    array = as_array(array, F64) if array.type.kind <= Kind.INT else array
    axes, results = axes_in(axis, array.ndim), []
    if not all(map(is_number, varargs)):
        raise Mistake("np.gradient takes even spacings here", "Give a number for each axis.")
    if len(varargs) not in (0, 1, len(axes)):
        fail(TypeError, "invalid number of arguments")
    for own, spacing in zip(axes, (varargs or (1.0,)) * len(axes), strict=False):
        message = "np.gradient needs at least 2 elements along each axis, not shape {}"
        require(truth(array.shape[own] >= 2), ValueError, message, array.shape)
        result, cut = uninitialised(array.shape, array.type, [array]), partial(_cut, array, own)
        assign(_cut(result, own, 1, -1), (cut(2, None) - cut(None, -2)) / (2.0 * spacing))
        assign(_cut(result, own, None, 1), (cut(1, 2) - cut(None, 1)) / spacing)
        assign(_cut(result, own, -1, None), (cut(-1, None) - cut(-2, -1)) / spacing)
        results.append(result)
    return tuple(results) if results[1:] else results[0]


@implements("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    line = ravel(ary)
    pieces = [x for x in (to_begin, line[1:] - line[:-1], to_end) if x is not None]
    if any(type_in(operand(piece)).kind > line.type.kind for piece in pieces):
        fail(TypeError, f"`to_begin` and `to_end` must be of the same kind as {line.type}")
    return concatenate(pieces, None, dtype=line.dtype)


@implements("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Any:
    array = as_array(p)
    axis, type = axis_in(axis, array.ndim), common_type_of(array, period)
    steps, half = diff(array, axis=axis), period // 2 if type.is_int else period / 2
    wrapped = (steps + half) % period - half
    is_ambiguous = period % 2 == 0 if type.is_int else True
    wrapped = where((wrapped == -half) & (steps > 0) & is_ambiguous, half, wrapped)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    result = copied(array, type)
    assign(_cut(result, axis, 1, None), _cut(array, axis, 1, None) + jumps.cumsum(axis))
    return result


@implements("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    array = as_array(y)
    axis = axis_in(axis, array.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = diff(x)[(..., *[None] * (array.ndim - axis - 1))]
    elif x is not None:
        dx = diff(x, axis=axis)
    return sum_of(dx * (_cut(array, axis, 1, None) + _cut(array, axis, None, -1)) / 2.0, axis)


def _lines(a: Any, v: Any) -> tuple[View, View, bool]:
    """The longer, the shorter, and whether they have changed places."""
    x, y = at_least(1, a), at_least(1, v)
    if x.ndim > 1 or y.ndim > 1:
        fail(ValueError, "a convolution takes arrays of rank 1")
    require(truth((x.size > 0) & (y.size > 0)), ValueError, "a convolution takes no empty array")
    swaps = is_known(truth(y.size > x.size), "which array is longer")
    return (y, x, True) if swaps else (x, y, False)


def _sliding_sums(signal: View, taps: View, mode: Any) -> Any:
    if mode not in ("full", "same", "valid"):
        fail(ValueError, "mode must be one of 'valid', 'same', or 'full'")
    length = taps.size
    widths = {"full": (length - 1, length - 1), "same": (length // 2, (length - 1) // 2)}
    if mode == "valid":
        return contraction([(sliding_windows(signal, length), "ik"), (taps, "k")], "i")
    # At the ends, only some of the taps meet the signal.
    type, before = common_type_of(signal, taps), size_expr(widths[mode][0])
    wide = I64 if type is BOOL else type.computed_as
    result = uninitialised((signal.size + sum(widths[mode]) - length + 1,), type)
    inside = _cut(result, 0, widths[mode][0], widths[mode][0] + signal.size - length + 1)
    assign(inside, _sliding_sums(signal, taps, "valid"))

    def partial_sum(start: Expr, index: Index) -> Number:
        shift = start + index[0] - before
        first, stop = (-shift).max(0), size_expr(length).min(size_expr(signal.size) - shift)

        def term(k: Index) -> list[Expr]:
            x, y = element(signal, [first + k[0] + shift]), element(taps, [first + k[0]])
            return list(cast(cast(x, type) * cast(y, type), wide).parts)

        return Number(machine().reduce("sum", (weak(stop - first),), wide, term))

    for start, width in zip((0, widths[mode][0] + inside.size), widths[mode], strict=True):
        end = computed((width,), type, partial(partial_sum, size_expr(start)))
        assign(_cut(result, 0, start, start + width), end)
    return result


@implements("convolve")
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, taps, _ = _lines(a, v)
    return _sliding_sums(signal, flip(taps), mode)


@implements("correlate")
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    signal, taps, swaps = _lines(a, conjugated(as_array(v)))
    result = _sliding_sums(signal, taps, mode)
    return flip(result) if swaps else result


@implements("interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    points, values = as_array(xp), as_array(fp)
    if points.ndim != 1:
        fail(ValueError, "np.interp takes points of rank 1")
    fits = are_same_shape(points.shape, values.shape) & truth(points.size > 0)
    message = "np.interp needs as many values as points, and some, not {} and {}"
    require(fits, ValueError, message, points.shape, values.shape)
    type, last = widest_float(values), size_expr(points.size) - 1

    def sample(k: Expr) -> tuple[Number, Number]:
        return cast(element(points, [k]), F64), cast(element(values, [k]), type)

    (lowest, first), (highest, final) = sample(ir.const(0)), sample(last)
    below, above = (
        cast(end if v is None else v, type) for v, end in ((left, first), (right, final))
    )

    def value(given: Any) -> Any:
        at = cast(given, F64)
        k = (count_before(points, lambda point: cast(point, F64) <= at) - 1).max(0)
        (x0, y0), (x1, y1) = sample(k), sample((k + 1).min(last))
        slope = (y1 - y0) / (x1 - x0)
        found = slope * (at - x0) + y0
        # An infinite value makes that NaN, where the line from the other end may not be.
        found = maths.where(maths.isnan(found), slope * (at - x1) + y1, found)
        found = maths.where((at == x0) | (y0 == y1) & ~maths.isnan(at), y0, found)
        return maths.where(at < lowest, below, maths.where(at > highest, above, found))

    return mapped(value, type, x)
