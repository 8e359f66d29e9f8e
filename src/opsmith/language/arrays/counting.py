"""Counts by value: `bincount` and `histogram`. Each is one accumulation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import F64, I64, MAX_SIZE, U8, Kind, Type
from .. import maths
from ..dtypes import DTYPES
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, are_python, is_number, truth, weak
from ..tensor import Size, View, as_size, size_expr
from .core import Index, are_same_shape, as_array, cast, common_type_of, element, fail, operand
from .creation import full, linspace
from .registry import implements
from .searching import count_before

Bin = Callable[[Number], tuple[Expr, Expr]]  # a value's bin, and whether it is in one at all


def _counted(values: View, bins: Size, bin_of: Bin, weights: View | None, type: Type) -> View:
    counts = full((bins,), False, DTYPES[type])
    if weights is not None:
        message = "the weights have shape {}, and the values {}"
        same = are_same_shape(weights.shape, values.shape)
        require(same, ValueError, message, weights.shape, values.shape)

    def count(index: Index) -> None:
        weight = cast(1 if weights is None else element(weights, index), type).expr
        bin, is_inside = bin_of(element(values, index))
        machine().when(is_inside, lambda: machine().add_to(counts, [bin], weight))

    machine().each(values.shape, count) if values.ndim else count([])
    return counts


@implements("bincount")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> View:
    values, least = as_array(x), as_size(minlength)
    if values.ndim != 1:
        fail(ValueError, "np.bincount takes an array of rank 1")
    if values.type.kind > Kind.INT:
        fail(TypeError, f"np.bincount takes integers, not {values.type}")
    require(truth(least >= 0), ValueError, "'minlength' must not be negative")
    low, high = (ir.cast(x.expr, I64) for x in (values.min(initial=0), values.max(initial=0)))
    is_natural = (low >= 0) & (high >= 0)
    require(is_natural, ValueError, "np.bincount takes no negative elements")
    require(
        high < MAX_SIZE, MemoryError, "cannot allocate a count for each value to {}", weak(high)
    )
    bins = ir.select(size_expr(values.size) > 0, high.min(MAX_SIZE - 1) + 1, 0).max(
        size_expr(least)
    )
    given, type = (None, I64) if weights is None else (as_array(weights), F64)
    return _counted(values, weak(bins), lambda k: (cast(k, I64).expr, truth(True)), given, type)


def _limits(values: View, given: Any) -> tuple[Any, Any]:
    if given is None:
        is_empty = truth(values.size == 0)

        def extremes() -> list[Expr]:
            return [values.min().expr, values.max().expr]

        ends = machine().either(
            is_empty, lambda: [cast(k, values.type).expr for k in (0, 1)], extremes
        )
        given = [cast(Number([end]), values.type) for end in ends]
    first, last = map(operand, (given[0], given[1]))
    is_valid = truth(maths.isfinite(first) & maths.isfinite(last) & (first <= last))
    require(is_valid, ValueError, "the range [{}, {}] is not finite, or is reversed", first, last)
    return first, last


def _even_bins(values: View, bins: Any, limits: Any) -> tuple[View, Bin]:
    count = as_size(bins, "the number of bins")
    require(truth(count >= 1), ValueError, "`bins` must be positive, when an integer")
    first, last = _limits(values, limits)
    type = common_type_of(first, last, values)
    type = type if type.is_float else F64
    wide = F64 if are_python(first, last) else common_type_of(first, last, 0.0)
    margin = maths.where(first == last, 0.5, 0.0)
    low, high = cast(cast(first, wide) - margin, wide), cast(cast(last, wide) + margin, wide)
    edges = linspace(low, high, count + 1, dtype=DTYPES[type])
    message = "Too many bins for data range. Cannot create {} finite-sized bins."
    require(~truth((edges[:-1] >= edges[1:]).any()), ValueError, message, count)
    start, stop, final = cast(low, type), cast(high, type), size_expr(count) - 1
    scale = cast(count, F64) / (cast(high, F64) - cast(low, F64))

    def bin_of(given: Number) -> tuple[Expr, Expr]:
        """Arithmetic finds the bin or its neighbour, and the edges themselves decide."""
        x = cast(given, type)
        guess = cast((cast(x, F64) - cast(low, F64)) * scale, I64).expr.max(0).min(final)
        below, above = (element(edges, [guess + k]) for k in (0, 1))
        bin = guess - ir.cast((x < below).expr, I64) + ir.cast((x >= above).expr, I64)
        return bin.max(0).min(final), truth((x >= start) & (x <= stop))

    return edges, bin_of


def _given_bins(values: View, edges: View) -> tuple[View, Bin]:
    if edges.ndim != 1:
        fail(ValueError, "`bins` must be 1d, when an array")
    rise = ~truth((edges[:-1] > edges[1:]).any()) & truth(edges.size > 0)
    require(rise, ValueError, "`bins` must increase monotonically, when an array")
    type, final = common_type_of(values, edges), size_expr(edges.size) - 2
    start, stop = (cast(element(edges, [k]), type) for k in (ir.const(0), final + 1))

    def bin_of(given: Number) -> tuple[Expr, Expr]:
        x = cast(given, type)
        passed = count_before(edges, lambda edge: cast(edge, type) <= x)
        return (passed - 1).min(final).max(0), truth((x >= start) & (x <= stop)) & (final >= 0)

    return edges, bin_of


def _bins(a: Any, bins: Any, limits: Any) -> tuple[View, View, Bin]:
    values = as_array(a)
    if isinstance(bins, str) or values.type.kind is Kind.COMPLEX:
        cause = "a histogram takes real values, and a number of bins or their edges"
        raise Mistake(cause, "Choose the bins outside the operator.")
    values = as_array(values, U8) if values.type.kind is Kind.BOOL else values
    if is_number(bins := operand(bins)):
        return values, *_even_bins(values, bins, limits)
    return values, *_given_bins(values, as_array(bins))


implements("histogram_bin_edges")(lambda a, bins=10, range=None: _bins(a, bins, range)[1])


@implements("histogram")
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, View]:
    values, edges, bin_of = _bins(a, bins, range)
    given = None if weights is None else as_array(weights)
    if given is not None and given.type.kind is Kind.COMPLEX:
        raise Mistake("a histogram takes real weights here", "Count .real and .imag apart.")
    wide = F64 if given is not None and given.type.is_float else I64
    counts = _counted(values, edges.size - 1, bin_of, given, wide)
    counts = as_array(counts, I64 if given is None else given.type)
    if density:
        return counts / as_array(edges[1:] - edges[:-1], F64) / counts.sum(), edges
    return counts, edges
