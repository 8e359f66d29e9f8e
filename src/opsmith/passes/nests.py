"""Shapes foreach loops: one for each perfect nest, with the axis that walks memory last.

foreach j < n:
    foreach i < m:          ->      foreach i < m, j < n:
        store y[i * n + j]              store y[i * n + j]
"""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes
from ..ir.affine import slopes
from ..ir.expr import Expr
from ..ir.nodes import Body, Program
from ..ir.types import I64

_INNER_LOOP_WEIGHT = 16


def merge_nests(program: Program) -> None:
    """Afterwards every foreach has at least one axis."""
    _merge_in(program.body)


def _merge_in(body: Body) -> None:
    result: Body = []
    for statement in body:
        for inner in statement.bodies:
            _merge_in(inner)
        if isinstance(statement, nodes.Foreach):
            if not statement.params and not statement.reduction:
                result += statement.bodies[0]
                continue
            if not statement.params:
                statement.args, statement.params = [ir.const(1)], [ir.leaf(I64, "i", (0, 0))]
            _absorb_inner(statement)
        result.append(statement)
    body[:] = result


def _absorb_inner(outer: nodes.Foreach) -> None:
    inner, rest = next(iter(outer.bodies[0]), None), outer.bodies[0][1:]
    if not isinstance(inner, nodes.Foreach) or inner.reduction != outer.reduction:
        return
    if not _can_reorder(outer) or not _can_reorder(inner):
        return
    passes_on = [(type(s), s.args) for s in rest] == [(nodes.Yield, inner.results)] * bool(
        outer.results
    )
    if passes_on and not ir.dependencies(inner.args) & ir.dependencies(outer.params):
        outer.args, outer.params = outer.args + inner.args, outer.params + inner.params
        outer.bodies = inner.bodies


def _can_reorder(loop: nodes.Foreach) -> bool:
    return (
        nodes.is_foreach(loop) and not loop.ordered and loop.reduction not in ("argmin", "argmax")
    )


def order_axes(program: Program) -> None:
    for loop in nodes.walk(program.body):
        if isinstance(loop, nodes.Foreach) and len(loop.params) > 1 and _can_reorder(loop):
            axes = reversed(range(len(loop.params)))  # a tie keeps the user's order
            best = min(axes, key=lambda axis: jumps(loop.bodies[0], loop.params[axis]))
            if not loop.args[best].equals(1):
                loop.args.append(loop.args.pop(best))
                loop.params = [*loop.params[:best], *loop.params[best + 1 :], loop.params[best]]


def jumps(body: Body, index: Expr) -> int:
    """How many accesses jump through memory as `index` steps. A write counts double."""
    total = 0
    for statement in body:
        if isinstance(statement, nodes.Access):
            step = slopes(statement.offset, [index], index.depends, bends=[])
            if step is None or step[0].lo < -1 or step[0].hi > 1:
                total += 1 if isinstance(statement, nodes.Load) else 2
        weight = _INNER_LOOP_WEIGHT if nodes.is_loop(statement) else 1
        total += weight * sum(jumps(inner, index) for inner in statement.bodies)
    return total
