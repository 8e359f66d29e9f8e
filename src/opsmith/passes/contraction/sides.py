"""What one side of a contraction loads and checks, once it is computed apart from the other.

A side loses the guards and checks that involve the other side, so each load must be shown safe
again. Where that depends on sizes, it becomes a requirement, and the plain loop runs if one fails.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby

from ...analysis.coverage import Axis
from ...analysis.facts import Facts
from ...ir import builder, nodes
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ...ir.polynomial import slopes
from ...ir.rewriter import Rewriter
from ...ir.types import F64
from .paths import Guards, Step
from .recurrences import Obstacle


@dataclass
class Box:
    """The iterations of a rectangular nest. No extent is 0."""

    axes: list[Axis]
    changing: int  # all the leaves that the nest binds

    def extremes(self, index: Expr) -> tuple[Expr, Expr] | None:
        """The least and greatest value of a linear index. As float64, they cannot wrap."""
        counters = [axis.counter for axis in self.axes]
        steps = slopes(index, counters, self.changing)
        (base,) = ir.substitute([index], dict.fromkeys(counters, ir.const(0)))
        if steps is None or ir.dependencies([base, *steps]) & self.changing:
            return None
        least = greatest = ir.cast(base, F64)
        for step, (_, extent) in zip(steps, self.axes, strict=True):
            if step.lo < 0:
                least += ir.cast(step.min(0), F64) * ir.cast(extent - 1, F64)
            if step.hi > 0:
                greatest += ir.cast(step.max(0), F64) * ir.cast(extent - 1, F64)
        return least, greatest

    def always_in_range(self, index: Expr, size: Expr) -> Expr | None:
        found = None if size.depends & self.changing else self.extremes(index)
        return found and (found[0] >= 0) & (found[1] < ir.cast(size, F64))

    def always_passes(self, check: Statement) -> Expr | None:
        if isinstance(check, nodes.Bounds):
            return self.always_in_range(*check.args[:2])
        return None if check.args[0].depends & self.changing else check.args[0]


@dataclass
class Side:
    axes: list[Axis]
    foreign: int  # the leaves that it cannot see
    steps: list[Step] = field(default_factory=list)
    operands: dict[Expr, Expr] = field(default_factory=dict)  # each one's leaf in the update

    def sees(self, *exprs: Expr) -> bool:
        return not ir.dependencies(exprs) & self.foreign

    def can_check(self, step: Step) -> bool:
        """Whether it would make the check in just the cases where the nest does."""
        is_check = isinstance(step.statement, nodes.Check | nodes.Bounds)
        return is_check and self.sees(*step.statement.args, *step.guards)

    def take_steps(self, steps: list[Step], box: Box, facts: Facts) -> list[Expr]:
        """Takes the loads and checks that it can see. Gives what its loads then require."""
        requirements, lost_check = [], False
        for statement, guards in steps:
            own = tuple(filter(self.sees, guards))
            if not isinstance(statement, nodes.Load):
                if self.can_check(step := Step(statement, guards)):
                    self.steps.append(step)
                else:
                    lost_check = True
            elif self.sees(*statement.args):
                if lost_check or own != guards:
                    requirements += self._safety(statement, own, box, facts)
                self.steps.append(Step(statement, own))
        return requirements

    def _safety(self, load: nodes.Load, guards: Guards, box: Box, facts: Facts) -> list[Expr]:
        facts = Facts(facts)
        for guard in guards:
            facts.assume(guard)
        for earlier in self.steps:
            if set(earlier.guards) <= set(guards):
                facts.go_past(earlier.statement)
        requirements = []
        for index, size in zip(*load.element, strict=True):
            if not facts.show_in_range(index, size):
                if (requirement := box.always_in_range(index, size)) is None:
                    raise Obstacle(f"only the other operand keeps {load.buffer.name} in range")
                requirements.append(requirement)
        return requirements

    def compute(self, indices: dict[Expr, Expr], wanted: list[Expr]) -> tuple[Body, list[Expr]]:
        """Some values, at these indices of the counters. A load whose guards fail gives zero."""
        copier, body = Rewriter(dict(indices)), list[Statement]()
        for guards, group in groupby(self.steps, lambda step: step.guards):
            statements = [step.statement for step in group]
            if guards:
                statements = [builder.guarded(ir.all_of(guards), statements)]
            body += copier.body(statements)
        return body, copier.exprs(wanted)
