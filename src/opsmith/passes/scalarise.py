"""Writes explicit vectors out lane by lane, for a GPU, whose threads have no vector registers.

v = load x[k + lane]            v0 = load x[k]; v1 = load x[k + 1]
s = across add v        ->      s = v0 + v1
"""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.rewriter import Rewriter, like
from ..ir.variation import Variation


def scalarise_vectors(program: Program) -> None:
    if program.lane.hi:
        _Scalariser(program).rewrite(program.body, None)
        program.lane.hi = 0  # The program now has no vectors.


class _Scalariser:
    def __init__(self, program: Program) -> None:
        self.lanes = Variation(program.body, program.lane.depends, lambda _: False)
        self.values = [{program.lane: ir.const(k)} for k in range(program.lane.hi + 1)]
        self.receivers: dict[Statement, list[Expr]] = {}  # of each block and loop, as they were

    def in_lanes(self, expr: Expr) -> list[Expr]:
        return [ir.substitute([expr], values)[0] for values in self.values]

    def fresh(self, old: Expr) -> list[Expr]:
        for values in self.values:
            values[old] = like(old)
        return [values[old] for values in self.values]

    def spread(self, exprs: list[Expr], receivers: list[Expr]) -> list[Expr]:
        spread: list[Expr] = []
        for expr, receiver in zip(exprs, receivers, strict=True):
            copies = self.in_lanes(expr)
            spread += copies if self.lanes.varies(receiver) else copies[:1]
        return spread

    def widened(self, leaves: list[Expr]) -> list[Expr]:
        return [
            new for old in leaves for new in (self.fresh(old) if self.lanes.varies(old) else [old])
        ]

    def rewrite(self, body: Body, parent: Statement | None) -> None:
        result: Body = []
        for statement in body:
            ir.pool().location = statement.location
            if isinstance(statement, nodes.Across):
                self.combine(statement)
            elif self.lanes.runs_apart(statement):
                for values in self.values:
                    result += Rewriter(values).body([statement])
            else:
                self.rewrite_shared(statement, parent)
                result.append(statement)
        body[:] = result

    def combine(self, across: nodes.Across) -> None:
        parts = self.in_lanes(across.args[0])
        while half := len(parts) // 2:
            parts = [ir.apply(across.op, parts[k], parts[k + half]) for k in range(half)]
        for values in self.values:
            values[across.results[0]] = parts[0]

    def rewrite_shared(self, statement: Statement, parent: Statement | None) -> None:
        """One that all lanes take together, though it may pass on a value for each."""
        args = statement.args
        if isinstance(statement, nodes.Block):
            self.receivers[statement] = statement.results
            statement.results = self.widened(statement.results)
        elif isinstance(statement, nodes.Sequential):
            self.receivers[statement] = carried = statement.carried
            count = ir.substitute(args[len(carried) :], self.values[0])
            statement.args = self.spread(statement.start, carried) + count
            statement.params = [statement.counter, *self.widened(carried)]
            statement.results = self.widened(statement.results)
        elif isinstance(statement, nodes.Exit):
            statement.args = self.spread(args, self.receivers[statement.target])
        elif isinstance(statement, nodes.Yield) and isinstance(parent, nodes.Sequential):
            statement.args = self.spread(args, self.receivers[parent])
        else:
            statement.args = ir.substitute(args, self.values[0])
        for inner in statement.bodies:
            self.rewrite(inner, statement)
