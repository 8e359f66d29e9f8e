"""Takes out of a loop the loads and the whole reductions that all its iterations would repeat.

foreach i, j:                           foreach i:
    s = sum(k: x[i, k])         ->          s = sum(k: x[i, k])
    store y[i, j], x[i, j] / s              foreach j: store y[i, j], x[i, j] / s
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.nodes import Body, Program, Statement

_IMMOVABLE = nodes.Store, nodes.Atomic, nodes.Allocate, nodes.Loop, nodes.Barrier, nodes.Across


def hoist_invariants(program: Program) -> None:
    def visit(loop: Statement) -> Body:
        if not (isinstance(loop, nodes.For) or walks.is_foreach(loop)) or loop in tiles:
            return [loop]
        ir.pool().location = loop.location
        hoisted = _hoisted(program, loop)
        if walks.is_foreach(loop) and _split(loop):
            (inner,) = loop.bodies[0]
            loop.bodies[0][:0] = _hoisted(program, inner)
        return [*hoisted, loop]

    scheduled = (s for s in walks.find(program.body, nodes.Foreach) if s.workers == "lanes")
    tiles = set(walks.walk(list(scheduled)))
    walks.rewrite(program.body, visit)


def _movable(loop: Statement) -> Body:
    """The statements at the body's start that only read what the loop leaves alone."""
    changed = {write.buffer for write in walks.find([loop], nodes.Store, nodes.Atomic)}
    changed |= walks.allocated([loop])
    found = Body()
    for statement in loop.bodies[0]:
        # What follows a check or an exit may be safe only because of it.
        checks = walks.find([statement], nodes.Check, nodes.Bounds)
        if checks or walks.escapes(statement):
            break
        inside = list(walks.walk([statement]))
        is_pure = not any(isinstance(s, _IMMOVABLE) for s in inside)
        if is_pure and statement.results:
            if changed.isdisjoint(load.buffer for load in walks.find([statement], nodes.Load)):
                found.append(statement)
    return found


def _invariant(loop: Statement, changing: int) -> Body:
    """Those that use none of the `changing` leaves, other than each other's results."""
    found = Body()
    for statement in _movable(loop):
        if not walks.free_in(statement) & changing:
            found.append(statement)
            changing &= ~walks.bound_in(statement)
    return found


def _hoisted(program: Program, loop: Statement) -> Body:
    """Removes them from the loop. A foreach keeps mere loads, which cost it little."""
    found = _invariant(loop, walks.bound_in(loop))
    if not found or (walks.is_foreach(loop) and not walks.has_loops(found)):
        return []
    loop.bodies[0][:] = [statement for statement in loop.bodies[0] if statement not in found]
    for statement in filter(walks.is_loop, found):
        program.notes.append(
            (statement.location, "this is computed once, before the loop around it")
        )
    runs = ir.all_of(extent > 0 for _, extent in walks.axes(loop))
    return found if runs.equals(True) else [builder.guarded(runs, found)]


def _split(loop: nodes.Foreach) -> bool:
    """Moves into an inner loop the axes on which one of its reductions does not depend."""
    if loop.combiners or loop.ordered or loop.workers:
        return False
    inside = walks.bound_in(loop) & ~ir.dependencies(loop.params)
    unused = [x for x in loop.params if walks.has_loops(_invariant(loop, inside | x.depends))]
    if not unused or not walks.has_loops(_invariant(loop, inside | ir.dependencies(unused))):
        unused = unused[-1:]
    inner = [axis for axis in walks.axes(loop) if axis[0] in unused]
    outer = [axis for axis in walks.axes(loop) if axis not in inner]
    if not inner or not outer:
        return False
    loop.bodies = [
        [replace(loop, params=[x for x, _ in inner], args=[n for _, n in inner], remarks=())]
    ]
    loop.params, loop.args = [x for x, _ in outer], [n for _, n in outer]
    return True
