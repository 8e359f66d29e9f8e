"""Keeps an element that a loop updates over and over in a carried value.

store y[i], 0                               s = for k < n, t = 0:
for k < n:                          ->          yield t + x[k]
    store y[i], load y[i] + x[k]            store y[i], s
"""

from __future__ import annotations

from ...analysis.dependences import Dependences
from ...analysis.facts import Facts
from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer, Statement
from ...ir.rewriter import substituted
from ..carrying import Carrier


def promote(body: Body, facts: Facts) -> None:
    """`facts` hold before the body."""
    tried: set[Buffer] = set()
    while found := _next_candidate(body, tried):
        _promote(*found, facts)
        tried.add(found[1].buffer)


def _next_candidate(body: Body, tried: set[Buffer]) -> tuple[walks.Place, nodes.Store] | None:
    for place in walks.places(body):
        loop = place.statement
        if isinstance(loop, nodes.For) and walks.runs_in_full(loop):
            for store in walks.find([loop], nodes.Store):
                if store.buffer not in tried and _is_one_element(place, store):
                    return place, store
    return None


def _is_one_element(place: walks.Place, store: nodes.Store) -> bool:
    """Whether the loop touches just that element of the buffer, and no parallel iteration does."""
    loop, element = place.statement, store.element
    own = [p for p in walks.places([loop]) if getattr(p.statement, "buffer", 0) is store.buffer]
    if ir.dependencies([*element.indices, *element.shape]) & walks.bound_in(loop):
        return False
    for each in own:
        access, is_threaded = each.statement, nodes.For | nodes.If | nodes.Block
        if not isinstance(access, nodes.Load | nodes.Store) or access.element != element:
            return False
        if not all(isinstance(statement, is_threaded) for statement in each.enclosing):
            return False
    # The element is written back even if the loop leaves it alone.
    for outer in filter(walks.is_foreach, place.enclosing):
        dependences = Dependences(outer)
        if any(dependences.is_carried(store, other) for other in walks.find([outer], nodes.Access)):
            return False
    return any(isinstance(each.statement, nodes.Load) for each in own)


def _promote(place: walks.Place, store: nodes.Store, facts: Facts) -> None:
    loop, body, buffer, element = place.statement, place.body, store.buffer, store.element
    ir.pool().location, facts = store.location, facts.on_reaching(place)
    before: Body = []
    if earlier := _earlier_store(body[: body.index(loop)], store):
        body.remove(earlier)
        start, in_range = earlier.values, ir.all_of([])
    else:  # The loop's own checks stay in it.
        unproved = (pair for pair in zip(*element, strict=True) if not facts.show_in_range(*pair))
        in_range = ir.all_of((index >= 0) & (index < size) for index, size in unproved)
        start = [ir.leaf(value.type) for value in store.values]
        before = [nodes.Load.at(buffer, element, results=start)]
        if not in_range.equals(True):
            before = [builder.guarded(in_range, before)]
    loaded: dict[Expr, Expr] = {}

    def value_after(access: Statement, value: list[Expr]) -> list[Expr]:
        assert isinstance(access, nodes.Access)
        loaded.update(zip(access.results, value, strict=False))
        return ir.substitute(access.values, loaded) or value

    own: set[Statement] = {a for a in walks.find([loop], nodes.Access) if a.buffer is buffer}
    (loop,), last = Carrier(own, value_after).through([loop], start)
    after = builder.when(in_range, [nodes.Store.at(buffer, element, last)])
    position = body.index(place.statement)
    body[position : position + 1] = before + substituted([loop, *after], loaded)


def _earlier_store(before: Body, store: nodes.Store) -> nodes.Store | None:
    """One of the same element, whose value only the loop can see."""
    for statement in reversed(before):
        if isinstance(statement, nodes.Store) and statement.buffer is store.buffer:
            return statement if statement.element == store.element else None
        touches = any(a.buffer is store.buffer for a in walks.find([statement], nodes.Access))
        if touches or walks.escapes(statement) or walks.has_explicit_check(statement):
            return None
    return None
