"""Python's operators on kernel numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import C128, F32, F64, I64, Kind
from . import complexes, exact
from .errors import Mistake
from .machine import require
from .number import (
    OPERATIONS,
    Number,
    NumberType,
    are_python,
    as_number,
    boolean,
    common_type,
    convert,
    floating,
    is_literal,
    result_of,
    type_of,
)

Binary = Callable[[Any, Any], Number]

# Longer chains of float multiplications would lose more than the 4 ulp that `pow` may.
_LONGEST_FLOAT_CHAIN = 4


def unified(*values: Any) -> list[Number]:
    """The operands in their common type. As in Python, bools count as integers."""
    type = common_type(*values, 0)
    return [convert(value, type) for value in values]


def unified_floats(*values: Any) -> list[Number]:
    type = floating(common_type(*values))
    return [convert(value, type) for value in values]


def real_only(what: str, value: Number) -> Expr:
    if value.type.kind is Kind.COMPLEX:
        raise Mistake(f"{what} is not defined for complex numbers", "Take .real, .imag or abs().")
    return value.expr


def _componentwise(op: str) -> Binary:
    def function(left: Any, right: Any) -> Number:
        a, b = unified(left, right)
        return Number([ir.apply(op, x, y) for x, y in zip(a.parts, b.parts, strict=True)], a.weak)

    return function


def _is_complex(value: Any) -> bool:
    return type_of(value).type.kind is Kind.COMPLEX


def multiply(left: Any, right: Any) -> Number:
    a, b = unified(left, right)
    if _is_complex(left) and _is_complex(right):
        return Number(complexes.multiply(a.parts, b.parts), a.weak)
    scaled, factor = (b, a) if _is_complex(right) else (a, b)
    return Number([part * factor.expr for part in scaled.parts], a.weak)


def divide(left: Any, right: Any) -> Number:
    a, b = unified_floats(left, right)
    if _is_complex(right):
        return Number(complexes.divide(a.parts, b.parts), a.weak)
    return Number([part / b.expr for part in a.parts], a.weak)


def _divided(left: Any, right: Any, symbol: str) -> tuple[Number, Number]:
    a, b = unified(left, right)
    x, y = real_only(symbol, a), b.expr
    if a.type.is_int:
        require(y.ne(0), ZeroDivisionError, "integer division or modulo by zero")
        quotient, rest = x // y, x % y
    else:
        quotient, rest = _float_divmod(x, y)
    return Number([quotient], a.weak), Number([rest], a.weak)


def _float_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Python's result, and IEEE's where Python would raise."""
    rest = ir.apply("fmod", x, y)
    wrong_side = rest.ne(0) & ((y < 0) ^ (rest < 0))
    whole = (x - rest) / y
    whole = ir.select(wrong_side, whole - 1, whole)
    floor = ir.apply("floor", whole)
    quotient = ir.select(whole - floor > 0.5, floor + 1, floor)
    quotient = ir.select(whole.eq(0), ir.apply("copysign", 0, x / y), quotient)
    rest = ir.select(rest.eq(0), ir.apply("copysign", 0, y), ir.select(wrong_side, rest + y, rest))
    return ir.select(y.eq(0), x / y, quotient), rest


def power(base: Any, exponent: Any) -> Number:
    a, b = unified(base, exponent)
    if a.type.is_int:
        require(b.expr >= 0, ValueError, "an integer cannot be raised to the power {}", b)
    if is_literal(exponent) and exponent.imag == 0:
        n = exponent.real
        longest = _LONGEST_FLOAT_CHAIN if a.type.is_float else 100
        if -1 <= n <= longest and n == int(n):
            return divide(1, a) if n < 0 else _repeated_product(a, int(n))
        if n == 0.5 and a.type.is_float:
            root = abs(ir.apply("sqrt", a.expr))
            return Number([ir.select(a.expr.eq(-math.inf), math.inf, root)], a.weak)
    if a.type.kind is Kind.COMPLEX:
        return Number(complexes.power(a.parts, b.parts), a.weak)
    return Number([ir.apply("pow", a.expr, b.expr)], a.weak)


