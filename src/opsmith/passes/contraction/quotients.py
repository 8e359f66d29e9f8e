"""Splits an axis whose index is divided, so that the quotient and the remainder are axes.

foreach o < n:                          foreach g < n // m, r < m:
    f(x[o // m], w[o])          ->          f(x[g], w[g * m + r])
"""

from __future__ import annotations

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body
from ...ir.rewriter import substituted
from .rectangles import is_parallel


def has_quotients(loop: nodes.Statement) -> bool:
    changing = walks.bound_in(loop)
    axes = ((s, index) for s in walks.walk([loop]) for index, _ in walks.axes(s))
    return any(_divisor(index, s.bodies[0], changing) for s, index in axes)


def split_quotients(body: Body) -> list[Expr]:
    """Gives the conditions for that to be right, which can be tested before the body."""
    changing = ir.dependencies(x for s in walks.walk(body) for x in s.params + s.results)
    conditions = []
    for place in reversed(list(walks.places(body))):
        loop = place.statement
        for index, extent in walks.axes(loop) if is_parallel(loop) else ():
            divisor = _divisor(index, loop.bodies[0], changing)
            if divisor and not extent.depends & changing:
                ir.pool().location = loop.location
                conditions.append((divisor > 0) & (extent % divisor).eq(0))
                _split(loop, index, divisor)
                changing |= ir.dependencies(loop.params)
    return conditions


def _divisor(index: Expr, body: Body, changing: int) -> Expr | None:
    """The first by which the index is divided, to find an element."""
    loads = walks.find(body, nodes.Load)
    for expr in ir.operations(x for load in loads for x in load.element.indices):
        dividend, amount = expr.args[0], expr.args[-1]
        if dividend is index and not amount.depends & changing:
            if expr.op == "floordiv":
                return amount
            if expr.op == "shr" and amount.is_const and amount.value < 32:
                return ir.const(1) << amount
    return None


def _split(loop: nodes.Statement, index: Expr, divisor: Expr) -> None:
    position = loop.params.index(index)
    inner = builder.bounded(divisor, max(loop.args[position].hi, divisor.lo)).max(1)
    extents = [loop.args[position] // inner, inner]
    quotient, remainder = indices = list(map(builder.index_below, extents))
    quotient.value, remainder.value = f"{index.value}'s group", f"{index.value} in its group"
    values = {index // divisor: quotient, index % divisor: remainder}
    values = {old: new for old, new in values.items() if not old.is_const}
    loop.bodies = [substituted(loop.bodies[0], values | {index: quotient * inner + remainder})]
    loop.args[position : position + 1], loop.params[position : position + 1] = extents, indices
