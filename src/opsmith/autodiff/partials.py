"""The derivative of each operation. At ties and kinks it is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ..ir import expr as ir
from ..ir.expr import Expr, apply, select
from ..ir.types import BOOL

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
# These give an infinity or a NaN for some modest operands.
_PARTIAL_FUNCTIONS = frozenset(
    "div sqrt log log2 log10 log1p pow asin acos acosh atanh fmod gamma lgamma".split()
)
_STEPS = frozenset("floor ceil trunc round".split())


class Partial(NamedTuple):
    """Of a result, along one operand. It counts only where the guard holds."""

    operand: Expr
    factor: Expr
    guard: Expr
    may_blow_up: bool


def _digamma(x: Expr) -> Expr:
    """By reflection, ten steps of the recurrence, and the asymptotic series."""
    low = x < 0.5
    y = select(low, 1 - x, x)
    far, series = y + 10, ir.const(0, x.type)
    for coefficient in 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12:
        series = (series + coefficient) / (far * far)
    value = apply("log", far) - 0.5 / far - series
    for k in range(10):
        value -= 1 / (y + k)
    return select(low, value - math.pi / apply("tan", math.pi * (x - apply("round", x))), value)


def _sign(x: Expr) -> Expr:
    return select(x > 0, ir.const(1, x.type), select(x < 0, ir.const(-1, x.type), 0))


def _unless_zero(divisor: Expr, dividend: Expr) -> Expr:
    return select(divisor.eq(0), 0, dividend / divisor)


def _over_squared_length(a: Expr, b: Expr) -> tuple[Expr, ...]:
    length = apply("hypot", a, b)  # Its square might overflow.
    return tuple(_unless_zero(length, _unless_zero(length, x)) for x in (a, b))


# Each takes the result and then the operands.
_FACTORS: dict[str, Callable[..., tuple[Expr | float | None, ...]]] = {
    "add": lambda *_: (1, 1),
    "sub": lambda *_: (1, -1),
    "neg": lambda *_: (-1,),
    "cast": lambda *_: (1,),
    "as_if": lambda *_: (None, 1),
    "select": lambda *_: (None, 1, 1),
    "mul": lambda _, a, b: (b, a),
    **dict.fromkeys(["fma", "muladd"], lambda _, a, b, c: (b, a, 1)),
    "div": lambda y, _, b: (1 / b, -y * (1 / b)),
    **dict.fromkeys(
        ["min", "max"], lambda y, a, b: (select(a.eq(b), ir.const(0.5, y.type), 1),) * 2
    ),
    "abs": lambda _, x: (_sign(x),),
    "copysign": lambda _, a, b: (_sign(a) * apply("copysign", 1, b), None),
    "fmod": lambda y, a, b: (1, -apply("round", (a - y) / b)),
    "sqrt": lambda y, _: (0.5 / y,),
    "cbrt": lambda y, _: (1 / (3 * y * y),),
    "hypot": lambda y, a, b: (_unless_zero(y, a), _unless_zero(y, b)),
    "pow": lambda y, a, b: (
        select(b.eq(0) & a.eq(0), 0, b * apply("pow", a, b - 1)),
        select(a.eq(0) & (b >= 0), 0, y * apply("log", a)),
    ),
    "exp": lambda y, _: (y,),
    "exp2": lambda y, _: (y * _LN2,),
    "expm1": lambda y, x: (apply("exp", x),),
    "log": lambda _, x: (1 / x,),
    "log2": lambda _, x: (1 / (x * _LN2),),
    "log10": lambda _, x: (1 / (x * _LN10),),
    "log1p": lambda _, x: (1 / (1 + x),),
    "sin": lambda _, x: (apply("cos", x),),
    "cos": lambda _, x: (-apply("sin", x),),
    "tan": lambda y, _: (1 + y * y,),
    "asin": lambda _, x: (1 / apply("sqrt", (1 - x) * (1 + x)),),
    "acos": lambda _, x: (-1 / apply("sqrt", (1 - x) * (1 + x)),),
    "atan": lambda _, x: (1 / (1 + x * x),),
    "atan2": lambda _, a, b: _over_squared_length(b, -a),
    "sinh": lambda _, x: (apply("cosh", x),),
    "cosh": lambda _, x: (apply("sinh", x),),
    "tanh": lambda y, _: (1 - y * y,),
    "asinh": lambda _, x: (1 / apply("hypot", x, 1),),
    "acosh": lambda _, x: (1 / (apply("sqrt", x - 1) * apply("sqrt", x + 1)),),
    "atanh": lambda _, x: (1 / ((1 - x) * (1 + x)),),
    "sigmoid": lambda y, _: (y * (1 - y),),
    "erf": lambda _, x: (_ERF * apply("exp", -(x * x)),),
    "erfc": lambda _, x: (-_ERF * apply("exp", -(x * x)),),
    "gamma": lambda y, x: (y * _digamma(x),),
    "lgamma": lambda _, x: (_digamma(x),),
}


def sources(expr: Expr) -> tuple[Expr, ...]:
    """The operands that it varies with. An integer counts, as it may hold a float's bits."""
    changes_kind = expr.op == "cast" and expr.type.kind is not expr.args[0].type.kind
    if expr.type is BOOL or expr.op in _STEPS or changes_kind:
        return ()
    if expr.op == "copysign":
        return expr.args[:1]
    return expr.args[1:] if expr.op in ("select", "as_if") else expr.args


def _guards(expr: Expr) -> list[Expr]:
    always, a, b = ir.const(True, BOOL), expr.args[0], expr.args[-1]
    if expr.op == "select":
        return [always, a, ~a]
    if expr.op in ("min", "max"):
        return [~(a < b), ~(b < a)][:: 1 if expr.op == "max" else -1]
    return [always] * len(expr.args)


def partials(expr: Expr) -> list[Partial]:
    """Their factors have the type in which the expression computes."""
    ir.pool().location, type, found = expr.location, expr.type.computed_as, []
    factors = _FACTORS[expr.op](expr, *expr.args)
    for operand, given, guard in zip(expr.args, factors, _guards(expr), strict=True):
        if given is not None:
            factor = ir.cast(given, type) if isinstance(given, Expr) else ir.const(given, type)
            found.append(Partial(operand, factor, guard, _may_blow_up(expr.op, factor)))
    return found


def _may_blow_up(op: str, factor: Expr) -> bool:
    if op in ("mul", "fma", "muladd"):  # Testing every product would keep it out of the tiles.
        return any(step.op in _PARTIAL_FUNCTIONS for step in ir.operations([factor]))
    return not factor.is_const and op not in ("min", "max", "abs", "copysign")


def scaled(change: Expr, factor: Expr, keeps_zero: bool) -> Expr:
    """With `keeps_zero`, no change gives none even if the factor is infinite or NaN.

    The factor is what gives way, so the product's own derivative is right where that is finite.
    """
    if factor.equals(-1):
        return -change
    if keeps_zero and not (change.is_const and change.value):
        factor = unless_ignored(factor, change)
    return change * factor


def unless_ignored(value: Expr, weight: Expr) -> Expr:
    """The value, or 0 if it is infinite or NaN and its weight is 0."""
    return select(weight.ne(0) | (abs(value) < math.inf), value, 0)
