"""What each of NumPy's ufuncs does to numbers, which already have the types of its loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import F64, I64, U64, integer
from .. import arithmetic, exact, maths
from ..errors import Mistake
from ..gradients import as_if
from ..machine import machine
from ..maths import isnan, where
from ..number import Number, stored_as, stored_type, truth

Kernel = Callable[..., Any]


def _comparison(op: str, is_swapped: bool = False) -> Kernel:
    def kernel(a: Number, b: Number) -> Any:
        a, b = (b, a) if is_swapped else (a, b)
        if a.type is b.type:
            return getattr(operator, op)(a, b)
        x, y = (ir.cast(side.expr, U64 if side.type is U64 else I64) for side in (a, b))
        return Number([exact.compare_integers(op, x, y)])

    return kernel


def _divmod(a: Number, b: Number) -> tuple[Any, Any]:
    if a.type.is_int:  # Both are 0 where the divisor is.
        return Number([a.expr // b.expr]), Number([a.expr % b.expr])
    return a // b, a % b


def _fmod(a: Number, b: Number) -> Any:
    if not a.type.is_int:
        return maths.fmod(a, b)
    rest = _divmod(a, b)[1]
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _power(base: Number, exponent: Number) -> Any:
    if not all(part.is_const for part in exponent.parts):
        return arithmetic.power(base, exponent)
    if exponent.known() == 0.5:
        return maths.sqrt(base)
    return arithmetic.power(base, exponent.known())


def _reciprocal(x: Number) -> Any:
    return where(abs(x) == 1, x, 0) if x.type.is_int else 1 / x


def _sign(x: Number) -> Any:
    negative = where(x < 0, -1, 0) if x.type.signed else 0
    return where(x > 0, 1, where(isnan(x), x, negative))


def _signbit(x: Number) -> Any:
    return maths.copysign(1, x) < 0


def _ignoring_nan(pick: Kernel) -> Kernel:
    return lambda a, b: where(isnan(a), b, where(isnan(b), a, pick(a, b)))


def _logaddexp(exp: Kernel, scale: float, a: Number, b: Number) -> Any:
    gap = where(a == b, 0, -abs(a - b))  # Two equal infinities have no difference.
    value = maths.maximum(a, b) + maths.log1p(exp(gap)) * scale

    def from_the_larger() -> Sequence[Expr]:
        high, low = where(a > b, a, b), where(a > b, b, a)
        smooth = high + maths.log1p(exp(low - high)) * scale
        return where(maths.isinf(value), value, smooth).parts  # type: ignore[no-any-return]

    return Number(as_if(value.parts, from_the_larger))


def _magnitude(x: Number) -> Expr:
    """An integer's, which even the lowest has without a sign."""
    return ir.cast(abs(x.expr), integer(x.type.bits, signed=False))


def _gcd(a: Number, b: Number) -> Number:
    def step(_: Expr, pair: list[Expr]) -> list[Expr]:
        x, y = pair
        return [ir.select(y.eq(0), x, y), x % y]

    longest = 3 * stored_type(a).bits // 2 + 2  # Consecutive Fibonacci numbers take the most steps.
    found, _ = machine().fold(ir.const(longest), [_magnitude(a), _magnitude(b)], step)
    return Number([found])


def _lcm(a: Number, b: Number) -> Number:
    return Number([_magnitude(a) // _gcd(a, b).expr * _magnitude(b)])


def _bit_count(x: Number) -> Number:
    bits = ir.cast(_magnitude(x), U64)
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    return Number([(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56])


def _nextafter(x: Number, towards: Number) -> Any:
    if x.narrow:
        raise Mistake(f"np.nextafter and np.spacing do not take {x.narrow}", "Use float32.")
    bits = maths.bitcast(x, integer(x.type.bits).name)
    moved = maths.bitcast(where((x < towards) == (x > 0), bits + 1, bits - 1), x.dtype)
    least = maths.copysign(maths.bitcast(stored_as(1, bits.type), x.dtype), towards)
    moved = where(x == towards, towards, where(x == 0, least, moved))
    return where(isnan(x) | isnan(towards), x + towards, moved)


def _spacing(x: Number) -> Any:
    outwards = stored_as(where(x < 0, -math.inf, math.inf), stored_type(x))
    return _nextafter(x, outwards) - x


def _power_of_two(exponent: Expr) -> Expr:
    return ir.build("bitcast", F64, ((exponent + 1023) << 52,))


def _ldexp(x: Number, exponent: Number) -> Number:
    """It scales in steps, of which only the last can round."""
    value, rest = ir.cast(x.expr, F64), ir.cast(exponent.expr, I64)
    for _ in range(2):
        step = ir.select(rest > 1023, 1023, ir.select(rest < -1022, -969, 0))
        value, rest = value * _power_of_two(step), rest - step
    return Number([value * _power_of_two(rest.max(-1022).min(1023))])


def _frexp(x: Number) -> tuple[Number, Number]:
    value = ir.cast(x.expr, F64)
    is_tiny = abs(value) < 2.0**-1022
    bits = ir.build("bitcast", I64, (ir.select(is_tiny, value * 2.0**64, value),))
    exponent = ((bits >> 52) & 0x7FF) - ir.select(is_tiny, 1086, 1022)
    fraction = ir.build("bitcast", F64, (bits & ~(0x7FF << 52) | 1022 << 52,))
    is_plain = value.ne(0) & (abs(value) < math.inf)
    return Number([ir.select(is_plain, fraction, value)]), Number(
        [ir.select(is_plain, exponent, 0)]
    )


def _modf(x: Number) -> tuple[Any, Any]:
    whole = maths.trunc(x)
    return maths.copysign(where(maths.isinf(x), 0, x - whole), x), whole


def _logical(op: Callable[[Expr, Expr], Expr]) -> Kernel:
    return lambda a, b: Number([op(truth(a), truth(b))])


COMPARISONS: dict[str, Kernel] = {
    "less": _comparison("lt"),
    "less_equal": _comparison("le"),
    "greater": _comparison("lt", is_swapped=True),
    "greater_equal": _comparison("le", is_swapped=True),
    "equal": _comparison("eq"),
    "not_equal": _comparison("ne"),
}

KERNELS: dict[str, Kernel] = {
    **COMPARISONS,
    **{
        name: getattr(maths, name.replace("arc", "a"))
        for name in """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh
        arcsin arccos arctan arcsinh arccosh arctanh arctan2 hypot copysign floor ceil trunc
        isnan isinf isfinite minimum maximum""".split()
    },
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "divmod": _divmod,
    "fmod": _fmod,
    "power": _power,
    "float_power": _power,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "conjugate": lambda x: x.conjugate(),
    "sign": _sign,
    "signbit": _signbit,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, where(x < 0, 0, _sign(x))),
    "rint": maths.round,
    "fmin": _ignoring_nan(maths.minimum),
    "fmax": _ignoring_nan(maths.maximum),
    "logaddexp": partial(_logaddexp, maths.exp, 1.0),
    "logaddexp2": partial(_logaddexp, maths.exp2, 1 / math.log(2)),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_count": _bit_count,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": lambda x: Number([~truth(x)]),
    "gcd": _gcd,
    "lcm": _lcm,
    "nextafter": _nextafter,
    "spacing": _spacing,
    "ldexp": _ldexp,
    "frexp": _frexp,
    "modf": _modf,
}
