"""Prefetches the rows that a loop will look up a few iterations later, as an embedding bag does.

The hardware cannot foresee them, as their addresses come from data.

    for p:                              for p:
        k = load ids[p]         ->          k = load ids[p]; later = load ids[min(p + 32, last)]
        load table[k, d]                    prefetch table[later, d]; load table[k, d]
"""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Program
from ..ir.polynomial import slopes

_ITERATIONS_AHEAD = 32


def prefetch_lookups(program: Program) -> None:
    for place in list(walks.places(program.body)):
        load = place.statement
        if not isinstance(load, nodes.Load) or load.buffer.role != "input" or (load.rank or 0) < 2:
            continue
        loops = [loop for loop in place.loops if walks.axes(loop)]
        if not loops or any(map(walks.is_scheduled, loops)):
            continue
        foreaches = (loop for loop in loops if walks.is_foreach(loop))
        if load.element.indices[-1] not in (loop.params[-1] for loop in foreaches):
            continue
        position = place.body.index(load)
        for lookup in (s for s in place.body[:position] if isinstance(s, nodes.Load)):
            counters = [x for loop in loops for x, _ in walks.axes(loop)]
            counters.remove(load.element.indices[-1])
            if counters and _picks_the_row(lookup, load, counters[-1]):
                ir.pool().location = load.location
                place.body[position:position] = _prefetch(lookup, load)
                note = f"prefetches the row of {load.buffer.name} that a later iteration will read"
                program.notes.append((load.location, note))


def _picks_the_row(lookup: nodes.Load, load: nodes.Load, counter: Expr) -> bool:
    if lookup.buffer.role != "input" or not lookup.buffer.type.is_int or not lookup.rank:
        return False
    *rows, column = load.element.indices
    if (
        lookup.offset.depends & column.depends
        or not ir.dependencies(rows) & lookup.results[0].depends
    ):
        return False
    return slopes(lookup.element.indices[-1], [counter], counter.depends) == [ir.const(1)]


def _prefetch(lookup: nodes.Load, load: nodes.Load) -> Body:
    (*outer, index), shape = lookup.element
    ahead = Element((*outer, (index + _ITERATIONS_AHEAD).min(shape[-1] - 1)), shape)
    later = ir.leaf(lookup.results[0].type)
    offset = ir.substitute([load.offset], {lookup.results[0]: later})
    return [
        nodes.Load.at(lookup.buffer, ahead, results=[later]),
        nodes.Prefetch(offset, buffer=load.buffer),
    ]
