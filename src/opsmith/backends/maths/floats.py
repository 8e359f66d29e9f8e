"""Building blocks of the maths functions."""

from __future__ import annotations

from fractions import Fraction

from ...ir import expr as ir
from ...ir.evaluate import fit
from ...ir.expr import Expr, Operand
from ...ir.types import F32, F64, Type, integer
from ..conversions import bitcast
from .coefficients import POLYNOMIALS

Pair = tuple[Expr, Expr]  # a value, and what rounding it left out


def muladd(a: Operand, b: Operand, c: Operand) -> Expr:
    return ir.apply("muladd", a, b, c)


def bits(x: Expr, signed: bool = False) -> Expr:
    return bitcast(x, integer(x.type.bits, signed))


def from_bits(word: Expr) -> Expr:
    return bitcast(word, F32 if word.type.bits == 32 else F64)


def by_type(x: Expr, single: float, double: float) -> float:
    return single if x.type is F32 else double


def at_most(x: Expr, limit: float) -> Expr:
    """One instruction, which keeps NaN."""
    return ir.select(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    return ir.select(x < limit, limit, x)


def shifter(type: Type) -> float:
    """Adding this rounds to a whole number, and leaves that number in the low bits."""
    return 1.5 * 2.0 ** (type.precision - 1)


def polynomial(name: str, x: Expr, stretch: int = 1) -> Expr:
    """stretch * P(stretch * x), which costs no more than P(x)."""
    *rest, highest = (c * stretch**k for k, c in enumerate(POLYNOMIALS[name, x.type.bits], 1))
    result = ir.const(highest, x.type)
    for coefficient in reversed(rest):
        result = muladd(result, x, coefficient)
    return result


def pieces(value: Fraction, type: Type, widths: list[int]) -> list[float]:
    """Floats that add up to `value`, each with only as many significant bits as its width."""
    found = []
    for width in widths:
        narrow = Type("piece", type.kind, type.bits - type.precision + width, precision=width)
        found.append(fit(value, narrow))
        value -= Fraction(found[-1])
    return found


def ordered_sum(large: Expr, small: Expr) -> Pair:
    total = large + small
    return total, small - (total - large)


def exact_product(a: Expr, b: Expr, fma: bool) -> Pair:
    product = a * b
    if fma:
        return product, muladd(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Expr) -> Pair:
    high = from_bits(bits(x) & -(1 << (x.type.precision + 1) // 2))
    return high, x - high


def or_library(name: str, is_hard: Expr, usual: Expr, *args: Expr) -> Expr:
    """`usual`, except that the rare hard lanes call the C library's function."""
    return ir.opaque(f"library.{name}", usual.type, is_hard, usual, *args)
