"""What each operation means, on Python numbers: constant folding and the interpreter use this.

Every operation is total. Integer division by zero gives 0; the frontend checks for it apart.
"""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from ..forks import COMPILER_LOCK
from .types import BF16, BOOL, F32, F64, I8, I16, U8, Type


@cache
def numpy_dtype(type: Type) -> np.dtype[Any]:
    if type is BF16:
        with COMPILER_LOCK:
            import ml_dtypes  # only now, as it takes most of a second

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(type.name)


def fit(value: Any, type: Type) -> Any:
    """Wrap an integer or round a real number, once, to `type`."""
    if type is BOOL:
        return bool(value)
    if type.is_int:
        return (int(value) - type.lowest) % (1 << type.bits) + type.lowest
    if isinstance(value, float):
        if type is F32:
            return ctypes.c_float(value).value
        if type is F64 or value == 0 or not math.isfinite(value):
            return value
    return _round_exactly(Fraction(value), type)


def _round_exactly(value: Fraction, type: Type) -> float:
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, 1 - type.max_exponent) - type.precision + 1)
    rounded = round(size / step) * step
    result = math.inf if rounded >= 2 ** (type.max_exponent + 1) else float(rounded)
    return -result if value < 0 else result


def _cast(value: Any, type: Type) -> Any:
    if type.is_int and isinstance(value, float):
        return 0 if math.isnan(value) else int(max(type.lowest, min(type.highest, value)))
    return fit(value, type)


def _fma(a: float, b: float, c: float) -> Any:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    return Fraction(a) * Fraction(b) + Fraction(c) or a * b + c  # a zero keeps IEEE's sign


def _ieee(function: Callable[..., Any]) -> Callable[..., float]:
    def quiet(*values: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*map(np.float64, values)))

    return quiet


def _sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return (1 if x >= 0 else small) / (1 + small)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


# Each of these takes an int32 and two more that hold several narrow integers of these types. It
# adds the products of corresponding ones to the first.
DOTS = {
    "dot.i8.u8": (I8, U8),
    "dot.u8.i8": (U8, I8),
    "dot.i8.i8": (I8, I8),
    "dot.u8.u8": (U8, U8),
    "dot.i16.i16": (I16, I16),
}


def _dot(left: Type, right: Type, total: int, a: int, b: int) -> int:
    shifts = range(0, 32, left.bits)
    return total + sum(int(fit(a >> n, left) * fit(b >> n, right)) for n in shifts)


_divide = _ieee(np.divide)

_COMMON: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg abs lt le eq ne xor".split()},
    "and": operator.and_,
    "or": operator.or_,
    "min": lambda a, b: b if b < a or b != b else a,
    "max": lambda a, b: b if b > a or b != b else a,
    "select": lambda condition, a, b: a if condition else b,
}
_INTEGER: dict[str, Callable[..., Any]] = {
    **_COMMON,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "pow": lambda a, b: pow(a, max(b, 0), 1 << 64),
    **{name: partial(_dot, *types) for name, types in DOTS.items()},
}
_FLOAT: dict[str, Callable[..., Any]] = {
    **_COMMON,
    **{
        name: _ieee(getattr(np, "arc" + name[1:] if name[0] == "a" else name))
        for name in """exp exp2 expm1 log log2 log1p sqrt sin cos tan tanh
        floor ceil trunc fmod asin acos atan sinh cosh asinh acosh atanh log10 cbrt hypot""".split()
    },
    "div": lambda a, b: a / b if b else _divide(a, b),
    "round": _ieee(np.rint),
    "pow": _ieee(operator.pow),
    "atan2": math.atan2,
    "copysign": math.copysign,
    "erf": math.erf,
    "erfc": math.erfc,
    "gamma": _gamma,
    "lgamma": _lgamma,
    "sigmoid": _sigmoid,
    "as_if": lambda value, _: value,  # Only a derivative has one, and follows the second operand.
    "fma": _fma,
    "muladd": _fma,  # a * b + c, rounded once or twice as the target prefers
}


def evaluate(op: str, type: Type, source: Type, values: list[Any]) -> Any:
    """Apply `op` to `values`, the last of which has type `source`, for a result of `type`."""
    if op == "cast":
        return _cast(values[0], type)
    if op == "bitcast":
        with np.errstate(all="ignore"):
            return np.array(values[0], numpy_dtype(source)).view(numpy_dtype(type)).item()
    return fit((_FLOAT if source.is_float else _INTEGER)[op](*values), type)


def identity(reduction: str, type: Type) -> Any:
    """The term that leaves a reduction's result as it is."""
    if reduction == "all" and type.is_int:  # On integers, that and "any" are bitwise.
        return fit(-1, type)
    if not reduction.endswith(("min", "max")):
        return reduction in ("prod", "all")
    if type.is_float:
        return math.inf if reduction.endswith("min") else -math.inf
    return type.highest if reduction.endswith("min") else type.lowest
