"""Passes a value through some statements in registers, in place of their accesses to memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Statement
from ..ir.rewriter import like


@dataclass
class Carrier:
    """It changes the statements in place. None of the `accesses` may be in a foreach among them."""

    accesses: set[Statement]
    after: Callable[[Statement, list[Expr]], list[Expr]]  # the value after one, given that before
    _blocks: set[Statement] = field(default_factory=set)  # These pass it on.

    def through(self, body: Body, value: list[Expr]) -> tuple[Body, list[Expr]]:
        kept: Body = []
        for statement in body:
            if statement in self.accesses:
                value = self.after(statement, value)
            else:
                new, value = self._past(statement, value)
                kept.append(new)
        return kept, value

    def _past(self, statement: Statement, value: list[Expr]) -> tuple[Statement, list[Expr]]:
        if isinstance(statement, nodes.Exit) and statement.target in self._blocks:
            statement.args = statement.args + value
        if self.accesses.isdisjoint(walks.find([statement], nodes.Store, nodes.Atomic)):
            statement.bodies = [self.through(inner, value)[0] for inner in statement.bodies]
            return statement, value
        results = [ir.leaf(part.type) for part in value]
        if isinstance(statement, nodes.Sequential):
            return statement, self._around(statement, value, results)
        block = statement if isinstance(statement, nodes.Block) else nodes.Block()
        self._blocks.add(block)
        arms = []
        for inner in statement.bodies:
            arm, last = self.through(inner, value)
            ends = walks.falls_through(arm) and not block.results
            arms.append([*arm, nodes.Exit(last, target=block)] if ends else arm)
        statement.bodies, block.results = arms, block.results + results
        if block is not statement:
            block.bodies = [[statement]]
        return block, results

    def _around(self, loop: nodes.Sequential, value: list[Expr], results: list[Expr]) -> list[Expr]:
        carried = list(map(like, results))
        body, following = self.through(loop.bodies[0], carried)
        if body and isinstance(body[-1], nodes.Yield):
            body[-1].args = body[-1].args + following
        loop.args = [*loop.start, *value, *loop.args[len(loop.start) :]]
        loop.params, loop.bodies = loop.params + carried, [body]
        if isinstance(loop, nodes.Loop):  # Only an exit leaves it.
            return value
        loop.results = loop.results + results
        return results