def _repeated_product(base: Number, n: int) -> Number:
    if n <= 1:
        return base if n else convert(1, type_of(base))
    half = _repeated_product(base, n // 2)
    return multiply(multiply(half, half), base) if n % 2 else multiply(half, half)


def _integers(symbol: str, *values: Any) -> NumberType:
    type = common_type(*values)
    if type.type.kind > Kind.INT:
        raise Mistake(
            f"{symbol} takes integers or bools, not {type}",
            "Put comparisons in brackets, as in (a < b) & (c < d), or use om.bitcast.",
        )
    return type


def _bitwise(op: str, symbol: str) -> Binary:
    def function(left: Any, right: Any) -> Number:
        type = _integers(symbol, left, right, *([0] if op in ("shl", "shr") else []))
        bits = ir.apply(op, convert(left, type).expr, convert(right, type).expr)
        return result_of([bits], type, left, right)

    return function


def _comparison(op: str) -> Binary:
    def function(left: Any, right: Any) -> Number:
        return boolean(_compare(op, left, right), are_python(left, right))

    return function


def _compare(op: str, left: Any, right: Any) -> Expr:
    if op in ("lt", "le") and (_is_complex(left) or _is_complex(right)):
        real_only("order", unified(left, right)[0])
    kinds = {type_of(left).type.kind, type_of(right).type.kind}
    if Kind.INT in kinds and max(kinds) > Kind.INT:
        if (holds := _compare_mixed(op, left, right)) is not None:
            return holds
    a, b = unified(left, right)
    if a.type.is_int and not all(_survives(side, a) for side in (left, right)):
        # An index or a size is not wrapped to a narrower type just to be compared.
        return exact.compare_integers(op, as_number(left).expr, as_number(right).expr)
    return _compare_parts(op, a, b)


def _compare_parts(op: str, a: Number, b: Number) -> Expr:
    first, last = (ir.apply(op, a.parts[k], b.parts[k]) for k in (0, -1))
    return first | last if op == "ne" else first & last


def _survives(value: Any, converted: Number) -> bool:
    if not isinstance(value, Number):
        return True
    return converted.type.lowest <= value.expr.lo and value.expr.hi <= converted.type.highest


def _compare_mixed(op: str, left: Any, right: Any) -> Expr | None:
    """An integer with a float or a complex number. None if their common type serves."""
    integer_is_first = type_of(left).type.is_int
    integer, other = (left, as_number(right)) if integer_is_first else (right, as_number(left))
    if not other.weak:
        # As in NumPy, a Python int takes the float's type, and a typed one meets it in float64.
        if type_of(integer).weak or exact.holds_exactly(F32, as_number(integer).expr):
            return None
        wide = NumberType(C128 if _is_complex(other) else F64, False)
        return _compare_parts(op, convert(left, wide), convert(right, wide))
    if is_literal(integer) and not I64.lowest <= integer <= I64.highest:
        holds = exact.compare_huge_with_float(op, integer, other.expr, integer_is_first)
    else:
        holds = exact.compare_integer_with_float(op, as_number(left).expr, as_number(right).expr)
    is_real = other.imag.expr.eq(0)
    return holds | ~is_real if op == "ne" else holds & is_real


not_equal = _comparison("ne")


def positive(value: Any) -> Number:
    return unified(value)[0]


def negative(value: Any) -> Number:
    a = positive(value)
    return Number([-part for part in a.parts], a.weak)


def absolute(value: Any) -> Number:
    a = positive(value)
    return Number([complexes.magnitude(a.parts) if a.parts[1:] else abs(a.expr)], a.weak)


def invert(value: Any) -> Number:
    type = _integers("~", value)
    return result_of([~as_number(value).expr], type, value)


OPERATIONS.update(
    add=_componentwise("add"),
    subtract=_componentwise("sub"),
    multiply=multiply,
    divide=divide,
    floor_divide=lambda left, right: _divided(left, right, "//")[0],
    remainder=lambda left, right: _divided(left, right, "%")[1],
    power=power,
    bitwise_and=_bitwise("and", "&"),
    bitwise_or=_bitwise("or", "|"),
    bitwise_xor=_bitwise("xor", "^"),
    shift_left=_bitwise("shl", "<<"),
    shift_right=_bitwise("shr", ">>"),
    less=_comparison("lt"),
    less_equal=_comparison("le"),
    equal=_comparison("eq"),
    not_equal=not_equal,
    positive=positive,
    negative=negative,
    absolute=absolute,
    invert=invert,
)
