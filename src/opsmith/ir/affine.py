"""Which int64 expressions are `base + slope * index + ...`. Wrapping does not spoil that."""

from __future__ import annotations

from collections.abc import Sequence

from .expr import Expr, const, operations, select
from .types import I64


def slopes(
    root: Expr, indices: Sequence[Expr], changing: int, bends: list[Expr] | None = None
) -> list[Expr] | None:
    """How much `root` grows with each index, if no leaf in `changing` affects that or the base.

    Given a list of `bends`, a clamped or wrapped index counts as straight, and is added to it.
    """
    flat = [const(0)] * len(indices)
    known: dict[Expr, list[Expr] | None] = {
        index: [const(int(other is index)) for other in indices] for index in indices
    }

    def of(expr: Expr) -> list[Expr] | None:
        return known.get(expr) if expr.depends & changing else flat

    for expr in operations([root], skip=lambda e: e.type is not I64 or not e.depends & changing):
        first, second = of(expr.args[expr.op == "select"]), of(expr.args[-1])
        if first is None or second is None:
            return None
        fixed = [arg for arg in expr.args if not arg.depends & changing]
        moving = first if second is flat else second
        pairs = zip(first, second, strict=True)
        if expr.op in ("add", "sub"):
            known[expr] = [a + b if expr.op == "add" else a - b for a, b in pairs]
        elif expr.op == "neg":
            known[expr] = [-slope for slope in moving]
        elif expr.op == "mul" and fixed:
            known[expr] = [slope * fixed[0] for slope in moving]
        elif expr.op == "shl" and second is flat:
            known[expr] = [slope << expr.args[1] for slope in moving]
        elif expr.op == "select" and expr.args[0] in fixed:
            known[expr] = [select(expr.args[0], a, b) for a, b in pairs]
        elif bends is not None and _is_bend(expr, fixed) and moving[0].equals(1):
            known[expr] = moving
            bends.append(expr)
    return of(root)


def _is_bend(expr: Expr, fixed: list[Expr]) -> bool:
    last = expr.args[-1]
    if expr.op == "and":  # a remainder by a power of two
        return last.is_const and last.value > 0 and (last.value + 1).bit_count() == 1
    return bool(fixed) and (expr.op in ("min", "max") or (expr.op == "mod" and last in fixed))
