"""Runs code ahead of its turn and without its effects, to learn a count or a size."""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body
from ..ir.types import I64, MAX_SIZE
from .function import Copier, allocation, load, make_local
from .liveness import needed_for
from .slabs import Slab, accesses_of, privatise

_CELL = Element((), ())


def rehearsal(block: nodes.Block) -> Body:
    """Just what gives the block's results. It writes copies of the tensors from outside it."""
    user = nodes.Result(list(block.results))
    body = make_local(needed_for([block, user], [], [user])[:-1])
    writes = walks.find(body, nodes.Store, nodes.Atomic)
    for buffer in dict.fromkeys(write.buffer for write in writes):
        if buffer not in walks.allocated(body):
            slab = Slab.of(accesses_of(body, buffer), walks.bound_in(body[0]))
            body[0].bodies[0][:0] = privatise(body, slab)[0]
    return body


class Measure:
    """The greatest value that a size has while some code runs."""

    def __init__(self) -> None:
        self.cell = allocation("greatest", I64, "local", ())
        self.result = ir.leaf(I64, bounds=(0, MAX_SIZE))

    def note(self, size: Expr) -> nodes.Accumulate:
        return nodes.Accumulate.at(self.cell.buffer, _CELL, [size], op="max")


def measured(body: Body, measures: list[Measure]) -> Body:
    """It uses up the body, which has their notes."""
    whole = nodes.Block(bodies=[body])
    for exit in walks.escapes(whole):
        exit.args, exit.target = [], whole
    cells = [measure.cell for measure in measures]
    starts = [nodes.Store.at(cell.buffer, _CELL, [ir.const(0)]) for cell in cells]
    ends = [load(cell.buffer, _CELL) for cell in cells]
    block = nodes.Block(results=[measure.result for measure in measures])
    sizes = [end.results[0].max(0).min(MAX_SIZE) for end in ends]
    block.bodies = [[*cells, *starts, whole, *ends, nodes.Exit(sizes, target=block)]]
    return rehearsal(block)


def bound_arrays(body: Body) -> None:
    """A GPU makes room for the arrays of a foreach beforehand, so their sizes need bounds."""
    for place in list(walks.places(body)):
        loop = place.statement
        if isinstance(loop, nodes.Foreach) and not any(map(walks.is_foreach, place.loops)):
            ir.pool().location, position = loop.location, place.body.index(loop)
            place.body[position:position] = _bounds_in(loop)


def _bounds_in(loop: nodes.Foreach) -> Body:
    trial, inside, measures = Copier({}).body([loop]), walks.bound_in(loop), list[Measure]()
    allocations = (walks.find(body, nodes.Allocate) for body in ([loop], trial))
    for own, copy in zip(*allocations, strict=True):
        for axis, size in enumerate(own.args):
            if size.depends & inside:
                measures.append(Measure())
                walks.replace_statement(trial, copy, [measures[-1].note(copy.args[axis]), copy])
                own.args[axis] = size.min(measures[-1].result)
    return measured(trial, measures) if measures else []
