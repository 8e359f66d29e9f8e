"""The maths functions as branch-free arithmetic, which becomes inline vector code.

`tools/fit_polynomials.py` makes `coefficients.py`, and `tools/measure_ulp.py` measures the errors.
"""

from __future__ import annotations

from collections.abc import Callable

from ...ir.expr import Expr
from . import exponential, gamma, hyperbolic, logarithm, roots, trigonometry

_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "atan2": trigonometry.atan2,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    "lgamma": gamma.lgamma,
}
# These need exact products, which are made another way without fused multiply-add.
_EXACT_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "pow": logarithm.power,
    "log10": logarithm.log10,
    "erfc": exponential.erfc,
    "gamma": gamma.gamma,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "fmod": trigonometry.fmod,
}


def expand(op: str, args: tuple[Expr, ...], fma: bool) -> Expr | None:
    if op in _EXACT_FUNCTIONS:
        return _EXACT_FUNCTIONS[op](*args, fma=fma)
    return _FUNCTIONS[op](*args) if op in _FUNCTIONS else None
