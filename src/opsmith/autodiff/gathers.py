"""Gives an accumulation a loop of its own, in which each element gathers its terms.

That is done where iterations meet, if the index is shifted or the terms make a product.

foreach i, r:                           foreach y:
    dx[i + r] += g[i] * w[r]    ->          dx[y] += sum(r: g[y - r] * w[r], where g has y - r)
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from ..analysis.accesses import sites
from ..analysis.facts import Facts
from ..analysis.precedence import Precedence
from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.cost import cost
from ..ir.indices import Element
from ..ir.nodes import Body
from ..ir.polynomial import exact
from ..ir.rewriter import substituted
from ..passes.accumulation.sites import are_alone, by_buffer
from .factors import stored_factors
from .function import Copier, is_write, written
from .inversion import Axes, inverted
from .liveness import needed_for
from .terms import Term

_MOST_REPEATED = 1600  # instructions, of the terms that several neighbours would each compute


def extract_gathers(body: Body) -> None:
    for place in list(walks.places(body)):
        loop = place.statement
        if walks.is_foreach(loop) and not any(map(walks.is_foreach, place.loops)):
            ir.pool().location, facts = loop.location, Facts().on_reaching(place)
            factors = stored_factors(loop)
            gathers = [s for own in by_buffer(loop).values() for s in _extracted(loop, own, facts)]
            position = place.body.index(loop)
            place.body[position:position] = factors + gathers


def _extracted(loop: nodes.Foreach, own: list[nodes.Accumulate], facts: Facts) -> Body:
    """Removes the accumulations into one tensor from the loop, if it can give them better ones."""
    if not are_alone(loop, own):
        return []
    terms = [Term(site) for site in sites([loop]) if site.access in own]
    precedence, changing = Precedence([loop], trusts_foreach=True), walks.bound_in(loop)
    groups: dict[object, list[Term]] = {}
    for term in terms:
        indices, shape = term.site.element
        groups.setdefault((shape, *(not x.depends & changing and x for x in indices)), []).append(
            term
        )
    done = Body()
    for group in groups.values():
        elements = [(term.site.element, term.axes) for term in group]
        if not (inversion := inverted(elements, changing)):
            continue
        steps = ir.operations(x for term in group for x in term.site.access.values)
        is_wanted = inversion.is_shifted or all(term.is_product for term in group)
        is_cheap = len(group) == 1 or cost(steps) * len(group) <= _MOST_REPEATED
        accesses = [term.site.access for term in group]
        if not (is_wanted and is_cheap):
            continue
        if not Precedence([loop], trusts_foreach=False).may_collide(accesses):
            continue
        if not all(term.can_move(loop, precedence) for term in group):
            continue
        known = Facts(facts)
        known.assume(ir.all_of([inversion.requirement, inversion.is_inside, *inversion.known]))
        for counter, extent in inversion.kept:
            known.add(exact(extent) - exact(counter) - 1)
        sums = [
            term.gathered(own, known) for term, own in zip(group, inversion.inverses, strict=True)
        ]
        totals = [
            reduce(lambda a, b: a + b, x) for x in zip(*(s.values for s in sums), strict=True)
        ]
        first = accesses[0]
        assert isinstance(first, nodes.Accumulate)
        element = Element(inversion.indices, first.element.shape)
        update = nodes.Accumulate.at(
            first.buffer, element, totals, op="add", location=first.location
        )
        inner = builder.when(inversion.is_inside, [*(s for own in sums for s in own.body), update])
        counters, extents = [x for x, _ in inversion.kept], [n for _, n in inversion.kept]
        gather = nodes.Foreach(extents, [], counters, [inner], loop.location)
        gather.remarks = (f"gathers the terms of {first.buffer.name}",)
        otherwise = [] if inversion.requirement.equals(True) else _in_order(loop, accesses)
        done += builder.when(
            inversion.requirement, _each_phase(inversion.phases, [gather]), otherwise
        )
        for term in group:
            term.site.replace_with([])
    return done


def _each_phase(phases: Axes, body: Body) -> Body:
    for phase, count in reversed(phases):
        body = [builder.repeat(count, lambda k, x=phase, own=body: substituted(own, {x: k}))]  # type: ignore[misc]
    return body


def _in_order(loop: nodes.Foreach, accesses: list[nodes.Access]) -> Body:
    """A copy that makes just those, with no threads or lanes to compile."""
    copy = Copier({}).body(needed_for([loop], [], accesses))
    others = written(copy) - {accesses[0].buffer}
    walks.rewrite(
        copy,
        lambda s: [] if isinstance(s, nodes.Access) and is_write(s) and s.buffer in others else [s],
    )
    walks.rewrite(copy, lambda s: [replace(s, ordered=True) if isinstance(s, nodes.Foreach) else s])
    return copy
