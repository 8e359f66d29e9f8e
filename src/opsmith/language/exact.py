"""Comparisons whose operands no one type holds, made without rounding or wrapping either.

`op` is "lt", "le", "eq" or "ne".
"""

from __future__ import annotations

import math
import sys

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import BOOL, F64, I64, U64, Type


def holds_exactly(type: Type, integer: Expr) -> bool:
    """Whether a float type holds every value that `integer` may have."""
    if integer.is_const:
        return bool(ir.cast(integer, type).value == integer.value)
    return max(-integer.lo, integer.hi) <= 1 << type.precision


def compare_integers(op: str, a: Expr, b: Expr) -> Expr:
    if U64 not in (a.type, b.type):
        return ir.apply(op, ir.cast(a, I64), ir.cast(b, I64))
    when_negative = ir.const(op == "ne" or (op != "eq" and a.type is I64), BOOL)
    signed = a if a.type is I64 else b
    return ir.select(signed < 0, when_negative, ir.apply(op, ir.cast(a, U64), ir.cast(b, U64)))


def compare_integer_with_float(op: str, a: Expr, b: Expr) -> Expr:
    """One of them is a float64. It becomes an integer bound, so lanes of int32 stay narrow."""
    integer, real = (a, b) if a.type.is_int else (b, a)
    if integer.type.bits == 64 and holds_exactly(F64, integer):
        return ir.apply(op, ir.cast(a, F64), ir.cast(b, F64))
    rounds_up = (op == "lt") == (integer is a)
    whole = ir.apply("ceil" if rounds_up else "floor", real)
    bound = ir.cast(whole, integer.type)
    # Both limits are exact in float64, and NaN is within neither.
    lowest, past_highest = float(integer.type.lowest), float(integer.type.highest + 1)
    is_in_range = (whole >= lowest) & (whole < past_highest)
    if op in ("eq", "ne"):
        equal = is_in_range & whole.eq(real) & integer.eq(bound)
        return equal if op == "eq" else ~equal
    if integer is a:
        return (whole >= past_highest) | (is_in_range & ir.apply(op, integer, bound))
    return (whole < lowest) | (is_in_range & ir.apply(op, bound, integer))


def compare_huge_with_float(op: str, huge: int, real: Expr, is_first: bool) -> Expr:
    """`huge` is a literal beyond 64 bits, and the left operand if it `is_first`."""
    nearest = float(max(-sys.float_info.max, min(huge, sys.float_info.max)))
    if nearest != huge:
        if op in ("eq", "ne"):
            return ir.const(op == "ne", BOOL)
        # No float lies between the two, so the neighbour on the other operand's side decides.
        if (nearest < huge) == is_first:
            nearest = math.nextafter(nearest, math.inf if is_first else -math.inf)
        op = "le"
    return ir.apply(op, nearest, real) if is_first else ir.apply(op, real, nearest)
