"""Moves each allocation out to where all its uses can see it, and to plan if that can make it."""

from __future__ import annotations

import math

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.nodes import Body, Buffer
from ...ir.variation import with_data
from ...language.memory import can_allocate, require_room
from ...language.number import weak
from ..tracer import Tracer
from .choice import refuse_stale_imitations, refuse_stale_snapshots, removable
from .inlining import Inliner
from .uses import Uses, common_depth, scopes


def settle_temporaries(tracer: Tracer) -> None:
    program, same = tracer.program, tracer.assumptions.same
    if tracer.temporaries:
        uses = Uses(program.body)
        refuse_stale_imitations(uses, tracer.temporaries)
        refuse_stale_snapshots(uses, tracer.temporaries)
        fills = removable(uses, tracer.temporaries, same)
        program.body = Inliner(dict(same), fills).body(program.body)
    for check in walks.find(program.body, nodes.Check):
        if check.failure in tracer.doubts:
            raise tracer.doubts[check.failure]
    unplanned = _sized_by_data(program)
    if tracer.temporaries or unplanned:
        uses = Uses(program.body)
        for buffer in uses.allocations:
            if buffer in tracer.temporaries or buffer in unplanned:
                _place(tracer, uses, buffer)


def _sized_by_data(program: nodes.Program) -> set[Buffer]:
    allocations = walks.find(program.body, nodes.Allocate)
    sizes = {a.buffer: a.args for a in allocations if a.buffer.role == "workspace"}
    if not ir.dependencies(n for shape in sizes.values() for n in shape) & ~program.parameters:
        return set()
    data = with_data(program.body, program.lane)
    return {buffer for buffer, shape in sizes.items() if data.varies(*shape)}


def _place(tracer: Tracer, uses: Uses, buffer: Buffer) -> None:
    place, program = uses.allocations[buffer], tracer.program
    allocation, path = place.statement, scopes(place)
    assert isinstance(allocation, nodes.Allocate)
    program.pool.location, buffer.shape = allocation.location, list(allocation.args)
    sites = uses.loads[buffer] + uses.stores[buffer]
    depth = min([len(path) - 1, *(common_depth(place, site) for site in sites)])
    loops = path[depth].loops
    is_shared = not any(isinstance(loop, nodes.Foreach) for loop in loops)
    is_planned = is_shared and not ir.dependencies(allocation.args) & ~program.parameters
    outlives_its_size = ir.dependencies(allocation.args) & walks.bound_in(path[depth].statement)
    if buffer.role == "output":
        depth = 0 if is_planned else depth
    elif (
        is_planned and not buffer.grows and (tracer.processor.limits or not loops or buffer.strides)
    ):
        buffer.role, depth = "workspace", 0
    else:
        buffer.role, allocation.zeroed = "local", False
    checks: Body
    with tracer.nested("check", is_apart=True) as checks:
        require_room(tuple(map(weak, allocation.args)), buffer.type)
    position = place.body.index(allocation)
    place.body[position : position + 1] = checks
    if depth == len(path) - 1:
        place.body.insert(position + len(checks), allocation)
        return
    if outlives_its_size:
        room = [math.prod(allocation.args, start=ir.const(1)), ir.const(0)]
        place.body.insert(position + len(checks), nodes.Grow.on(buffer, "grow", room))
        buffer.grows, buffer.shape, allocation.args = True, [ir.const(0)], [ir.const(0)]
    # The check stays where it was, so sizes that would fail it must do no harm before that.
    fits = can_allocate(allocation.args, buffer.type) & ir.all_of(n >= 0 for n in allocation.args)
    allocation.args = [ir.select(fits, size, 0) for size in allocation.args]
    path[depth].body.insert(path[depth].body.index(path[depth].statement), allocation)
