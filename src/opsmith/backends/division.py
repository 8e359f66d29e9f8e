"""Floor division of integers, in terms of the primitives that a back end has."""

from __future__ import annotations

from ..ir import expr as ir
from ..ir.expr import Expr, cast, opaque, select
from ..ir.types import F64, integer
from . import conversions
from .abilities import Abilities


def floor_quotient(a: Expr, b: Expr, target: Abilities) -> Expr:
    if not (b.is_const or target.divides_integers) and conversions.is_small(a):
        return _rounded_down(cast(a, F64) / cast(b, F64), b)
    negates = b.eq(-1) & a.type.signed
    divisor = select(b.eq(0) | negates, 1, b)
    if a.lo < 0 < b.lo:  # flooring is symmetric about -1/2
        sign = a >> (a.type.bits - 1)
        return opaque("quotient", a.type, a ^ sign, b) ^ sign
    quotient = opaque("quotient", a.type, a, divisor)
    if min(a.lo, b.lo) < 0:
        rest = a - quotient * divisor
        quotient -= cast(rest.ne(0) & ((rest ^ divisor) < 0), a.type)
    return select(b.eq(0), 0, select(negates, -a, quotient))


def by_reciprocal(a: Expr, b: Expr) -> Expr:
    """For a divisor that many dividends share. Only its reciprocal takes a division."""
    if a.type.bits == 64 and max(a.hi, -a.lo) < 2**50:
        # Half a step from any multiple of the divisor, two roundings cannot cross one.
        half = select(b < 0, ir.const(-0.5, F64), 0.5)
        return _rounded_down((cast(a, F64) + half) * (1 / cast(b, F64)), b)
    unsigned = integer(a.type.bits, signed=False)
    divisor = cast(abs(b), unsigned).max(1)
    sign = select(select(b < 0, a > 0, a < 0), ir.const(-1, unsigned), 0)
    dividend = cast(select(b < 0, -a, a), unsigned) ^ sign
    reciprocal = opaque("quotient", unsigned, ir.const(-1, unsigned), divisor)
    estimate = opaque("mulhi", unsigned, dividend, reciprocal)  # This is right, or 1 too small.
    quotient = estimate + cast(dividend - estimate * divisor >= divisor, unsigned)
    return select(b.eq(0), 0, cast(quotient ^ sign, a.type))


def _rounded_down(quotient: Expr, b: Expr) -> Expr:
    whole = conversions.whole_to_integer(ir.apply("floor", quotient))
    return select(b.eq(0), 0, cast(whole, b.type))
