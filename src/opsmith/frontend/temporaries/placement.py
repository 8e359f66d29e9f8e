"""Moves each allocation out to where all its uses can see it, and to plan if that can make it."""

from __future__ import annotations

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.nodes import Body, Buffer
from ...language.errors import Mistake
from ...language.memory import can_allocate, require_room
from ...language.number import weak
from ..tracer import Tracer
from .choice import refuse_stale_imitations, removable
from .inlining import Inliner
from .uses import Uses, common_depth, scopes


def settle_temporaries(tracer: Tracer) -> None:
    program, same = tracer.program, tracer.assumptions.same
    uses = Uses(program.body)
    refuse_stale_imitations(uses, tracer.temporaries)
    fills = removable(uses, tracer.temporaries, same)
    program.body = Inliner(dict(same), fills).body(program.body)
    uses = Uses(program.body)
    for buffer in uses.allocations:
        if buffer in tracer.temporaries:
            _place(tracer, uses, buffer)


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
    if ir.dependencies(allocation.args) & walks.bound_in(path[depth].statement):
        raise Mistake(
            "this array is used after the loop or the branch that computes its size",
            "Allocate one of the largest size before that, and assign to a slice of it.",
        ).at(allocation.location)
    if buffer.role == "output":
        depth = 0 if is_planned else depth
    else:
        if is_planned and (tracer.processor.limits or not loops or buffer.strides):
            buffer.role, depth = "workspace", 0
        elif tracer.processor.limits and not buffer.has_fixed_size:
            raise Mistake(
                "on a GPU, an array that is stored here needs a compile-time size",
                "Fix it with om.static, or allocate it before the loop and assign to a slice.",
            ).at(allocation.location)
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
    # The check stays where it was, so sizes that would fail it must do no harm before that.
    fits = can_allocate(allocation.args, buffer.type) & ir.all_of(n >= 0 for n in allocation.args)
    allocation.args = [ir.select(fits, size, 0) for size in allocation.args]
    path[depth].body.insert(path[depth].body.index(path[depth].statement), allocation)
