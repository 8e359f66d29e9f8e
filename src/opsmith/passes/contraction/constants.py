"""Lays out a contraction's constant right operand in panels, by a loop that need only run once.

                                        foreach j, k: store p[j // 64, k, j % 64], w[j, k]
foreach i, j:                           foreach i, j:
    sum(k: x[i, k] * w[j, k])   ->          sum(k: x[i, k] * p[j // 64, k, j % 64])
"""

from __future__ import annotations

import math

from ...analysis.coverage import Axis
from ...analysis.facts import Facts
from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import Element
from ...ir.nodes import Body, Buffer
from ...ir.rewriter import duplicated
from .recognition import Contraction
from .sides import Box, Side
from .spellings import contractions

PANEL = 64  # Every target's tiles divide this.


def pack_constants(body: Body, constants: set[Buffer], strict: bool) -> None:
    """The new loops come first in the body, and read nothing but those buffers."""
    for _, found in contractions(body, Facts(), strict):
        if isinstance(found, Contraction) and _can_pack(found, constants):
            body[:0] = _pack(found)


def panel_axis(side: Side) -> Axis | None:
    """Its one axis, if each of its operands is just an element of an array of panels."""
    axes = [axis for axis in side.axes if not axis.extent.equals(1)]
    if len(axes) != 1 or not _is_bare(side):
        return None
    counter = axes[0].counter
    for indices, shape in (s.element for s, _ in side.steps if isinstance(s, nodes.Load)):
        others = {index for index in indices[:-1] if index.depends & counter.depends}
        if indices[-1:] + shape[-1:] != (counter % PANEL, ir.const(PANEL)) or others - {
            counter // PANEL
        }:
            return None
    return axes[0]


def _is_bare(side: Side) -> bool:
    loaded = {x for statement, _ in side.steps for x in statement.results}
    are_loads = all(isinstance(s, nodes.Load) and not guards for s, guards in side.steps)
    return are_loads and loaded == set(side.operands) and all(x.type.bits >= 32 for x in loaded)


def _can_pack(contraction: Contraction, constants: set[Buffer]) -> bool:
    right = contraction.right
    columns = [axis.extent for axis in right.axes if not axis.extent.equals(1)]
    axes = contraction.batch + right.axes + contraction.depth
    if (
        len(columns) != 1
        or not all(axis.extent.is_const for axis in axes)
        or columns[0].lo < PANEL // 2
    ):
        return False
    loads = [statement for statement, _ in right.steps if isinstance(statement, nodes.Load)]
    counters = ir.dependencies(axis.counter for axis in axes)
    # Only a load in the innermost loop has all the indices of a panel.
    places = walks.places(contraction.reductions)
    innermost = (
        p for p in places if sum(len(walks.axes(s)) for s in p.loops) == len(contraction.depth)
    )
    inside = {x for place in innermost for x in place.statement.results}
    # The loop that packs has no checks, so it must be certain to stay in range.
    box = Box(axes, counters)
    pairs = (pair for load in loads for pair in zip(*load.element, strict=True))
    are_safe = [box.always_in_range(index, size) for index, size in pairs]
    return (
        len(contraction.reductions) == 1
        and all(
            a.counter.depends & walks.bound_in(*contraction.reductions) for a in contraction.depth
        )
        and all(load.buffer in constants and inside >= set(load.results) for load in loads)
        and all(safe is not None and safe.equals(True) for safe in are_safe)
        and set(right.operands) == {x for load in loads for x in load.results}
        and all(operand.type.bits >= 32 for operand in right.operands)
    )


def _pack(contraction: Contraction) -> Body:
    (column,) = (axis for axis in contraction.right.axes if not axis.extent.equals(1))
    batch, depth, body = contraction.batch, contraction.depth, Body()
    units = {axis.counter: ir.const(0) for axis in contraction.right.axes if axis is not column}
    packed = {tuple(s.results): s for s, _ in contraction.right.steps}
    for load in walks.find(contraction.reductions, nodes.Load):
        if not (source := packed.get(tuple(load.results))):
            continue
        ir.pool().location = load.location
        panels = Axis(column.counter // PANEL, ir.const(math.ceil(column.extent.lo / PANEL)))
        axes = [*batch, panels, *depth, Axis(column.counter % PANEL, ir.const(PANEL))]
        element = Element(tuple(a.counter for a in axes), tuple(a.extent for a in axes))
        buffer = builder.new_buffer(load.buffer.name, load.buffer.type, "workspace", element.shape)

        def copy(*indices: Expr, source: nodes.Statement = source, buffer: Buffer = buffer) -> Body:
            *others, lane = indices
            j = others.pop(len(batch)) * PANEL + lane
            at = dict(zip((axis.counter for axis in batch + depth), others, strict=True))
            (own,) = duplicated([source], at | units | {column.counter: j.min(column.extent - 1)})
            return [own, nodes.Store.at(buffer, Element(indices, tuple(buffer.shape)), own.results)]

        body += [
            nodes.Allocate(list(buffer.shape), buffer=buffer),
            builder.foreach(buffer.shape, copy),
        ]
        load.buffer, load.rank = buffer, len(axes)
        load.args = [*element.indices, *element.shape]
    return body
