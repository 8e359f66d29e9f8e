"""Takes conditions apart."""

from __future__ import annotations

from .expr import Expr


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    """Conditions that all hold just where this one does."""
    found, pending = dict[Expr, None](), [condition]
    while pending:
        each = pending.pop()
        if each.op == "and":
            pending += each.args
        elif each.op == "not" and each.args[0].op == "or":
            pending += [~arg for arg in each.args[0].args]
        elif not each.equals(True):
            found[each] = None
    return tuple(found)
