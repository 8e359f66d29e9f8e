"""Gives a nest of foreaches the form of one rectangular loop, in which to look for a contraction.

foreach i < n:                          foreach i < n, j < n:
    s = load scale[i]           ->          s = load scale[i]
    foreach j < i + 1: ...                  if j < i + 1: ...
"""

from __future__ import annotations

from typing import TypeGuard

from ...analysis.coverage import Axis
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ...ir.polynomial import exact
from ...ir.types import I64


def is_parallel(statement: Statement) -> TypeGuard[nodes.Foreach]:
    if not walks.is_foreach(statement):
        return False
    return not (statement.combiners or statement.ordered or statement.workers == "core")


def rectangle(loop: nodes.Foreach) -> nodes.Foreach:
    """It shares its statements with the loop, and means the same if no extent is 0 or less."""
    axes, changing = [Axis(*axis) for axis in walks.axes(loop)], walks.bound_in(loop)
    before, body, guards = list[Statement](), loop.bodies[0], list[Expr]()
    while body and is_parallel(inner := body[-1]) and can_repeat(body[:-1], loop):
        bounds = [greatest(extent, axes, changing) for extent in inner.args]
        if None in bounds or (guards and body[:-1]):
            break
        for (counter, extent), bound in zip(walks.axes(inner), filter(None, bounds), strict=True):
            axes.append(Axis(counter, bound))
            if bound is not extent:
                guards.append(counter < extent)
        before, body = before + body[:-1], inner.bodies[0]
    ir.pool().location = loop.location
    inside: Body = [nodes.If([ir.all_of(guards)], bodies=[body, []])] if guards else body
    counters, extents = [axis.counter for axis in axes], [axis.extent for axis in axes]
    return nodes.Foreach(extents, [], counters, [before + inside])


def can_repeat(body: Body, loop: Statement) -> bool:
    """Whether running the statements again, or later in the loop, gives the same."""
    stores = walks.find([loop], nodes.Store, nodes.Atomic)

    def may_share_memory(load: nodes.Load, store: nodes.Access) -> bool:
        """A caller may pass one tensor both as an input and for a result with the same indices."""
        if load.buffer.role != "input" or store.buffer.role == "local" or load.rank != store.rank:
            return load.buffer is store.buffer
        pairs = zip(load.element.indices, store.element.indices, strict=True)
        return not any(written.depends & ~read.depends for read, written in pairs)

    def is_steady(load: nodes.Load) -> bool:
        return not any(may_share_memory(load, store) for store in stores)

    checks = nodes.Check | nodes.Bounds
    return all(is_steady(s) if isinstance(s, nodes.Load) else isinstance(s, checks) for s in body)


def greatest(extent: Expr, axes: list[Axis], changing: int) -> Expr | None:
    """The most that an extent can be, if it is linear in the axes."""
    if not extent.depends & changing:
        return extent
    if extent.op == "max" and extent.args[1].equals(0):
        return greatest(extent.args[0], axes, changing)
    if extent.op == "min":
        bounds = list(filter(None, (greatest(arg, axes, changing) for arg in extent.args)))
        return bounds[0].min(bounds[-1]) if bounds else None
    linear, lasts = exact(extent), {counter: limit - 1 for counter, limit in axes}
    if any(x.type is not I64 or (x.depends & changing and x not in lasts) for x in linear.atoms):
        return None
    corner = {
        x: lasts[x] if linear.terms[x,] > 0 else ir.const(0) for x in lasts if x in linear.atoms
    }
    return ir.substitute([extent], corner)[0]
