"""Bounds on the value of an integer or boolean expression, from those of its operands."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .expr import Expr

Interval = tuple[int, int]


def interval(expr: Expr) -> Interval:
    return exact_interval(expr) or (expr.type.lowest, expr.type.highest)


def exact_interval(expr: Expr) -> Interval | None:
    """The operation's bounds, or None unless it is known not to wrap."""
    if expr.args[-1].type.is_float:
        return None
    bounds = _unbounded(expr)
    if bounds and expr.type.lowest <= bounds[0] and bounds[1] <= expr.type.highest:
        return bounds
    return None


def _unbounded(expr: Expr) -> Interval | None:
    a, b = expr.args[0], expr.args[-1]
    match expr.op:
        case "add":
            return a.lo + b.lo, a.hi + b.hi
        case "sub":
            return a.lo - b.hi, a.hi - b.lo
        case "neg":
            return -a.hi, -a.lo
        case "mul":
            corners = a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi
            return min(corners), max(corners)
        case "abs":
            return max(a.lo, -a.hi, 0), max(-a.lo, a.hi)
        case "min":
            return min(a.lo, b.lo), min(a.hi, b.hi)
        case "max":
            return max(a.lo, b.lo), max(a.hi, b.hi)
        case "select":
            return min(expr.args[1].lo, b.lo), max(expr.args[1].hi, b.hi)
        case "cast":
            return int(a.lo), int(a.hi)
        case "floordiv" if b.lo > 0:
            return min(a.lo // b.lo, a.lo // b.hi), max(a.hi // b.lo, a.hi // b.hi)
        case "mod" if b.lo >= 0:
            return 0, max(b.hi - 1, 0)
        case "shr" if b.is_const and 0 <= b.value < b.type.bits:
            return a.lo >> b.value, a.hi >> b.value
        case "and" if max(a.lo, b.lo) >= 0:
            return 0, min(side.hi for side in (a, b) if side.lo >= 0)
        case "lt":
            return a.hi < b.lo, a.lo < b.hi
        case "le":
            return a.hi <= b.lo, a.lo <= b.hi
        case "eq" | "ne" if a.hi < b.lo or b.hi < a.lo:
            return expr.op == "ne", expr.op == "ne"
    return None
