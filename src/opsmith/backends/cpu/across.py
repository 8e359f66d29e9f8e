"""Combines the lanes of vectors into scalars."""

from __future__ import annotations

from collections.abc import Callable

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.types import BOOL
from .emitter import Emitter, handles
from .values import Values


def across_lanes(
    values: Values, state: list[Expr], combine: Callable[[list[Expr], list[Expr]], list[Expr]]
) -> list[Expr]:
    """Combine the upper half of the lanes with the lower, until one is left."""
    many, parts = values.many, values.parts

    def vectors(row: list[str]) -> list[Expr]:
        return [values.fresh(x.type, [part]) for x, part in zip(state, row, strict=True)]

    rows = [list(row) for row in zip(*map(values.vector, state), strict=True)]
    values.parts = 1
    states = list(map(vectors, rows))
    while half := len(states) // 2:
        states = [*map(combine, states[:half], states[half:]), *states[2 * half :]]
    (last,), distance = states, many.lanes
    while distance := distance // 2:
        pattern = [k ^ distance for k in range(many.lanes)]
        swapped = [many.shuffle(many.type(x.type), values.vector(x)[0], pattern) for x in last]
        last = combine(last, vectors(swapped))
    firsts = [values.fresh(x.type, many.first_lane(values.vector(x)[0], x.type)) for x in last]
    values.parts = parts
    return firsts


@handles(nodes.Across)
def _across(e: Emitter, statement: nodes.Across) -> None:
    values, (term,), op = e.values, statement.args, statement.op
    if term.type is BOOL:
        result = (values.any if op == "or" else values.all)(values.vector(term))
    else:
        (total,) = across_lanes(values, [term], lambda a, b: [ir.apply(op, a[0], b[0])])
        result = values.scalar(total)
    values.bind(statement.results[0], result)
