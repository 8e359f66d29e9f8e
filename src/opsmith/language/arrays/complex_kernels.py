"""The ufuncs of complex numbers, which are ordered by their real and then imaginary parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import maths
from ..gradients import as_if
from ..maths import isnan, sqrt, where
from ..number import Number

Kernel = Callable[..., Any]


def _complex(real: Any, imag: Any) -> Number:
    return Number([real.expr, imag.expr])


def _turned(function: Kernel) -> Kernel:
    """From a hyperbolic function to the circular one: -i f(iz)."""

    def kernel(z: Number) -> Number:
        w = function(_complex(-z.imag, z.real))
        return _complex(w.imag, -w.real)

    return kernel


def _sinh(z: Number) -> Number:
    return _complex(maths.sinh(z.real) * maths.cos(z.imag), maths.cosh(z.real) * maths.sin(z.imag))


def _cosh(z: Number) -> Number:
    return _complex(maths.cosh(z.real) * maths.cos(z.imag), maths.sinh(z.real) * maths.sin(z.imag))


def _tanh(z: Number) -> Number:
    """This and the inverse functions follow Kahan's formulas, which respect the branch cuts."""
    slope, height = maths.tan(z.imag), maths.sinh(maths.minimum(maths.maximum(z.real, -40), 40))
    scale = 1 + slope * slope
    whole = 1 / scale + height * height
    return _complex(height * sqrt(1 + height * height) / whole, slope / scale / whole)


def _roots_around_one(z: Number) -> tuple[Number, Number]:
    return sqrt(_complex(1 - z.real, -z.imag)), sqrt(_complex(1 + z.real, z.imag))


def _arcsin(z: Number) -> Number:
    a, b = _roots_around_one(z)
    real = maths.atan2(z.real, a.real * b.real - a.imag * b.imag)
    return _complex(real, maths.asinh(a.real * b.imag - a.imag * b.real))


def _arccos(z: Number) -> Number:
    a, b = _roots_around_one(z)
    return _complex(2 * maths.atan2(a.real, b.real), maths.asinh(b.real * a.imag - b.imag * a.real))


def _arccosh(z: Number) -> Number:
    w = _arccos(z)
    parts = abs(w.imag).expr, maths.copysign(w.real, z.imag).expr
    return Number(as_if(parts, lambda: maths.log(z + sqrt(z + 1) * sqrt(z - 1)).parts))


def _arctanh(z: Number) -> Number:
    x, y = abs(z.real), z.imag
    gap = maths.hypot(1 - x, y)
    near_pole = (maths.log(maths.hypot(1 + x, y)) - maths.log(gap)) / 2
    real = where(gap < 1e-3, near_pole, maths.log1p(4 * x / (gap * gap)) / 4)
    w = _complex(maths.copysign(real, z.real), maths.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)
    return Number(as_if(w.parts, lambda: ((maths.log(1 + z) - maths.log(1 - z)) / 2).parts))


def _expm1(z: Number) -> Number:
    half = maths.sin(z.imag / 2)
    real = maths.expm1(z.real) * maths.cos(z.imag) - 2 * half * half
    return _complex(real, maths.exp(z.real) * maths.sin(z.imag))


def _precedes(or_equals: bool, a: Number, b: Number) -> Any:
    last = a.imag <= b.imag if or_equals else a.imag < b.imag
    return (a.real < b.real) & ~isnan(a.imag) & ~isnan(b.imag) | (a.real == b.real) & last


def _extreme(is_lower: bool, keeps_nan: bool, a: Number, b: Number) -> Any:
    is_first = _precedes(True, a, b) if is_lower else _precedes(True, b, a)
    return where(is_first | isnan(a if keeps_nan else b), a, b)


COMPLEX_KERNELS: dict[str, Kernel] = {
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(_complex(-z.imag, z.real)),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "exp2": lambda z: maths.exp(z * math.log(2)),
    "expm1": _expm1,
    "log2": lambda z: maths.log(z) / math.log(2),
    "log10": lambda z: maths.log(z) / math.log(10),
    "log1p": lambda z: maths.log(_complex(1 + z.real, z.imag)),
    "rint": lambda z: _complex(maths.round(z.real), maths.round(z.imag)),
    "sign": lambda z: where(z == 0, z, z / abs(z)),
    "less": partial(_precedes, False),
    "less_equal": partial(_precedes, True),
    "greater": lambda a, b: _precedes(False, b, a),
    "greater_equal": lambda a, b: _precedes(True, b, a),
    "minimum": partial(_extreme, True, True),
    "maximum": partial(_extreme, False, True),
    "fmin": partial(_extreme, True, False),
    "fmax": partial(_extreme, False, False),
}
