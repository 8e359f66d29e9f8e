"""The gamma function and its logarithm. Both compute in float64.

A small argument is brought near 2 by the recurrence, a large one takes Stirling's series, and a
negative one is reflected.
"""

from __future__ import annotations

import math

from ...ir.expr import Expr, apply, cast, const, select
from ...ir.types import F64
from .coefficients import GAMMA_SHIFT, STIRLING_START
from .exponential import exp
from .floats import Pair, at_most, exact_product, muladd, ordered_sum, polynomial
from .logarithm import log, long_log

_HALF_LOG_TAU = 0.9189385332046728
_LIFT = 40  # A result that may be subnormal is first made e to this power larger.


def _near_two(x: Expr) -> tuple[Expr, Expr, Expr]:
    """g, a and b with gamma(x) = exp(g) * a / b, from -GAMMA_SHIFT up to STIRLING_START."""
    n = apply("floor", x + GAMMA_SHIFT)
    t, above = x - n, const(1, F64)
    for k in range(1, STIRLING_START - 1):
        above *= select(n >= k + 2, x - k, 1)
    below = select(n < 1, apply("copysign", muladd(x, x, x), x), select(n < 2, x, 1))
    return t * polynomial("lgamma", t), above, below


def _stirling_rest(x: Expr) -> Expr:
    inverse = 1 / x
    return inverse * polynomial("stirling", inverse * inverse)


def _long_stirling(x: Expr, fma: bool) -> Pair:
    """log(gamma(x)) with more bits than its type has, as exp magnifies the error."""
    high, low = long_log(x, fma)
    product, product_low = exact_product(x - 0.5, high - 1, fma)  # Both differences are exact.
    rest = muladd(x - 0.5, low, product_low) + _stirling_rest(x)
    return ordered_sum(product, rest + (_HALF_LOG_TAU - 0.5))


def _sine_over_pi(x: Expr) -> Expr:
    """sin(pi x) / pi."""
    n = apply("round", x)
    t = x - n
    size = muladd(polynomial("sinpi", t * t), t * t * t, t)
    return select(apply("trunc", n * 0.5).eq(n * 0.5), size, -size)


def gamma(given: Expr, fma: bool) -> Expr:
    x = cast(given, F64)
    is_reflected = x < -GAMMA_SHIFT
    y = at_most(select(is_reflected, -x, x), 200)
    is_small, lift = y < STIRLING_START, select(x < -100, const(_LIFT, F64), 0)
    (near, above, below), (high, low) = _near_two(y), _long_stirling(y, fma)
    high, low = select(is_small, near, high), select(is_small, 0, low)
    above, below = select(is_small, above, 1), select(is_small, below, 1)
    power = exp(select(is_reflected, lift - high, high), select(is_reflected, -low, low))
    sine = _sine_over_pi(x)
    result = power * select(is_reflected, below, above)
    result /= select(is_reflected, above * sine * y, below)
    result *= select(x < -100, const(math.exp(-_LIFT), F64), 1)
    return cast(select(is_reflected & sine.eq(0), math.nan, result), given.type)


def lgamma(given: Expr) -> Expr:
    x = cast(given, F64)
    is_reflected = x < -GAMMA_SHIFT
    y = select(is_reflected, -x, x)
    is_small, (near, above, below) = y < STIRLING_START, _near_two(y)
    logarithm = log(select(is_small, abs(above * below), y))  # One of the two is 1.
    small = select(y < 2 - GAMMA_SHIFT, near - logarithm, near + logarithm)
    large = muladd(y - 0.5, logarithm - 1, _stirling_rest(y) + (_HALF_LOG_TAU - 0.5))
    result = select(is_small, small, large)
    result = select(is_reflected, -log(abs(_sine_over_pi(x) * y)) - result, result)
    is_pole = abs(x).eq(math.inf) | (is_reflected & apply("round", x).eq(x))
    return cast(select(is_pole, math.inf, result), given.type)
