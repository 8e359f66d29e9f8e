"""The cube root, and the length of a vector in the plane."""

from __future__ import annotations

import math

from ...ir.expr import Expr, apply, const, select
from .exponential import exp2
from .floats import muladd
from .logarithm import log2


def cbrt(x: Expr) -> Expr:
    """One step of Newton's method doubles the digits of a guess that has most of them."""
    guess = apply("copysign", exp2(log2(abs(x)) * (1 / 3)), x)
    root = muladd(x / (guess * guess) - guess, 1 / 3, guess)
    return select(x.eq(0) | abs(x).eq(math.inf), x, root)


def hypot(x: Expr, y: Expr) -> Expr:
    """A power of two keeps the squares from overflowing or vanishing."""
    edge = 2.0 ** (x.type.max_exponent // 2 - 4)
    shift = const(edge * 2.0 ** (x.type.precision + 8), x.type)
    is_large, is_small = (abs(x) > edge) | (abs(y) > edge), abs(x) + abs(y) < 2**30 / edge
    scale = select(is_large, 1 / shift, select(is_small, shift, 1))
    back = select(is_large, shift, select(is_small, 1 / shift, 1))
    a, b = x * scale, y * scale
    length = apply("sqrt", muladd(a, a, b * b)) * back
    return select(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, length)
