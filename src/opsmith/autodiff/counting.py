"""Gives a count to each loop that an exit ends, so that it can be run backwards.

                                    n = a rehearsal, which counts the whole iterations
loop:                       ->      for k < n: a; b
    a; if c: exit; b                a; exit
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.nodes import Body, Statement
from ..ir.rewriter import like
from ..ir.types import I64
from .function import Copier
from .rehearsal import rehearsal


def counted(loop: nodes.Sequential) -> Body:
    block = nodes.Block(results=[ir.leaf(I64, "count", (0, loop.counter.hi))])
    (count,), (trial,) = block.results, Copier({}).body([loop])
    for exit in walks.escapes(trial):
        exit.args, exit.target = trial.params[:1], block
    block.bodies = [[trial]]
    if isinstance(loop, nodes.For):
        block.bodies[0].append(nodes.Exit([loop.count.max(0)], target=block))
    results = loop.results or list(map(like, loop.carried))
    values = dict(zip(loop.params, [count, *results], strict=True))
    outside = {exit.target for exit in walks.escapes(loop)}
    last = _without(Copier(values).body(loop.bodies[0]), set(), end_is_barred=True)
    usual = _without(loop.bodies[0], outside, end_is_barred=False)
    steps = usual or [nodes.Yield(loop.carried)]
    whole = nodes.For([*loop.start, count], results, loop.params, [steps], loop.location)
    if isinstance(loop, nodes.For):
        last = builder.when(count < loop.count, last or [])
    return [*rehearsal(block), whole, *(last or [])]


def _without(body: Body, barred: set[nodes.Block], end_is_barred: bool) -> Body | None:
    """Only the paths that neither leave for a barred block nor get to a barred end, if any does.

    The tests that chose those go too, so rounding cannot make it differ from its rehearsal.
    """
    rest: Body | None = None if end_is_barred else []
    for statement in reversed(body):
        if isinstance(statement, nodes.Exit):
            rest = None if statement.target in barred else [statement]
        elif walks.always_fails(statement):
            rest = [statement]
        elif isinstance(statement, nodes.If | nodes.Block) and walks.escapes(statement):
            own = _choice_without(statement, barred, rest is None)
            rest = None if own is None else own + (rest or [] if walks.falls_through(own) else [])
        elif rest is not None:
            rest = [statement, *rest]
    return rest


def _choice_without(statement: Statement, barred: set[nodes.Block], ends: bool) -> Body | None:
    if isinstance(statement, nodes.Block):
        inner = _without(statement.bodies[0], barred | {statement} if ends else barred, ends)
        statement.bodies = [inner or []]
        return None if inner is None else [statement]
    first, second = (_without(arm, barred, ends) for arm in statement.bodies)
    if first is None or second is None:
        return second if first is None else first
    return [replace(statement, bodies=[first, second])]
