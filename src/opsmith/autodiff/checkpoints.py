"""Cuts a long loop into segments that work on copies of its state.

The tapes of a segment then last only while it is reversed, and the loop keeps one state for each.
With segments as long as the root of the count, memory grows as that root.

for t < n:                      for segment < root(n):
    u = step(u)         ->          v = u; for t in segment: v = step(v); u = v
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Statement
from ..ir.rewriter import Rewriter
from ..ir.types import F64, I64
from .function import is_write, restate_shapes, written
from .slabs import Slab, accesses_of, privatise
from .tapes import Tape, Tapes

_SHORT = 64  # iterations, which are all taped
_FEWEST = 8  # in a segment


def add_checkpoints(body: Body, tapes: Tapes, used: list[Tape]) -> set[Statement]:
    """Gives the loops of the segments. Of a nest, only the outermost long loop is cut."""
    segments, inside = set[Statement](), set[Statement]()
    for place in list(walks.places(body)):
        loop = place.statement
        own = [tape for tape in used if loop in tape.loops]
        if not (isinstance(loop, nodes.For) and own and loop.count.hi > _SHORT) or loop in inside:
            continue
        taped = (load for load in walks.find([loop], nodes.Load) if load in tapes.of_load)
        changing = written([loop]) - walks.allocated([loop])
        state = dict.fromkeys(load.buffer for load in taped if load.buffer in changing)
        slabs = [slab for buffer in state if (slab := _slab(place, buffer))]
        copied = {None, *(slab.buffer for slab in slabs)}
        if all(tape.source in copied for tape in own) and not walks.escapes(loop):
            inside.update(walks.walk([loop]))
            ir.pool().location = loop.location
            place.body[place.body.index(loop)] = _cut(loop, slabs, segments)
    return segments


def _slab(place: walks.Place, buffer: Buffer) -> Slab | None:
    """None unless an iteration seems to write much of it, and no other thread can touch it."""
    loop = place.statement
    accesses = accesses_of([loop], buffer)
    slab = Slab.of(accesses, walks.bound_in(loop))
    for outer in place.loops:
        if isinstance(outer, nodes.Foreach) and buffer not in walks.allocated([outer]):
            inside = walks.bound_in(outer) & ~ir.dependencies(outer.params)
            if not {*outer.params} <= {*Slab.of(accesses_of([outer], buffer), inside).fixed}:
                return None
    counters = [x for inner in walks.walk(loop.bodies[0]) for x, _ in walks.axes(inner)]
    others = walks.bound_in(loop) & ~ir.dependencies(counters)
    steps = (write.element.indices for write in filter(is_write, accesses))
    is_swept = any(not ir.dependencies(indices) & others for indices in steps)
    return slab if is_swept or buffer.has_fixed_size else None


def _cut(loop: nodes.For, slabs: list[Slab], segments: set[Statement]) -> Statement:
    root = ir.cast(ir.apply("sqrt", ir.cast(loop.count.max(0), F64)), I64)
    length = root.max(_FEWEST).min(1 << 32)

    def segment(number: Expr, start: list[Expr]) -> tuple[Body, list[Expr]]:
        def step(k: Expr, values: list[Expr]) -> tuple[Body, list[Expr]]:
            known = Rewriter(dict(zip(loop.params, [number * length + k, *values], strict=True)))
            for own in walks.walk(loop.bodies[0]):  # Each stays the statement that it was.
                own.args = known.exprs(own.args)
            restate_shapes(loop.bodies[0])
            *steps, end = loop.bodies[0]
            return steps, end.args

        inner = builder.fold(builder.piece(loop.count, length, number), start, step)
        segments.add(inner)
        copies = [privatise([inner], slab) for slab in slabs]
        before, after = ([s for pair in copies for s in pair[side]] for side in (0, 1))
        return [*before, inner, *after], inner.results

    count = builder.bounded(builder.pieces(loop.count, length), 1 << 30)
    return replace(builder.fold(count, loop.start, segment), results=loop.results)
