"""Walks contiguous axes as one, so that short rows still fill vectors.

If a step on an axis moves every access as far as a whole row of the last axis does, the last
axis can simply run on past its end. Where strides decide that, so do the extents, at run time.
The accesses must have been flattened.

    foreach i < m, j < n:       ->      foreach j < m * n:
        store y[i * n + j]                  store y[j]
"""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.builder import index_below
from ..ir.expr import Expr
from ..ir.nodes import Program
from ..ir.polynomial import are_equal, slopes
from ..ir.rewriter import Rewriter
from ..ir.types import BOOL


def collapse_axes(program: Program) -> None:
    for loop in walks.walk(program.body):
        if walks.is_foreach(loop) and len(loop.params) > 1 and not loop.workers:
            ir.pool().location = loop.location
            _collapse(loop)


def may_collapse(loop: nodes.Foreach) -> bool:
    """Whether its last axis may run on into the one before, other than if it has one element."""
    row, usual = loop.args[-1], ir.const(3)
    holds = _continues(loop, loop.params[-2], loop.params[-1], row)
    return not Rewriter({row: usual}).exprs([holds])[0].equals(False)


def _collapse(loop: nodes.Foreach) -> None:
    last, extents = loop.params[-1], list(loop.args)
    replacements: dict[Expr, Expr] = {}
    merged = ir.const(True, BOOL)
    for axis in reversed(range(len(extents) - 1)):
        merged &= _continues(loop, loop.params[axis], last, extents[-1])
        if merged.equals(False):
            break
        extents[-1] = ir.select(merged, extents[-1].max(0) * extents[axis].max(0), extents[-1])
        extents[axis] = ir.select(merged, 1, extents[axis])
        if merged.equals(True):
            replacements[loop.params[axis]] = ir.const(0)
    if extents == loop.args:
        return
    replacements[last] = index_below(extents[-1])  # its bounds have grown
    old = walks.arguments(loop.bodies[0])
    new = ir.substitute(old, replacements)
    walks.replace_arguments(loop.bodies[0], dict(zip(old, new, strict=True)))
    indices = [replacements.get(index, index) for index in loop.params]
    loop.args = [n for n, index in zip(extents, indices, strict=True) if not index.is_const]
    loop.params = [index for index in indices if not index.is_const]


def _continues(loop: nodes.Foreach, index: Expr, last: Expr, row: Expr) -> Expr:
    """The condition for one step of `index` to equal `row` steps of `last`, in all their uses."""
    both, inside = index.depends | last.depends, walks.bound_in(loop)
    holds, never = ir.const(True, BOOL), ir.const(False, BOOL)
    for statement in walks.walk(loop.bodies[0]):
        values = statement.values if isinstance(statement, nodes.Access) else statement.args
        if ir.dependencies(values) & both:
            return never
        if isinstance(statement, nodes.Access):
            steps = slopes(statement.offset, [index, last], both)
            if steps is None or ir.dependencies(steps) & inside:
                return never
            holds &= are_equal(steps[0], steps[1] * row)
    return holds
