"""Replaces a check that every iteration makes with checks of its extremes, before the loop.

The new checks fail only if the old one would have, and report an index that the loop reaches.

    foreach i < m:              if m > 0: bounds 2, n; bounds min(m + 1, n), n
        bounds i + 2, n   ->    foreach i < m:
        load x[i + 2]               load x[i + 2]
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.polynomial import slopes
from ..ir.types import BOOL

Axes = list[tuple[Expr, Expr]]  # indices and their extents


def hoist_checks(program: Program) -> None:
    _hoist_in(program.body)


def _hoist_in(body: Body) -> None:
    """Outer loops come first, so that a check goes as far out as it can."""
    result: Body = []
    for statement in body:
        if walks.is_loop(statement):
            hoister = _Hoister(walks.bound_in(statement))
            hoister.enter(statement, [], ir.const(True, BOOL))
            result += hoister.hoisted.values()
        for inner in statement.bodies:
            _hoist_in(inner)
        result.append(statement)
    body[:] = result


def _reaches_every_iteration(statement: Statement) -> bool:
    """Whether it is a counted loop in which no iteration can keep another from running."""
    if isinstance(statement, nodes.Foreach):
        return not (statement.ordered and walks.has_explicit_check(statement))
    return isinstance(statement, nodes.For) and walks.runs_in_full(statement)


class _Hoister:
    def __init__(self, changing: int) -> None:
        self.changing = changing
        self.hoisted: dict[tuple[Expr, ...], Statement] = {}

    def is_invariant(self, exprs: list[Expr]) -> bool:
        return not ir.dependencies(exprs) & self.changing

    def enter(self, statement: Statement, axes: Axes, reached: Expr) -> None:
        """Take checks from the bodies of a statement that runs whenever `reached` holds."""
        args, bodies = statement.args, statement.bodies
        if isinstance(statement, nodes.Block):
            self.take(bodies[0], axes, reached)
        elif isinstance(statement, nodes.If) and self.is_invariant(args):
            self.take(bodies[0], axes, reached & args[0])
            self.take(bodies[1], axes, reached & ~args[0])
        elif _reaches_every_iteration(statement):
            own = walks.axes(statement)
            if self.is_invariant(extents := [extent for _, extent in own]):
                self.take(bodies[0], axes + own, reached & ir.all_of(n > 0 for n in extents))

    def take(self, body: Body, axes: Axes, reached: Expr) -> None:
        for statement in list(body):
            ir.pool().location = statement.location
            if self.hoist(statement, axes, reached):
                body.remove(statement)
                continue
            self.enter(statement, axes, reached)
            if walks.escapes(statement) or walks.has_explicit_check(statement):
                return

    def hoist(self, statement: Statement, axes: Axes, reached: Expr) -> bool:
        if not isinstance(statement, nodes.Check | nodes.Bounds):
            return False
        first, *rest = statement.args
        if not self.is_invariant(rest) or walks.always_fails(statement):
            return False
        if isinstance(statement, nodes.Check):
            if not self.is_invariant([first]):
                return False
            self.add(statement, [first | ~reached, *rest])
            return True
        steps = slopes(first, [index for index, _ in axes], self.changing)
        if steps is None:
            return False
        (base,) = ir.substitute([first], {index: ir.const(0) for index, _ in axes})
        if not self.is_invariant([base]):
            return False
        size = ir.select(reached, rest[0], 1)
        for edge in _edges(base, rest[0], [(s, n) for s, (_, n) in zip(steps, axes, strict=True)]):
            self.add(statement, [ir.select(reached, edge, 0), size, *rest[1:]])
        return True

    def add(self, check: Statement, args: list[Expr]) -> None:
        self.hoisted.setdefault(tuple(args), replace(check, args=args))


def _edges(base: Expr, size: Expr, sweeps: list[tuple[Expr, Expr]]) -> list[Expr]:
    """Indices that, checked in order, are all in range only if the loop's are.

    Each sweep stops at the first index that is out of range, so nothing can overflow.
    """
    edges, low, high = [base], base, base
    for step, extent in reversed(sweeps):
        if not step.equals(0):
            rising = step > 0
            room = (ir.select(rising, size - 1 - high, low) // abs(step)).max(0)
            edges.append(ir.select(rising, high, low) + (extent - 1).min(room + 1) * step)
            low, high = ir.select(rising, low, edges[-1]), ir.select(rising, edges[-1], high)
    return edges
