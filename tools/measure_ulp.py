"""Measures the error of each maths function: `python tools/measure_ulp.py [SAMPLES]`.

float32 is compared with float64 arithmetic, and float64 with the C library's long double.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mpmath
import numpy as np

import opsmith as om
from opsmith.ir.evaluate import evaluate
from opsmith.ir.types import F64

Array = np.ndarray[Any, Any]

# The bounds that docs/language.md states, in units of the last place.
BOUNDS = {
    **{"exp": 1.5, "exp2": 1.5, "expm1": 2.5, "sigmoid": 3, "tanh": 3, "erf": 2},
    **{"log": 1.5, "log2": 2.5, "log1p": 2, "pow": 2, "sqrt": 0.5, "rsqrt": 1.5},
    **{"sin": 2.5, "cos": 2.5, "tan": 4, "atan2": 3},
    **{"asin": 4, "acos": 4, "atan": 3, "asinh": 3, "acosh": 3, "atanh": 3},
    **{"sinh": 2.5, "cosh": 2, "log10": 1, "cbrt": 1.5, "hypot": 1.5},
    **{"erfc": 5, "gamma": 8, "lgamma": 8},
}
BINARY = ("pow", "atan2", "hypot")
_SLOW_SAMPLES = 20_000


@om.op
def apply(function: om.Const[Callable], tensors: list[om.Tensor]):
    out = om.empty_like(tensors[0])
    for i in om.foreach(out.shape):
        out[i] = function(*[tensor[i] for tensor in tensors])
    return out


def _special(name: str, x: Array) -> Array:
    """NumPy lacks these. Python's own serve for float32, and at infinities, poles and the like."""

    def precise(value: float) -> Any:
        rough = evaluate(name, F64, F64, [value])
        if x.dtype == np.float64 or not math.isfinite(rough) or not 0 < abs(value) < 1e100:
            return rough
        found = getattr(mpmath, name.replace("lg", "logg"))(value).real if rough else rough
        return np.longdouble(mpmath.nstr(found, 24)) if found else rough

    with mpmath.workprec(80):
        return np.array([precise(float(value)) for value in x], x.dtype)


SPECIAL = "erf", "erfc", "gamma", "lgamma"
_REFERENCES: dict[str, Callable[..., Array]] = {
    **{name: partial(_special, name) for name in SPECIAL},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def samples(name: str, dtype: Any, count: int) -> Iterator[list[Array]]:
    """Any bits at all, the ranges where the function is hard, and every pair of special values."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    count = (
        min(count, _SLOW_SAMPLES * (1 if dtype == np.float64 else 10)) if name in SPECIAL else count
    )
    special = [
        0,
        0.5,
        1,
        2,
        3,
        1.5,
        np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        1 / info.eps,
    ]
    special = np.array([*special, *np.negative(special)], dtype)
    reach = np.log(float(info.max)) * 1.2
    near_quarter_turns = np.floor(2.0 ** random.uniform(0, 32, count)) * np.longdouble(
        "1.5707963267948966192313"
    )
    spreads = [
        np.frombuffer(random.bytes(count * info.bits // 8), dtype),
        *(random.uniform(-width, width, count) for width in (1, 4, 20, reach * 1.5)),
        2.0 ** random.uniform(-30, 32, count) * random.choice([-1, 1], count),
        near_quarter_turns,
    ]
    if name not in BINARY:
        yield from ([x.astype(dtype)] for x in (special, *spreads))
        return
    yield [grid.ravel() for grid in np.meshgrid(special, special)]
    for x in (spread.astype(dtype) for spread in spreads):
        yield [x, random.permutation(x)]
        yield [x, np.round(random.normal(0, 5, count)).astype(dtype)]
        yield [abs(x), (random.uniform(-reach, reach, count) / np.log(abs(x))).astype(dtype)]


def errors(got: Array, exact: Array) -> Array:
    """In ulp; infinite where a NaN, an infinity or the sign of a zero is wrong."""
    info, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    exponent = np.maximum(np.frexp(exact)[1] - info.nmant - 1, info.minexp - info.nmant)
    beyond = np.ldexp(
        exact.dtype.type(1), info.maxexp
    )  # where infinity stands, as a rounded number
    distance = abs(
        np.clip(got.astype(exact.dtype), -beyond, beyond) - np.clip(exact, -beyond, beyond)
    )
    error = np.nan_to_num(distance / np.ldexp(exact.dtype.type(1), exponent), nan=np.inf)
    error[
        (np.isinf(exact) & (got != exact)) | ((exact == 0) & (np.signbit(got) != np.signbit(exact)))
    ] = np.inf
    error[(np.isnan(got) & np.isnan(exact)) | (np.isinf(got) & (got == rounded))] = 0
    return error


def worst_error(name: str, dtype: Any, count: int) -> tuple[float, list[float]]:
    """The largest error found, and the arguments that give it."""
    wide = np.float64 if dtype == np.float32 else np.longdouble
    reference, worst = _REFERENCES.get(name) or getattr(np, name), (0.0, [0.0])
    with np.errstate(all="ignore"):
        for arguments in samples(name, dtype, count):
            exact = reference(*(x.astype(wide) for x in arguments))
            found = errors(apply(getattr(om, name), arguments), exact)
            if name == "lgamma":  # Its zeros below -2 are sums that cancel.
                found *= np.where(arguments[0] < -1, np.fmin(abs(exact) / 8, 1), 1)
            at = found.argmax()
            worst = max(worst, (float(found[at]), [float(x[at]) for x in arguments]))
    return worst


def main(count: int = 2_000_000) -> bool:
    is_wrong = False
    for name, bound in BOUNDS.items():
        found = [worst_error(name, dtype, count) for dtype in (np.float32, np.float64)]
        print(f"{name:8} bound {bound:<4}", *(f"{error:6.2f} at {at!s:50}" for error, at in found))
        is_wrong |= max(found)[0] > bound
    return is_wrong


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
