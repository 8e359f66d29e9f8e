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
from ...ir.rewriter import like, substituted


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
    threader = _Threader(buffer)
    (loop,), last = threader.through([loop], start)
    after = builder.when(in_range, [nodes.Store.at(buffer, element, last)])
    position = body.index(place.statement)
    body[position : position + 1] = before + substituted([loop, *after], threader.loaded)


def _earlier_store(before: Body, store: nodes.Store) -> nodes.Store | None:
    """One of the same element, whose value only the loop can see."""
    for statement in reversed(before):
        if isinstance(statement, nodes.Store) and statement.buffer is store.buffer:
            return statement if statement.element == store.element else None
        touches = any(a.buffer is store.buffer for a in walks.find([statement], nodes.Access))
        if touches or walks.escapes(statement) or walks.has_explicit_check(statement):
            return None
    return None


class _Threader:
    """Passes the element's value through the statements, in place of its loads and stores."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.loaded: dict[Expr, Expr] = {}  # the value of each load's results
        self.blocks: set[Statement] = set()  # These pass it on.

    def through(self, body: Body, value: list[Expr]) -> tuple[Body, list[Expr]]:
        kept: Body = []
        for statement in body:
            if isinstance(statement, nodes.Load) and statement.buffer is self.buffer:
                self.loaded.update(zip(statement.results, value, strict=True))
            elif isinstance(statement, nodes.Store) and statement.buffer is self.buffer:
                value = ir.substitute(statement.values, self.loaded)
            else:
                new, value = self._past(statement, value)
                kept.append(new)
        return kept, value

    def _past(self, statement: Statement, value: list[Expr]) -> tuple[Statement, list[Expr]]:
        if isinstance(statement, nodes.Exit) and statement.target in self.blocks:
            statement.args = statement.args + value
        if not any(store.buffer is self.buffer for store in walks.find([statement], nodes.Store)):
            statement.bodies = [self.through(inner, value)[0] for inner in statement.bodies]
            return statement, value
        results = [ir.leaf(part.type) for part in value]
        if isinstance(statement, nodes.For):
            carried = list(map(like, results))
            body, following = self.through(statement.bodies[0], carried)
            if body and isinstance(body[-1], nodes.Yield):
                body[-1].args = body[-1].args + following
            statement.args = [*statement.start, *value, statement.count]
            statement.params, statement.bodies = statement.params + carried, [body]
            statement.results = statement.results + results
            return statement, results
        block = statement if isinstance(statement, nodes.Block) else nodes.Block()
        self.blocks.add(block)
        arms = []
        for inner in statement.bodies:
            arm, last = self.through(inner, value)
            ends = walks.falls_through(arm) and not block.results
            arms.append([*arm, nodes.Exit(last, target=block)] if ends else arm)
        statement.bodies, block.results = arms, block.results + results
        if block is not statement:
            block.bodies = [[statement]]
        return block, results
