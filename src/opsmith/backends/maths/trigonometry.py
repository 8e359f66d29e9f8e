"""The circular functions, and the remainder of a division."""

from __future__ import annotations

import math

from ...ir.expr import Expr, apply, const, select
from .coefficients import PI
from .floats import (
    bits,
    by_type,
    from_bits,
    muladd,
    or_library,
    ordered_sum,
    pieces,
    polynomial,
    shifter,
)


def _quarter_turns(x: Expr, fma: bool) -> tuple[Expr, Expr, Expr, Expr]:
    """With x = n pi/2 + r: a word with n in its low bits, sin r, cos r, and if x is too big."""
    precision, reach = x.type.precision, int(by_type(x, 17 if fma else 12, 30 if fma else 24))
    widths = [precision] * 3 if fma else [precision - reach] * 4 + [precision]
    shifted = muladd(x, float(2 / PI), shifter(x.type))
    n, r, lost = shifted - shifter(x.type), x, []
    for piece in pieces(PI / 2, x.type, widths):
        if fma or r is x:
            r = muladd(n, -piece, r)
        else:  # so many roundings would add up
            r, low = ordered_sum(r, n * -piece)
            lost.append(low)
    if lost:
        r += sum(lost[1:], lost[0])
    z = r * r
    sine = select(x.eq(0), x, muladd(polynomial("sin", z), z * r, r))
    return bits(shifted), sine, muladd(polynomial("cos", z), z, 1), abs(x) > 2.0**reach


def _sine_after(turns: Expr, sine: Expr, cosine: Expr) -> Expr:
    size = select((turns & 1).eq(0), sine, cosine)
    return from_bits(bits(size) ^ (turns & 2) << (turns.type.bits - 2))


def sin(x: Expr, fma: bool) -> Expr:
    turns, sine, cosine, is_hard = _quarter_turns(x, fma)
    return or_library("sin", is_hard, _sine_after(turns, sine, cosine), x)


def cos(x: Expr, fma: bool) -> Expr:
    turns, sine, cosine, is_hard = _quarter_turns(x, fma)
    return or_library("cos", is_hard, _sine_after(turns + 1, sine, cosine), x)


def tan(x: Expr, fma: bool) -> Expr:
    turns, sine, cosine, is_hard = _quarter_turns(x, fma)
    even = (turns & 1).eq(0)
    return or_library("tan", is_hard, select(even, sine, -cosine) / select(even, cosine, sine), x)


def atan2(y: Expr, x: Expr) -> Expr:
    steep = abs(y) > abs(x)
    small, large = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    ratio = select(small.eq(large), select(large.eq(0), large, 1), small / large)
    z = ratio * ratio
    angle = muladd(polynomial("atan", z), z * ratio, ratio)
    angle = select(steep, math.pi / 2 - angle, angle)
    return apply("copysign", select(bits(x, signed=True) < 0, math.pi - angle, angle), y)


def _other_leg(x: Expr) -> Expr:
    return apply("sqrt", (1 - x) * (1 + x))


def asin(x: Expr) -> Expr:
    return atan2(x, _other_leg(x))


def acos(x: Expr) -> Expr:
    return atan2(_other_leg(x), x)


def atan(x: Expr) -> Expr:
    return atan2(x, const(1, x.type))


def fmod(x: Expr, y: Expr, fma: bool) -> Expr:
    """Exact: one fused step gives the remainder, once the quotient is the right whole number."""
    size, divisor = abs(x), abs(y)
    quotient = apply("trunc", size / divisor)
    quotient = select(muladd(-quotient, divisor, size) < 0, quotient - 1, quotient)
    rest = apply("copysign", muladd(-quotient, divisor, size), x)
    is_hard = (size >= divisor * 2.0 ** (x.type.precision - 1)) & (divisor > 0) | divisor.eq(
        math.inf
    )
    return or_library("fmod", is_hard if fma else x.eq(x) | True, rest, x, y)
