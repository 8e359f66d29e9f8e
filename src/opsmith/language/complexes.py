"""Complex arithmetic on pairs of real expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ir.expr import Expr, apply, select
from .gradients import as_if

Pair = Sequence[Expr]


def multiply(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which does not overflow on large divisors."""
    flat = abs(b[0]) >= abs(b[1])
    large, small = select(flat, b[0], b[1]), select(flat, b[1], b[0])
    x, y = select(flat, a[0], a[1]), select(flat, a[1], a[0])
    zero = large.eq(0) & small.eq(0)
    ratio = small / large
    scale = large + small * ratio
    real, imag = (x + y * ratio) / scale, (y - x * ratio) / scale
    return (
        select(zero, a[0] / abs(large), real),
        select(zero, a[1] / abs(large), select(flat, imag, -imag)),
    )


def magnitude(z: Pair) -> Expr:
    x, y = abs(z[0]), abs(z[1])
    large = x.max(y)
    ratio = select(large.eq(0), 0, x.min(y) / large)
    result = large * apply("sqrt", 1 + ratio * ratio)
    result = select(x.eq(math.inf) | y.eq(math.inf), math.inf, result)
    return as_if([result], lambda: [apply("hypot", *z)])[0]


def exp(z: Pair) -> Pair:
    size = apply("exp", z[0])
    real, imag = size * apply("cos", z[1]), size * apply("sin", z[1])
    return real, *as_if([select(z[1].eq(0), z[1], imag)], lambda: [imag])


def log(z: Pair) -> Pair:
    return apply("log", magnitude(z)), apply("atan2", z[1], z[0])


def sqrt(z: Pair) -> Pair:
    x, y = z
    large = select(abs(y).eq(math.inf), math.inf, apply("sqrt", magnitude(z) * 0.5 + abs(x) * 0.5))
    small = select(abs(y).eq(math.inf), math.inf, select(large.eq(0), 0, abs(y) / large * 0.5))
    parts = select(x >= 0, large, small), apply("copysign", select(x >= 0, small, large), y)
    return as_if(parts, lambda: exp([part * 0.5 for part in log(z)]))


def power(a: Pair, b: Pair) -> Pair:
    real, imag = exp(multiply(b, log(a)))
    one = b[0].eq(0) & b[1].eq(0)
    zero = a[0].eq(0) & a[1].eq(0) & (b[0] > 0)
    parts = select(one, 1, select(zero, 0, real)), select(one | zero, 0, imag)
    return as_if(parts, lambda: [select(a[0].eq(0) & a[1].eq(0), 0, x) for x in (real, imag)])
