"""Frees the `range` loops of a nest that have independent iterations, and moves the others inside.

    for k < p:                              foreach i < m:
        for i < m:                              foreach j < n:
            a = load x[i, k]        ->              for k < p:
            for j < n:                                  a = load x[i, k]
                y[i, j] += a * w[k, j]                  y[i, j] += a * w[k, j]

Each element gets the same updates in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...analysis.dependences import Dependences
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ..ranges import as_foreach, obstacle
from .rectangles import can_repeat, is_parallel

_MOST_ACCESSES = 32  # Every pair of them is tested.


def interchange(body: Body) -> list[Expr]:
    """Gives conditions for it to be right: a check that moved into a loop needs that to run."""
    conditions: list[Expr] = []
    changing = ir.dependencies(x for s in walks.walk(body) for x in s.params + s.results)

    def sunk(loop: nodes.For) -> Statement:
        if found := _last_foreach(loop.bodies[0][:-1], loop):
            inner, around = found
            moved = replace(loop, bodies=[[*around(inner.bodies[0]), loop.bodies[0][-1]]])
            swapped = replace(inner, bodies=[[moved]])
            is_invariant = not ir.dependencies(inner.args) & changing
            if is_invariant and Dependences(swapped).are_independent():
                if walks.find(around([]), nodes.Check, nodes.Bounds):
                    conditions.extend(extent > 0 for extent in inner.args)
                return replace(swapped, bodies=[[sunk(moved)]])
        return loop

    def visit(statement: Statement) -> Body:
        loop = freed(statement)
        return [sunk(loop) if isinstance(loop, nodes.For) and _only_updates_memory(loop) else loop]

    walks.rewrite(body, visit)
    return conditions


def freed(loop: Statement) -> Statement:
    """A foreach, if it is a counted loop with independent iterations."""
    return as_foreach(loop) if isinstance(loop, nodes.For) and not obstacle(loop) else loop


def _only_updates_memory(loop: nodes.For) -> bool:
    has_yield = bool(loop.bodies[0]) and isinstance(loop.bodies[0][-1], nodes.Yield)
    if loop.carried or not has_yield or not walks.runs_in_full(loop):
        return False
    is_short = len(walks.find([loop], nodes.Access)) <= _MOST_ACCESSES
    return is_short and not walks.find([loop], nodes.Atomic, nodes.Launch)


def _last_foreach(
    body: Body, loop: nodes.For
) -> tuple[nodes.Foreach, Callable[[Body], Body]] | None:
    """The loop that ends the body, and what gives the body with other statements in its place."""
    if not body or not can_repeat(body[:-1], loop):
        return None
    *before, last = body
    if is_parallel(last):
        return last, lambda inside: before + inside
    if (
        isinstance(last, nodes.If)
        and not last.bodies[1]
        and (found := _last_foreach(last.bodies[0], loop))
    ):
        inner, around = found
        return inner, lambda inside: [*before, replace(last, bodies=[around(inside), []])]
    return None
