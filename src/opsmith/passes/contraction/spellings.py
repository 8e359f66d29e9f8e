"""Rewrites the nests that spell a contraction in another way into the form that is recognised.

Each rewrite keeps the meaning of any nest. But it may make other loops slower, so it is tried on a
copy, and the copy stays only if it has a contraction.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...analysis.facts import Facts
from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.nodes import Body, Program, Statement
from ...ir.rewriter import duplicated
from ...tuning import Products
from ..nests import merged
from .fission import fission
from .interchange import interchange
from .promotion import promote
from .recognition import Contraction, recognise
from .rectangles import is_parallel, rectangle
from .recurrences import Obstacle

_FEWEST_AXES = 3  # rows, columns and depth


def respell(program: Program, tuning: Products) -> None:
    for place in list(walks.places(program.body)):
        loop = place.statement
        if place.loops or not walks.is_loop(loop) or _deepest(loop) < _FEWEST_AXES:
            continue
        if isinstance(loop, nodes.Launch) or loop.results:
            continue
        facts = Facts().on_reaching(place)
        body = duplicated([loop])
        conditions = interchange(body)
        promote(body, facts)
        body = _with_fission(body, facts, tuning, program.strict)
        found = _count(body, facts, program.strict)
        if found > _count([loop], facts, program.strict):
            ir.pool().location = loop.location
            position = place.body.index(loop)
            place.body[position : position + 1] = builder.when(ir.all_of(conditions), body, [loop])


def _deepest(statement: Statement) -> int:
    inner = (_deepest(each) for body in statement.bodies for each in body)
    return len(walks.axes(statement)) + max(inner, default=0)


def _with_fission(body: Body, facts: Facts, tuning: Products, strict: bool) -> Body:
    for place in list(walks.places(body)):
        loop = place.statement
        if (
            is_parallel(loop)
            and loop.params
            and _deepest(loop) >= _FEWEST_AXES
            and not any(map(is_parallel, place.loops))
        ):
            here, nest = facts.on_reaching(place), _merged(duplicated([loop])[0])
            ir.pool().location = loop.location
            parts = fission(nest, tuning)
            if _count(parts, here, strict) > _count([loop], here, strict):
                position = place.body.index(loop)
                place.body[position : position + 1] = parts
    return body


def _merged(loop: Statement) -> nodes.Foreach:
    walks.rewrite(body := [loop], merged)
    assert isinstance(body[0], nodes.Foreach)
    return body[0]


def _count(body: Body, facts: Facts, strict: bool) -> int:
    return sum(isinstance(found, Contraction) for _, found in contractions(body, facts, strict))


def contractions(
    body: Body, facts: Facts, strict: bool
) -> Iterator[tuple[walks.Place, Contraction | Obstacle]]:
    """Each nest that has two parallel axes and a reduction. One may be replaced as it is given."""
    within: set[Statement] = set()
    for place in list(walks.places(body)):
        loop = place.statement
        if not is_parallel(loop) or loop.workers or loop in within or _deepest(loop) < _FEWEST_AXES:
            continue
        if len((nest := rectangle(loop)).params) < 2:
            continue
        try:
            if found := recognise(nest, facts.on_reaching(place), strict):
                within.update(walks.walk([loop]))
                yield place, found
        except Obstacle as obstacle:
            yield place, obstacle
