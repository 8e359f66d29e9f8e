"""The adjoints of a body's expressions, and how they pass to the operands."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.rewriter import Rewriter
from ..ir.types import BOOL, Type
from .activity import Activity
from .partials import partials, scaled


class Adjoint(NamedTuple):
    """Where the guard fails, the value was not used. Its adjoint is then 0, and never NaN."""

    value: Expr
    guard: Expr
    has_lost_guard: bool = False  # It has been in memory, so a 0 may stand for a guard that failed.

    @staticmethod
    def of(value: Expr, has_lost_guard: bool = False) -> Adjoint:
        return Adjoint(value, ir.const(True, BOOL), has_lost_guard)

    @staticmethod
    def none(type: Type) -> Adjoint:
        return Adjoint(ir.const(0, type.computed_as), ir.const(False, BOOL), True)

    @property
    def total(self) -> Expr:
        return ir.select(self.guard, self.value, 0)

    def substituted(self, values: dict[Expr, Expr]) -> Adjoint:
        value, guard = ir.substitute([self.value, self.guard], values)
        return Adjoint(value, guard, self.has_lost_guard)

    def plus(self, other: Adjoint) -> Adjoint:
        a, b, is_lost = self.guard, other.guard, self.has_lost_guard or other.has_lost_guard
        if a.equals(False) or b.equals(False):
            return other if a.equals(False) else self
        if a is b:
            return Adjoint(self.value + other.value, a, is_lost)
        if a is ~b:
            return Adjoint.of(ir.select(a, self.value, other.value), is_lost)
        return Adjoint(self.total + other.total, a | b, is_lost)


class Adjoints:
    """They are kept by the original expressions, and computed from those of the `replay`."""

    def __init__(self, activity: Activity, replay: Rewriter) -> None:
        self.activity, self.replay = activity, replay
        self.pending: dict[Expr, Adjoint] = {}

    def add(self, expr: Expr, adjoint: Adjoint) -> None:
        if expr in self.activity and not adjoint.guard.equals(False):
            self.pending[expr] = self.pending.get(expr, Adjoint.none(expr.type)).plus(adjoint)

    def take(self, leaves: list[Expr]) -> list[Adjoint]:
        """All that use the leaves must have been reversed."""
        self.settle(ir.dependencies(leaves))
        return [self.pending.pop(leaf, Adjoint.none(leaf.type)) for leaf in leaves]

    def settle(self, leaves: int) -> None:
        """Passes on the adjoint of each operation that depends on the leaves."""
        queue = [(-x.serial, x) for x in self.pending if x.args and x.depends & leaves]
        heapq.heapify(queue)
        while queue:
            expr = heapq.heappop(queue)[1]
            own = self.pending.pop(expr)
            for operand, *terms, may_blow_up in partials(expr):
                if operand not in self.activity:
                    continue
                factor, guard = self.replay.exprs(terms)
                value = scaled(own.value, factor, may_blow_up and own.has_lost_guard)
                value, is_new = (
                    ir.cast(value, operand.type.computed_as),
                    operand not in self.pending,
                )
                self.add(operand, own._replace(value=value, guard=own.guard & guard))
                if is_new and operand in self.pending and operand.args and operand.depends & leaves:
                    heapq.heappush(queue, (-operand.serial, operand))
