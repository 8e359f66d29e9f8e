"""Bisection in sorted arrays. Every search takes the same steps, so that lanes can share them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import I64, Kind
from .. import maths
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, are_python, truth
from ..tensor import View, size_expr
from .broadcasting import mapped
from .core import as_array, as_typed, cast, common_type_of, element, fail, operand, type_in
from .registry import implements


def bit_length(size: Expr) -> Expr:
    length = ir.const(0)
    for bits in 32, 16, 8, 4, 2, 1:
        length += ir.select(size >> (length + bits) > 0, bits, 0)
    return length + ir.cast(size > 0, I64)


def count_before(line: View, is_before: Callable[[Number], Any]) -> Expr:
    """How many elements pass the test, if those all come first."""
    size = size_expr(line.size)

    def halve(step: Expr, passed: list[Expr]) -> list[Expr]:
        # The steps are not powers of two, whose elements would all fall in a few sets of a cache.
        span = ((size - 1) >> step) + 1
        middle = passed[0] + (span >> 1).max(1)
        holds = truth(is_before(element(line, [(middle - 1).min(size - 1).max(0)])))
        return [ir.select(holds, middle, passed[0])]

    steps = ir.select(size > 0, bit_length((size - 1).max(0)) + 1, 0)
    return machine().fold(steps, [ir.const(0)], halve)[0].max(0).min(size)


def precedes(a: Number, b: Number) -> Any:
    """In the order of a sort, where NaN is last."""
    return ~(a >= b) & ~maths.isnan(a) if a.type.is_float else a < b


@implements("searchsorted", "searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    line, values = as_array(a), operand(v)
    if line.ndim != 1 or side not in ("left", "right"):
        fail(ValueError, "np.searchsorted takes an array of rank 1, and the side 'left' or 'right'")
    line = line if sorter is None else line[as_array(sorter)]
    values = as_typed(values) if are_python(values) else values
    if (type := common_type_of(line, values)).kind is Kind.COMPLEX:
        raise Mistake("np.searchsorted is not defined for complex numbers here", "Take .real.")

    def place(given: Any) -> Number:
        x = cast(given, type)
        if side == "left":
            return Number([count_before(line, lambda own: precedes(cast(own, type), x))])
        return Number([count_before(line, lambda own: ~precedes(x, cast(own, type)))])

    return mapped(place, I64, values)


@implements("digitize")
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges, side = as_array(bins), "left" if right else "right"
    if edges.ndim != 1 or type_in(operand(x)).kind is Kind.COMPLEX:
        fail(TypeError if edges.ndim == 1 else ValueError, "np.digitize takes real bins of rank 1")
    rises, falls = (truth(own.any()) for own in (edges[1:] > edges[:-1], edges[1:] < edges[:-1]))
    require(~(rises & falls), ValueError, "bins must be monotonically increasing or decreasing")
    found = searchsorted(edges[:: maths.where(Number([falls]), -1, 1)], x, side)
    return mapped(lambda k: maths.where(Number([falls]), edges.size - k, k), I64, found)
