"""Shapes foreach loops: one for each perfect nest, with the axis that walks memory last.

foreach j < n:
    foreach i < m:          ->      foreach i < m, j < n:
        store y[i, j]                   store y[i, j]
"""

from __future__ import annotations

from functools import partial

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.polynomial import slopes
from ..ir.types import I64

_INNER_LOOP_WEIGHT = 16
_SHORT = 4


def merge_nests(program: Program) -> None:
    """Afterwards every foreach has at least one axis."""
    walks.rewrite(program.body, merged)


def merged(loop: Statement) -> Body:
    if not isinstance(loop, nodes.Foreach):
        return [loop]
    if not loop.params and not loop.combiners:
        return loop.bodies[0]
    if not loop.params:
        loop.args, loop.params = [ir.const(1)], [ir.leaf(I64, "i", (0, 0))]
    inner = _only_loop_in(loop)
    if inner and inner.combiners == loop.combiners and _can_reorder(loop) and _can_reorder(inner):
        if not ir.dependencies(inner.args) & ir.dependencies(loop.params):
            loop.args, loop.params = loop.args + inner.args, loop.params + inner.params
            loop.bodies = inner.bodies
    return [loop]


def _only_loop_in(outer: nodes.Foreach) -> nodes.Foreach | None:
    match outer.bodies[0]:
        case [nodes.Foreach() as inner] if not outer.combiners:
            return inner
        case [nodes.Foreach() as inner, nodes.Yield(args=terms)] if terms == inner.results:
            return inner
    return None


def _can_reorder(loop: nodes.Foreach) -> bool:
    return walks.is_foreach(loop) and not (loop.ordered or loop.finds_position or loop.workers)


def order_axes(program: Program) -> None:
    for loop in walks.find(program.body, nodes.Foreach):
        if len(loop.params) > 1 and _can_reorder(loop):
            axes = reversed(range(len(loop.params)))  # a tie keeps the user's order
            best = min(axes, key=partial(_cost_as_last, loop))
            if not loop.args[best].equals(1):
                loop.args.append(loop.args.pop(best))
                loop.params = [*loop.params[:best], *loop.params[best + 1 :], loop.params[best]]


def _cost_as_last(loop: nodes.Foreach, axis: int) -> int:
    """A short axis fills few lanes, unless it has no jumps and so may merge with the next."""
    is_short = 1 < loop.args[axis].hi <= _SHORT
    return jumps(loop.bodies[0], loop.params[axis]) * (_SHORT if is_short else 1)


def jumps(body: Body, index: Expr) -> int:
    """How many accesses jump through memory as `index` steps. A write counts double."""
    total = 0
    for statement in body:
        if isinstance(statement, nodes.Access):
            step = slopes(statement.offset, [index], index.depends, bends=[])
            if step is None or step[0].lo < -1 or step[0].hi > 1:
                total += 1 if isinstance(statement, nodes.Load) else 2
        weight = _INNER_LOOP_WEIGHT if walks.is_loop(statement) else 1
        total += weight * sum(jumps(inner, index) for inner in statement.bodies)
    return total
