"""Keeps the terms of an outermost reduction, so that the loop that computes them is a parallel one.

s = sum(i, j: f(i, j))      ->      foreach i: t[i] = sum(j: f(i, j))
                                    s = sum(i: t[i])
"""

from __future__ import annotations

from dataclasses import replace

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import Element
from ...ir.nodes import Body, Program, Statement
from ...ir.rewriter import duplicated, like

_MOST_TERMS = 1 << 58  # Their size in bytes cannot wrap.


def can_keep_terms(loop: Statement, program: Program) -> bool:
    """Plan must be able to size the workspace, and the order of the terms must be free."""
    if not walks.is_foreach(loop) or not loop.combiners or loop not in program.body:
        return False
    earlier = program.body[: program.body.index(loop)]
    is_planned = not loop.args[0].depends & ~program.parameters and not any(
        map(walks.escapes, earlier)
    )
    return (
        is_planned
        and loop.args[0].hi <= _MOST_TERMS
        and not (program.strict or loop.ordered or loop.finds_position)
    )


def with_terms_kept(loop: nodes.Foreach) -> tuple[Body, Body, nodes.Foreach]:
    """The workspace's allocations, the loop that fills it, and the one that has the results."""
    ir.pool().location = loop.location
    shape = (ir.select(ir.all_of(n > 0 for n in loop.args[1:]), loop.args[0].max(0), 0),)
    buffers = [builder.new_buffer("terms", x.type, "workspace", shape) for x in loop.terms]

    def keep(row: Expr) -> Body:
        row.value = loop.params[0].value
        body, terms = loop.bodies[0][:-1], loop.terms
        if len(loop.params) > 1:
            terms = list(map(like, loop.results))
            body = [replace(loop, args=loop.args[1:], params=loop.params[1:], results=terms)]
        pairs = zip(buffers, terms, strict=True)
        stores = (nodes.Store.at(b, Element((row,), shape), [x]) for b, x in pairs)
        return duplicated([*body, *stores], {loop.params[0]: row})

    def read(row: Expr) -> Body:
        at = Element((row,), shape)
        loads = [nodes.Load.at(b, at, results=[ir.leaf(b.type)]) for b in buffers]
        return [*loads, nodes.Yield([load.results[0] for load in loads])]

    total = replace(builder.foreach(shape, read), results=loop.results, combiners=loop.combiners)
    allocations: Body = [nodes.Allocate(list(shape), buffer=buffer) for buffer in buffers]
    return allocations, [builder.foreach(shape, keep)], total
