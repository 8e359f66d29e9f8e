"""Passes a stored value to the next iteration in a register, where that would load it again.

                                        first = load x[0]
for k < n:                      ->      for k < n, a = first:
    a = load x[k]                           store x[k + 1], f(a)
    store x[k + 1], f(a)                    yield f(a)
"""

from __future__ import annotations

from ..analysis.facts import Facts
from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Program
from ..ir.polynomial import polynomial


def forward_stores(program: Program) -> None:
    for place in list(walks.places(program.body)):
        loop = place.statement
        if isinstance(loop, nodes.For) and not any(map(_is_generated, place.loops)):
            for load, store in _pairs(loop):
                first = _forward(loop, load, store, Facts().on_reaching(place))
                position = place.body.index(loop)
                place.body[position:position] = first
                note = (
                    f"takes {load.buffer.name}'s element from the iteration before, in a register"
                )
                program.notes.append((load.location, note))


def _is_generated(loop: nodes.Statement) -> bool:
    return isinstance(loop, nodes.Foreach) and loop.is_alternative


def _pairs(loop: nodes.For) -> list[tuple[nodes.Load, nodes.Store]]:
    """Each load that gets what the loop's only store to that tensor wrote an iteration before."""
    (body,), found = loop.bodies, []
    if not body or not isinstance(body[-1], nodes.Yield):
        return []
    writes = walks.find(body, nodes.Store, nodes.Atomic)
    private = walks.allocated(body)
    for position, store in enumerate(body):
        if not isinstance(store, nodes.Store) or store.buffer in private:
            continue
        if sum(write.buffer is store.buffer for write in writes) > 1:
            continue
        loads = (s for s in body[:position] if isinstance(s, nodes.Load))
        found += [(load, store) for load in loads if _trails(loop, load, store)]
    return found


def _trails(loop: nodes.For, load: nodes.Load, store: nodes.Store) -> bool:
    """Whether the next iteration loads the element that this one stores."""
    indices, shape = load.element
    if load.buffer is not store.buffer or shape != store.element.shape:
        return False
    others = walks.bound_in(loop) & ~loop.counter.depends
    if ir.dependencies(load.args) & others or ir.dependencies(shape) & loop.counter.depends:
        return False
    following = ir.substitute(indices, {loop.counter: loop.counter + 1})
    return list(map(polynomial, following)) == list(map(polynomial, store.element.indices))


def _forward(loop: nodes.For, load: nodes.Load, store: nodes.Store, facts: Facts) -> Body:
    """Gives the load of the first value, which goes before the loop."""
    ir.pool().location, (indices, shape) = load.location, load.element
    first = Element(tuple(ir.substitute(indices, {loop.counter: ir.const(0)})), shape)
    start: list[Expr] = [ir.leaf(x.type) for x in load.results]
    # The loop's own checks stay in it, and fail before a zero from here could be used.
    unproved = (pair for pair in zip(*first, strict=True) if not facts.show_in_range(*pair))
    is_safe = ir.all_of((index >= 0) & (index < size) for index, size in unproved)
    before: Body = [nodes.Load.at(load.buffer, first, results=start)]
    (body,) = loop.bodies
    body.remove(load)
    body[-1].args = body[-1].args + store.values
    loop.args = [*loop.start, *start, loop.count]
    loop.params = loop.params + load.results
    loop.results = loop.results + [ir.leaf(x.type) for x in start]
    return before if is_safe.equals(True) else [builder.guarded(is_safe, before)]
