"""Uses what `om.static` and `assert size == 3` establish: strides made of it become constants."""

from __future__ import annotations

from ..ir import nodes
from ..ir.builder import cloned
from ..ir.expr import Expr
from ..ir.nodes import Program


def propagate_constants(program: Program) -> None:
    for position in range(len(program.body)):
        statement = program.body[position]
        if isinstance(statement, nodes.Check) and (known := _equalities(statement.args[0])):
            program.body[position + 1 :] = cloned(program.body[position + 1 :], known)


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
