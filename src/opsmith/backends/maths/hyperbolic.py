"""The hyperbolic functions that overflow, and the inverse ones."""

from __future__ import annotations

import math

from ...ir.expr import Expr, apply, const, select
from .coefficients import LN2
from .exponential import half_exp
from .floats import muladd, polynomial
from .logarithm import log1p

_HUGE = 2.0**60  # Adding 1 to this changes nothing, and its square still fits.


def sinh(x: Expr) -> Expr:
    half, z = half_exp(abs(x)), x * x
    near = muladd(polynomial("sinh", z), z * abs(x), abs(x))
    return apply("copysign", select(z < 1, near, half - 0.25 / half), x)


def cosh(x: Expr) -> Expr:
    half = half_exp(abs(x))
    return half + 0.25 / half


def _log_of_sum(size: Expr, usual: Expr) -> Expr:
    """log(1 + usual), which is log(2 size) where that is huge."""
    is_huge = size > _HUGE
    return log1p(select(is_huge, size, usual)) + select(is_huge, const(float(LN2), size.type), 0)


def asinh(x: Expr) -> Expr:
    size = abs(x)
    usual = size + x * x / (apply("sqrt", muladd(x, x, 1)) + 1)
    return apply("copysign", _log_of_sum(size, usual), x)


def acosh(x: Expr) -> Expr:
    t = x - 1
    return select(x < 1, math.nan, _log_of_sum(x, t + apply("sqrt", muladd(t, t, t * 2))))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return apply("copysign", log1p(size * 2 / (1 - size)) * 0.5, x)
