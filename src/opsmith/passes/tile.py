"""Tiles a foreach whose accesses disagree on the axis with unit stride, as in a transpose.

An input that is read across its rows is first copied, along them, into a local array. Its rows may
be a power of two apart, and would then evict each other from the cache; the copy's are not.

    foreach i, j:                   foreach tile:
        y[i, j] = x[j, i]     ->        foreach j, i in tile: copy[j, i] = x[j, i]
                                        foreach i, j in tile: y[i, j] = copy[j, i]
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.polynomial import slopes
from ..ir.rewriter import duplicated
from ..tuning import Tuning

_MOST_STAGED = 3


def tile_loops(program: Program, tuning: Tuning) -> None:
    side, pitch = tuning.tile_side, tuning.tile_side + tuning.tile_padding
    for loop in walks.outermost_foreaches(program.body):
        if loop.combiners or loop.ordered or walks.has_loops(loop.bodies[0]):
            continue
        preferred = (_preferred_axis(access, loop) for access in walks.find([loop], nodes.Access))
        axis = next((axis for axis in preferred if axis is not None), None)
        if axis is not None and min(loop.args[axis].hi, loop.args[-1].hi) > side:
            ir.pool().location = loop.location
            _tile(loop, axis, side, pitch)


def _preferred_axis(access: nodes.Access, loop: nodes.Foreach) -> int | None:
    """An axis along which the access is contiguous, if it jumps along the last."""
    steps = slopes(access.offset, loop.params, walks.bound_in(loop))
    if steps is None or -8 <= steps[-1].lo <= steps[-1].hi <= 8:
        return None
    return next((axis for axis, step in enumerate(steps) if abs(step).equals(1)), None)


def _stageable(loop: nodes.Foreach, axis: int) -> list[nodes.Load]:
    found = []
    for statement in loop.bodies[0]:
        if not isinstance(statement, nodes.Access):
            break  # it may be what keeps later loads in range
        if isinstance(statement, nodes.Load) and statement.buffer.role == "input":
            if _preferred_axis(statement, loop) == axis and statement.buffer.type.bits <= 64:
                found.append(statement)
    return found[:_MOST_STAGED]


def _tile(loop: nodes.Foreach, axis: int, side: int, pitch: int) -> None:
    (body,), tiled = loop.bodies, (axis, len(loop.params) - 1)
    indices, extents = [loop.params[k] for k in tiled], [loop.args[k] for k in tiled]
    counts = [builder.pieces(extent, side) for extent in extents]
    tiles = list(map(builder.index_below, counts))
    sides = [builder.piece(extent, side, t) for extent, t in zip(extents, tiles, strict=True)]
    staged: dict[Statement, builder.Scratch] = {
        load: builder.Scratch(
            f"a tile of {load.buffer.name}", [x.type for x in load.results], side * pitch
        )
        for load in _stageable(loop, axis)
    }

    def at(statements: Body, *offsets: Expr) -> Body:
        places = (t * side + offset for t, offset in zip(tiles, offsets, strict=True))
        return duplicated(statements, dict(zip(indices, places, strict=True)))

    def stage(j: Expr, i: Expr) -> Body:
        copies = ([load, *tile.store(j * pitch + i, load.results)] for load, tile in staged.items())
        return at([statement for copy in copies for statement in copy], i, j)

    def compute(i: Expr, j: Expr) -> Body:
        statements: Body = []
        for old in body:
            if old in staged:
                loads = zip(staged[old].load(j * pitch + i)[0], old.results, strict=True)
                statements += [replace(new, results=[x], location=old.location) for new, x in loads]
            else:
                statements.append(old)
        return at(statements, i, j)

    inside = [allocation for tile in staged.values() for allocation in tile.allocate()]
    if staged:
        inside.append(builder.foreach(sides[::-1], stage))
    inside.append(builder.foreach(sides, compute))
    loop.bodies, loop.params, loop.args = [inside], list(loop.params), list(loop.args)
    for k, count, tile in zip(tiled, counts, tiles, strict=True):
        loop.args[k], loop.params[k] = count, tile
    loop.remarks += (f"is cut into tiles of {side} x {side}, as its accesses disagree on strides",)
