"""Turns branches into selects, so that a body becomes some guarded loads and checks.

t = block:
    if c: a = load x[k]; exit s + a     ->      a = load x[k], guarded by c
    else: exit s                                t = select(c, s + a, s)
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.conditions import conjuncts
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ...ir.rewriter import Rewriter
from ...ir.types import BOOL

Guards = tuple[Expr, ...]  # These all hold.


class Step(NamedTuple):
    statement: Statement  # a load, a check, or one that stays whole, such as a loop
    guards: Guards


class Paths:
    """`steps` has what the body does, in order, with selects for the results of blocks."""

    def __init__(self, body: Body, known: dict[Expr, Expr] | None = None) -> None:
        self.steps: list[Step] = []
        self.originals: dict[Statement, Statement] = {}  # of the steps' statements
        self.selects = dict(known or {})  # for the results of blocks
        self.unknown = 0  # the leaves that stand for how a loop was left
        self._exits: dict[Statement, list[tuple[Guards, list[Expr]]]] = defaultdict(list)
        self._run(body, ())

    def _values(self, exprs: list[Expr]) -> list[Expr]:
        return Rewriter(dict(self.selects)).exprs(exprs)

    def _run(self, body: Body, guards: Guards) -> Guards | None:
        """Gives the guards at its end, or None if control never gets there."""
        for statement in body:
            if (after := self._past(statement, guards)) is None:
                return None
            guards = after
        return guards

    def _past(self, statement: Statement, guards: Guards) -> Guards | None:
        args, ir.pool().location = self._values(statement.args), statement.location
        ends: list[Guards | None]
        match statement:
            case nodes.Exit():
                self._exits[statement.target].append((guards, args))
                return None
            case nodes.If():
                arms = zip(statement.bodies, (args[0], ~args[0]), strict=True)
                ends = [self._run(arm, guards + conjuncts(holds)) for arm, holds in arms]
            case nodes.Block():
                ends = [self._run(statement.bodies[0], guards)]
                self._select_results(statement, len(guards))
                ends += [reached for reached, _ in self._exits[statement]]
            case _:
                self.steps.append(Step(copy := replace(statement, args=args), guards))
                self.originals[copy] = statement
                # Whether a loop is left early is not known here, and nor is what it then passes on.
                for exit in walks.escapes(statement):
                    left = ir.leaf(BOOL)
                    unknown = [ir.leaf(arg.type) for arg in exit.args]
                    self._exits[exit.target].append(((*guards, left), unknown))
                    self.unknown |= ir.dependencies([left, *unknown])
                    guards += (~left,)
                return guards
        return _either(guards, ends) if walks.escapes(statement) else guards

    def _select_results(self, block: nodes.Block, entered: int) -> None:
        exits = self._exits[block]
        for position, result in enumerate(block.results if exits else ()):
            value = exits[-1][1][position]
            for guards, values in reversed(exits[:-1]):
                value = ir.select(ir.all_of(guards[entered:]), values[position], value)
            self.selects[result] = value


def _either(before: Guards, ends: list[Guards | None]) -> Guards | None:
    reached = [end for end in ends if end is not None]
    if len(reached) < 2:
        return next(iter(reached), None)
    none_holds = ir.all_of(~ir.all_of(end[len(before) :]) for end in reached)
    return (*before, ~none_holds)
