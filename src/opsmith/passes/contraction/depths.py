"""Gives a reduction whose range varies a fixed range, with guards.

for k < n - i:                              for k < n:
    s = s + a[i, i + k]         ->              where i <= k: s = s + a[i, k]
"""

from __future__ import annotations

from dataclasses import replace

from ...analysis.coverage import Axis
from ...ir import expr as ir
from ...ir.builder import index_below
from ...ir.expr import Expr
from ...ir.polynomial import exact
from ...ir.types import I64
from ...language.loops import length_between
from .paths import Step
from .rectangles import greatest
from .recurrences import Obstacle, Recurrence

# The fixed range may be this many times a typical one, so a narrow band stays a plain loop.
_MOST_WASTE = 4


def with_fixed_depth(
    recurrence: Recurrence, outer: list[Axis], changing: int
) -> tuple[Recurrence, list[Expr]]:
    """Also gives the conditions under which that is worth it."""
    conditions = []
    for position in range(len(recurrence.axes)):
        counter, extent = recurrence.axes[position]
        if not extent.depends & changing:
            continue
        used = [x for statement, guards in recurrence.steps for x in (*statement.args, *guards)]
        start, stop = range_of(counter, extent, used + [u.guarded for u in recurrence.updates])
        around = outer + recurrence.axes[:position]
        bound = greatest(stop, around, changing)
        if bound is None or start.lo < 0 or extent.depends & changing & ~_counters(around):
            raise Obstacle("the length of its reduction has no simple bound")
        (typical,) = ir.substitute([extent], {axis.counter: axis.extent // 2 for axis in around})
        conditions.append(typical >= bound // _MOST_WASTE)
        index = index_below(bound)
        index.value, changing = counter.value, changing | index.depends
        recurrence = recurrence.with_values({counter: index - start, start + counter: index})
        recurrence.axes[position] = Axis(index, bound)
        holds = (start <= index, *([] if stop is bound else [index < stop]))
        guards = tuple(guard for guard in holds if not guard.equals(True))
        recurrence.steps = [Step(step, guards + own) for step, own in recurrence.steps]
        recurrence.updates = [replace(u, guards=guards + u.guards) for u in recurrence.updates]
    return recurrence, conditions


def _counters(axes: list[Axis]) -> int:
    return ir.dependencies(axis.counter for axis in axes)


def range_of(counter: Expr, extent: Expr, used: list[Expr]) -> tuple[Expr, Expr]:
    """A start and a stop that are the extent apart, such as those of the loop's `range`."""
    if extent.op == "select" and extent.args[0].op == "lt":
        start, stop = extent.args[0].args
        if start.type is I64 and extent is length_between(start, stop, ir.const(1)):
            return start, stop
    users = [expr for expr in ir.operations(used) if counter in expr.args]
    if len(users) == 1 and users[0].op == "add" and counter not in used:
        start = next((arg for arg in users[0].args if arg is not counter), counter)
        if (
            start.lo >= 0
            and start.hi + extent.hi <= I64.highest
            and not start.depends & ~extent.depends
        ):
            return start, (exact(start) + exact(extent)).expr()
    return ir.const(0), extent
