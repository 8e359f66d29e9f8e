"""exp and the functions that are built on it."""

from __future__ import annotations

from ...ir.expr import Expr, apply, select
from .coefficients import ERF_CENTRE, ERF_END, ERF_SPLIT, ERFC_CENTRE, ERFC_END, LN2
from .floats import (
    at_least,
    at_most,
    bits,
    by_type,
    exact_product,
    from_bits,
    muladd,
    pieces,
    polynomial,
    shifter,
)


def _reduce(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """With x = n ln 2 + r: a word with n + bias in its low bits, and r."""
    magic = shifter(x.type) + bias
    shifted = muladd(x, float(1 / LN2), magic)
    n = shifted - magic
    high, low = pieces(LN2, x.type, [x.type.precision - 11, x.type.precision])
    return bits(shifted), muladd(n, -low, muladd(n, -high, x))


def _power_of_two(biased: Expr) -> Expr:
    return from_bits(biased << (23 if biased.type.bits == 32 else 52))


def _scaled(r: Expr, twice_biased: Expr) -> Expr:
    """exp(r) * 2**n. Two factors reach both infinity and the subnormals."""
    half = twice_biased >> 1
    near_one = muladd(muladd(polynomial("exp", r), r, 1), r, 1)
    return near_one * _power_of_two(half) * _power_of_two(twice_biased - half)


def _small_expm1(r: Expr) -> Expr:
    return muladd(polynomial("exp", r), r * r, r)


def exp(x: Expr, correction: Expr | None = None) -> Expr:
    word, r = _reduce(at_most(x, by_type(x, 89, 710)), 2 * x.type.max_exponent)
    result = _scaled(r if correction is None else r + correction, word)
    return select(x < by_type(x, -104, -746), 0, result)


def half_exp(size: Expr) -> Expr:
    """exp(size) / 2 of what is not negative. It may fit where exp itself does not."""
    word, r = _reduce(at_most(size, by_type(size, 90, 711)), 2 * size.type.max_exponent - 1)
    return _scaled(r, word)


def exp2(x: Expr) -> Expr:
    magic = shifter(x.type) + 2 * x.type.max_exponent
    clamped = at_most(x, x.type.max_exponent + 2)
    shifted = clamped + magic
    result = _scaled((clamped - (shifted - magic)) * float(LN2), bits(shifted))
    return select(x < by_type(x, -151, -1076), 0, result)


def expm1(x: Expr) -> Expr:
    word, r = _reduce(at_least(at_most(x, by_type(x, 89, 710)), -40), x.type.max_exponent - 1)
    half = _power_of_two(word)  # 2**n itself could overflow before the result does
    return select(abs(x) < 2.0**-60, x, muladd(half, _small_expm1(r), half - 0.5) * 2)


def tanh(x: Expr) -> Expr:
    """From expm1(2 |x|). Saturation hides the error of reducing by a rounded ln 2."""
    size, magic = at_most(abs(x), by_type(x, 10, 20)), shifter(x.type) + x.type.max_exponent
    shifted = muladd(size, float(2 / LN2), magic)
    r, scale = muladd(shifted - magic, float(-LN2 / 2), size), _power_of_two(bits(shifted))
    small = muladd(polynomial("exp", r, stretch=2), r * r, r)  # this and the next are halved
    grown = muladd(scale, small, muladd(scale, 0.5, -0.5))
    return from_bits(bits(grown / (grown + 1)) | bits(x) & 1 << x.type.bits - 1)


def sigmoid(x: Expr) -> Expr:
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (small + 1)


def erf(x: Expr) -> Expr:
    size = at_most(abs(x), ERF_END[x.type.bits])
    # erfc is small here, and far from underflow, so a short form of exp2 is enough.
    power = polynomial("log2_erfc", size - ERF_CENTRE[x.type.bits])
    shifted = power + (magic := shifter(x.type) + x.type.max_exponent)
    r = power - (shifted - magic)
    far = muladd(muladd(polynomial("short_exp2", r), r, 1), -_power_of_two(bits(shifted)), 1)
    near = muladd(polynomial("erf", x * x), x, x)
    return select(size < ERF_SPLIT, near, apply("copysign", far, x))


def erfc(x: Expr, fma: bool) -> Expr:
    """exp(x**2) erfc(x) (1 + 2 x) stays near 1, and is smooth in (x - c) / (x + c)."""
    size = at_most(abs(x), ERFC_END[x.type.bits])
    square, square_low = exact_product(size, size, fma)
    inverse = 1 / (size + ERFC_CENTRE)
    smooth = muladd(polynomial("erfc", (size - ERFC_CENTRE) * inverse), size * inverse, 1)
    tail = exp(-square, -square_low) * (smooth / muladd(size, 2, 1))
    return select(x < 0, 2 - tail, tail)
