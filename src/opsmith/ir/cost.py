"""Rough costs of operations, in simple instructions. They guide choices, never results."""

from __future__ import annotations

from collections.abc import Iterable

from .expr import Expr

_COSTS = {
    **dict.fromkeys("div sqrt".split(), 8),
    **dict.fromkeys("exp exp2 floordiv mod fmod".split(), 14),
    **dict.fromkeys("expm1 log log2 log1p sigmoid tanh".split(), 28),
    **dict.fromkeys("sin cos tan erf atan2".split(), 40),
    **dict.fromkeys("asin acos atan sinh cosh asinh acosh atanh erfc".split(), 45),
    **dict.fromkeys("pow log10 cbrt".split(), 90),
    **dict.fromkeys("gamma lgamma".split(), 180),
    "hypot": 20,
    "bitcast": 0,
}


def cost(exprs: Iterable[Expr]) -> int:
    return sum(_COSTS.get(expr.op, 1) for expr in exprs)
