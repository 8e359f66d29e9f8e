"""Finds room for the arrays of run-time size that a kernel's threads allocate.

                                            allocate t (m, n)
foreach i < m:                      ->      foreach i < m:
    allocate t (n); store t[+j]                 store t[+(i * n + j)]
"""

from __future__ import annotations

import math
from dataclasses import replace

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.indices import Element
from ...ir.nodes import Program
from ...ir.types import F64
from ...language.errors import Mistake

_IMPOSSIBLE = 1 << 56  # elements, whose bytes do not yet wrap


def widen_arrays(program: Program) -> None:
    for place in list(walks.places(program.body)):
        allocation = place.statement
        around = [step for step in place.path if isinstance(step.statement, nodes.Foreach)]
        if not isinstance(allocation, nodes.Allocate) or not around:
            continue
        buffer, outermost = allocation.buffer, around[0]
        if buffer.has_fixed_size:
            continue
        ir.pool().location, inside = allocation.location, walks.bound_in(outermost.statement)
        axes = [axis for step in around for axis in walks.axes(step.statement)]
        bounds = [_at_most(size, inside) for size in [*(n for _, n in axes), *allocation.args]]
        if buffer.grows or None in bounds:
            raise Mistake(
                "on a GPU, an array that a foreach makes needs a size that is known outside it",
                "Allocate one of the largest size, and use a slice of it.",
            ).at(allocation.location)
        sizes = [size.max(0) for size in bounds if size is not None]
        iteration = Element(tuple(x for x, _ in axes), tuple(sizes[: len(axes)])).position()
        start = math.prod(sizes[len(axes) :], start=iteration)
        for access in walks.find(place.body, nodes.Access):
            if access.buffer is buffer:
                access.args, access.rank = [start + access.offset, *access.values], None
        is_huge = math.prod((ir.cast(n, F64) for n in sizes), start=ir.const(1, F64)) > 2.0**56
        buffer.shape = [ir.select(is_huge, _IMPOSSIBLE, math.prod(sizes, start=ir.const(1)))]
        place.body.remove(allocation)
        wide = replace(allocation, args=list(buffer.shape), zeroed=False)
        outermost.body.insert(outermost.body.index(outermost.statement), wide)


def _at_most(size: Expr, unknown: int) -> Expr | None:
    """A bound that depends on none of those leaves."""
    if not size.depends & unknown:
        return size
    found = [_at_most(arg, unknown) for arg in size.args]
    bounds = [bound for bound in found if bound is not None]
    if size.op == "min" and bounds:
        return bounds[0].min(bounds[-1])
    is_rising = size.op in ("add", "max") or (
        size.op == "mul" and min(x.lo for x in size.args) >= 0
    )
    is_rising |= size.op in ("floordiv", "shr") and size.args[1].is_const and size.args[1].lo > 0
    if is_rising and len(bounds) == 2:
        return ir.build(size.op, size.type, tuple(bounds))
    if size.op == "select" and None not in found[1:]:
        return bounds[-2].max(bounds[-1])
    return ir.const(size.hi) if size.type.is_int and size.hi < 1 << 16 else None
