"""The logarithms, and pow."""

from __future__ import annotations

import math
from fractions import Fraction

from ...ir.expr import Expr, apply, cast, const, select
from .coefficients import LN2, LN10
from .exponential import exp
from .floats import Pair, bits, exact_product, from_bits, muladd, ordered_sum, pieces, polynomial


def _split(x: Expr) -> tuple[Expr, Expr]:
    """n and f with x = 2**n * (1 + f), where 1 + f is within a factor of sqrt(2) of 1."""
    shift = x.type.precision - 1
    subnormal = x < 2.0 ** (1 - x.type.max_exponent)
    word = bits(select(subnormal, x * 2.0**shift, x), signed=True)
    n = (word - bits(const(math.sqrt(0.5), x.type), signed=True)) >> shift
    exponent = cast(n, x.type) - select(subnormal, const(shift, x.type), 0)
    return exponent, from_bits(word - (n << shift)) - 1


def _small_log1p(f: Expr) -> Expr:
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s), and 2 s = f - s f
    z = s * s
    return muladd(s, muladd(polynomial("log", z), z, -f), f)


def _ln2(x: Expr) -> list[float]:
    return pieces(LN2, x.type, [x.type.precision - 11, x.type.precision])


def _with_edges(x: Expr, result: Expr) -> Expr:
    edge = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, edge)


def log(x: Expr, correction: Expr | None = None) -> Expr:
    (n, f), (high, low) = _split(x), _ln2(x)
    small = _small_log1p(f) if correction is None else _small_log1p(f) + correction
    return _with_edges(x, muladd(n, high, muladd(n, low, small)))


def log2(x: Expr) -> Expr:
    n, f = _split(x)
    return _with_edges(x, muladd(_small_log1p(f), float(1 / LN2), n))


def log1p(x: Expr) -> Expr:
    rounded = x + 1
    return select(x.eq(0), x, log(rounded, (x - (rounded - 1)) / rounded))


def long_log(x: Expr, fma: bool) -> Pair:
    """log(x) to about 12 more bits than its type has, as exp magnifies the error."""
    (n, f), (ln2_high, ln2_low) = _split(x), _ln2(x)
    divisor, divisor_low = ordered_sum(const(2, x.type), f)
    inverse = 1 / divisor
    s = f * inverse
    product, product_low = exact_product(s, divisor, fma)
    s_low = muladd(-s, divisor_low, f - product - product_low) * inverse
    z, z_low = exact_product(s, s, fma)
    cube, cube_low = exact_product(z, s, fma)
    third, third_low = pieces(Fraction(2, 3), x.type, [x.type.precision] * 2)
    term, term_low = exact_product(cube, const(third, x.type), fma)
    term_low = muladd(muladd(z_low, s, cube_low), third, muladd(cube, third_low, term_low))
    small = muladd(cube * z, polynomial("long_log", z), term_low)
    small = muladd(s_low * 2, muladd(z, z + 1, 1), muladd(n, ln2_low, small))
    head, head_low = ordered_sum(s * 2, term)
    total, total_low = ordered_sum(n * ln2_high, head)
    return ordered_sum(total, small + head_low + total_low)


def log10(x: Expr, fma: bool) -> Expr:
    """Almost always correctly rounded, so that a power of ten gives a whole number."""
    (high, low), (factor, rest) = long_log(x, fma), pieces(1 / LN10, x.type, [x.type.precision] * 2)
    product, product_low = exact_product(high, const(factor, x.type), fma)
    return _with_edges(x, product + muladd(low, factor, muladd(high, rest, product_low)))


def power(x: Expr, y: Expr, fma: bool) -> Expr:
    size = abs(x)
    high, low = long_log(size, fma)
    product, product_low = exact_product(_with_edges(size, high), y, fma)
    result = exp(product, select(abs(product) < 800, muladd(low, y, product_low), 0))
    is_whole = apply("trunc", y).eq(y)
    is_odd = is_whole & apply("trunc", y * 0.5).ne(y * 0.5)
    result = select(is_odd, apply("copysign", result, x), result)
    result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return select(y.eq(0) | x.eq(1) | (x.eq(-1) & abs(y).eq(math.inf)), 1, result)
