"""Substitutes the sizes that `om.static` or an `assert` has fixed, in all that follows the check.

Extents and strides that are made of such a size then become constants.

    check n == 3                check n == 3
    foreach i < n        ->     foreach i < 3
"""

from __future__ import annotations

from ..ir import nodes
from ..ir.expr import Expr
from ..ir.nodes import Program
from ..ir.rewriter import substituted


def propagate_constants(program: Program) -> None:
    # The rest of the body is replaced as this goes, and may lose checks that now always hold.
    for position, statement in enumerate(program.body):
        if isinstance(statement, nodes.Check) and (known := _equalities(statement.args[0])):
            program.body[position + 1 :] = substituted(program.body[position + 1 :], known)


def _equalities(condition: Expr) -> dict[Expr, Expr]:
    known, pending = {}, [condition]
    while pending:
        condition = pending.pop()
        if condition.op == "and":
            pending += condition.args
        elif condition.op == "eq" and condition.args[0].type.is_int:
            value, constant = condition.args
            if value.op == "leaf" and constant.is_const:
                known[value] = constant
    return known
