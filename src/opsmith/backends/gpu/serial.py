"""Chooses what runs in order on a GPU: on the host, or on one thread of the device."""

from __future__ import annotations

import math
from dataclasses import replace

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import unravelled
from ...ir.nodes import Body, Program, Statement
from ...ir.rewriter import substituted
from ..reducers import reducer_for
from .target import Gpu


def needs_the_host(statement: Statement, target: Gpu) -> bool:
    """Whether it launches kernels or steers the host. Else one thread of the device may run it."""
    if isinstance(statement, nodes.Yield) or walks.escapes(statement):
        return True
    if any(map(is_reservation, walks.walk([statement]))):
        return True
    return any(_is_parallel(loop, target) for loop in walks.find([statement], nodes.Foreach))


def is_reservation(statement: Statement) -> bool:
    """Whether it asks for memory whose size plan does not know."""
    if isinstance(statement, nodes.Allocate):
        return statement.buffer.is_late or not statement.buffer.has_fixed_size
    return isinstance(statement, nodes.Grow)


def _is_parallel(loop: nodes.Foreach, target: Gpu) -> bool:
    if isinstance(loop, nodes.Launch) or walks.has_loops(loop.bodies[0]):
        return True
    return math.prod(max(n.hi, 0) for n in loop.args) > target.tuning.most_serial_iterations


def serialise(program: Program, only_ordered: bool) -> None:
    """Makes foreaches counted loops.

    foreach ordered i < m, j < n: ...       ->      for k < m * n: i, j = divmod(k, n); ...
    """

    def in_order(statement: Statement) -> Body:
        if walks.is_foreach(statement) and (statement.ordered or not only_ordered):
            ir.pool().location = statement.location
            return [_as_loop(statement, program.strict)]
        return [statement]

    walks.rewrite(program.body, in_order)


def _as_loop(loop: nodes.Foreach, strict: bool) -> Statement:
    count = math.prod((extent.max(0) for extent in loop.args), start=ir.const(1))

    def iteration(position: Expr) -> Body:
        indices = unravelled(position, loop.args)
        return substituted(loop.bodies[0], dict(zip(loop.params, indices, strict=True)))

    if not loop.combiners:
        return builder.fold(count, [], lambda position, _: (iteration(position), []))
    reducer = reducer_for(loop, strict, widens=False)

    def step(position: Expr, total: list[Expr]) -> tuple[Body, list[Expr]]:
        *body, last = iteration(position)
        term = reducer.step(reducer.start(), last.args, ir.const(0))
        return body, reducer.merge(total, reducer.widen(term, position))

    totals = builder.fold(count, reducer.empty(), step)
    finish = nodes.Block(results=loop.results)
    finish.bodies = [[totals, nodes.Exit(reducer.finish(totals.results), target=finish)]]
    return finish


def zero_host_arrays(program: Program, target: Gpu) -> None:
    """Has the device fill the local arrays that the host makes, which live in its memory.

    allocate a (64)     ->      allocate a (64) unzeroed; foreach i < 64: store a[i], 0
    """

    def visit(body: Body) -> None:
        for statement in body:
            if not isinstance(statement, nodes.Foreach) and needs_the_host(statement, target):
                for inner in statement.bodies:
                    visit(inner)
        add_zeroing_loops(body)

    visit(program.body)


def add_zeroing_loops(body: Body) -> None:
    """For the local arrays that the body itself allocates."""
    body[:] = [new for old in body for new in _with_zeroing_loop(old)]


def _with_zeroing_loop(statement: Statement) -> Body:
    if not (isinstance(statement, nodes.Allocate) and statement.zeroed):
        return [statement]
    buffer, ir.pool().location = statement.buffer, statement.location
    if buffer.role != "local":
        return [statement]
    zeros = [ir.const(0, buffer.type.component)] * buffer.type.components
    length = ir.const(buffer.local_bytes // buffer.type.size)
    loop = builder.foreach([length], lambda at: [nodes.Store([at, *zeros], buffer=buffer)])
    return [replace(statement, zeroed=False), loop]
