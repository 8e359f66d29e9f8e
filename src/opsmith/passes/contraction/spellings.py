"""Rewrites the nests that spell a contraction in another way into the form that is recognised.

Each rewrite keeps the meaning of any nest, at least under the conditions that it gives. But it may
make other loops slower, so it is tried on a copy, and the copy stays only if it has a contraction.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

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
from .quotients import has_quotients, split_quotients
from .recognition import Contraction, recognise
from .rectangles import is_parallel, rectangle
from .recurrences import Obstacle
from .totals import can_keep_terms, with_terms_kept
from .triangles import has_triangles, square_triangles

_FEWEST_AXES = 3  # rows, columns and depth


def respell(program: Program, tuning: Products | None) -> None:
    """Without a `tuning`, no nest is cut into blocks of rows."""
    for place in list(walks.places(program.body)):
        loop = place.statement
        if place.loops or not walks.is_loop(loop) or isinstance(loop, nodes.Launch):
            continue
        if _deepest(loop) < _FEWEST_AXES - 1:  # An axis may yet be split.
            continue
        speller = _Speller(Facts().on_reaching(place), tuning, program.strict)
        new = None
        if not loop.results:
            new = speller.respelled(loop)
        elif _deepest(loop) >= _FEWEST_AXES and can_keep_terms(loop, program):
            assert isinstance(loop, nodes.Foreach)
            allocations, (terms,), total = with_terms_kept(loop)
            body = speller.respelled(terms) or [terms]
            if speller.count(body) > speller.count([loop]):
                new = [*allocations, *body, total]
        if new:
            position = place.body.index(loop)
            place.body[position : position + 1] = new


@dataclass
class _Speller:
    facts: Facts  # that hold before the loop
    tuning: Products | None
    strict: bool

    def count(self, body: Body) -> int:
        found = contractions(body, self.facts, self.strict)
        return sum(isinstance(each, Contraction) for _, each in found)

    def respelled(self, loop: Statement) -> Body | None:
        """None unless some other spelling has more contractions."""
        for changes_axes in False, True:
            is_deep = _deepest(loop) >= _FEWEST_AXES
            if not (
                has_quotients(loop) or (is_deep and has_triangles(loop))
                if changes_axes
                else is_deep
            ):
                continue
            body = duplicated([loop])
            conditions = interchange(body)
            promote(body, self.facts)
            if changes_axes:
                conditions += split_quotients(body)
                square_triangles(body)
            if self.tuning:
                self._cut(body, self.tuning)
            if self.count(body) > self.count([loop]):
                ir.pool().location = loop.location
                return builder.when(ir.all_of(conditions), body, [loop])
        return None

    def _cut(self, body: Body, tuning: Products) -> None:
        for place in list(walks.places(body)):
            loop = place.statement
            is_outermost = is_parallel(loop) and not any(map(is_parallel, place.loops))
            if not (is_outermost and loop.params and _deepest(loop) >= _FEWEST_AXES):
                continue
            here = replace(self, facts=self.facts.on_reaching(place))
            for prepare in _merged, _with_last_axis_inside:
                ir.pool().location = loop.location
                parts = fission(prepare(duplicated([loop])[0]), tuning)
                if here.count(parts) > (before := here.count([loop])):
                    position = place.body.index(loop)
                    place.body[position : position + 1] = parts
                    break
                if before:
                    break


def _deepest(statement: Statement) -> int:
    inner = (_deepest(each) for body in statement.bodies for each in body)
    return len(walks.axes(statement)) + max(inner, default=0)


def _merged(loop: Statement) -> nodes.Foreach:
    walks.rewrite(body := [loop], merged)
    assert isinstance(body[0], nodes.Foreach)
    return body[0]


def _with_last_axis_inside(loop: Statement) -> nodes.Foreach:
    """Blocks of rows then have all the columns."""
    nest = _merged(loop)
    if len(nest.params) > 1:
        inner = replace(nest, args=[nest.args.pop()], params=[nest.params.pop()])
        nest.bodies = [[inner]]
    return nest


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
