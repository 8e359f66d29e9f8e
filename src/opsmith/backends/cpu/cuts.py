"""The arithmetic of sharing a size among tasks."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import builder
from ...ir import expr as ir
from ...ir.builder import bounded
from ...ir.expr import Expr
from ...ir.types import F64, I64


class Span(NamedTuple):
    start: Expr
    length: Expr


class Cut(NamedTuple):
    """Divides a size into nearly equal parts. All but the last are a whole number of units."""

    size: Expr
    unit: int
    parts: Expr

    def part(self, number: Expr, longest: int = 1 << 62) -> Span:
        units = builder.pieces(self.size, self.unit)
        each = units // self.parts.max(1)
        longer = units - each * self.parts
        start = (number * each + number.min(longer)) * self.unit
        length = (each + ir.cast(number < longer, I64)) * self.unit
        return Span(start, bounded(length.min(self.size - start), min(longest, self.size.hi)))


def real(size: Expr) -> Expr:
    return ir.cast(size, F64)


def whole(value: Expr, most: int) -> Expr:
    return ir.cast(value, I64).max(1).min(most)


def power_of_two(value: Expr) -> Expr:
    """The greatest that is no more than the value."""
    bits = ir.build("bitcast", I64, (real(value),))
    return ir.const(1) << bounded((bits >> 52) - 1023, 62)
