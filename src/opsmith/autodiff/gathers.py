"""Gives an accumulation a loop of its own, in which each element gathers its terms.

That is done where iterations meet, if the index is shifted or the terms make a product.

foreach i, r:                           foreach y:
    dx[i + r] += g[i] * w[r]    ->          dx[y] += sum(r: g[y - r] * w[r], where g has y - r)
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import takewhile
from typing import Any

from ..analysis.accesses import Site, sites
from ..analysis.facts import Facts
from ..analysis.precedence import Precedence
from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.conditions import conjuncts
from ..ir.cost import cost
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Statement
from ..ir.polynomial import exact
from ..ir.rewriter import Rewriter, substituted
from ..passes.accumulation.sites import are_alone, by_buffer
from .branches import Arm, branch
from .function import Copier, is_write, zeros
from .inversion import Axes, Inverse, inverted
from .liveness import needed_for

_UNROLLED = 8  # iterations of a sum that is a counted loop, which a later pass can unroll
_MOST_REPEATED = 400  # instructions, of the terms that several neighbours would each compute


def extract_gathers(body: Body) -> None:
    for place in list(walks.places(body)):
        loop = place.statement
        if walks.is_foreach(loop) and not any(map(walks.is_foreach, place.loops)):
            ir.pool().location, facts = loop.location, Facts().on_reaching(place)
            gathers = [s for own in by_buffer(loop).values() for s in _extracted(loop, own, facts)]
            position = place.body.index(loop)
            place.body[position:position] = gathers


class _Term:
    """An accumulation, with the loops around it and the steps that give its value."""

    def __init__(self, site: Site) -> None:
        self.site, self.axes = site, Axes()
        self.steps: list[Statement | Expr] = []  # An expression is a condition that must hold.
        needed = ir.dependencies(site.access.args)
        for place in reversed(site.path[1:]):
            assert place.parent is not None
            for earlier in reversed(place.body[: place.body.index(place.statement)]):
                is_check = isinstance(earlier, nodes.Check | nodes.Bounds)
                if is_check or ir.dependencies(earlier.results) & needed:
                    self.steps.insert(0, earlier)
                    needed |= walks.free_in(earlier)
            around = place.parent.statement
            self.axes[:0] = walks.axes(around)
            if isinstance(around, nodes.If):
                holds = around.args[0] if place.body is around.bodies[0] else ~around.args[0]
                self.steps.insert(0, holds)
                needed |= holds.depends
        self.statements = [step for step in self.steps if isinstance(step, Statement)]
        self.loads = walks.find(self.statements, nodes.Load)

    def can_move(self, loop: Statement, precedence: Precedence) -> bool:
        """It must be in a box of iterations, and read nothing that the loop has changed by then."""
        around, changing = self.site.enclosing, walks.bound_in(loop)
        if any(isinstance(s, nodes.Sequential) for s in around) or walks.has_loops(self.statements):
            return False
        sizes = [*(extent for _, extent in self.axes), *self.site.element.shape]
        private, writes = walks.allocated([loop]), walks.find([loop], nodes.Store, nodes.Atomic)
        if ir.dependencies(sizes) & changing or any(map(is_write, walks.walk(self.statements))):
            return False
        return not any(
            x.buffer in private
            or precedence.may_precede_any([w for w in writes if w.buffer is x.buffer], [x])
            for x in self.loads
        )

    @property
    def is_product(self) -> bool:
        """Whether two axes of the element each leave some load unchanged, and a third is summed."""
        used = ir.dependencies(self.site.element.indices)
        kept = [x for x, _ in self.axes if x.depends & used]
        summed = ir.dependencies(x for x, _ in self.axes) & ~used
        reaches = [ir.dependencies(x.element.indices) for x in self.loads]
        missed = {x for x in kept for reach in reaches if reach & summed and not reach & x.depends}
        return len(missed) > 1

    def gathered(self, inverse: Inverse, facts: Facts) -> Arm:
        """The sum of what it adds to one element."""
        copier, summed = Rewriter(dict(inverse.values)), list(inverse.summed.values())
        facts = Facts(facts)
        for counter, extent in summed:
            facts.add(exact(extent) - exact(counter) - 1)
        term = self._guarded([*inverse.guards, *self.steps], copier, facts)
        if not summed:
            return term
        counters, extents = map(list, zip(*summed, strict=True))
        if all(extent.hi <= _UNROLLED for extent in extents):
            return _folded(summed, term, [ir.const(0, x.type) for x in term.values])
        results, inner = (
            [ir.leaf(x.type) for x in term.values],
            [*term.body, nodes.Yield(term.values)],
        )
        combiners = (nodes.Combiner("sum", len(results)),)
        return Arm(
            [nodes.Foreach(extents, results, counters, [inner], combiners=combiners)], results
        )

    def _guarded(self, steps: list[Statement | Expr], copier: Rewriter, facts: Facts) -> Arm:
        body = Body()
        for position, step in enumerate(steps):
            if isinstance(step, Statement):
                body += copier.statement(step)
                continue
            together: list[Any] = [*takewhile(lambda x: isinstance(x, Expr), steps[position:])]
            holds = ir.all_of(copier.exprs(together))
            if doubtful := [x for x in conjuncts(holds) if not facts.imply(x)]:
                facts.assume(holds)
                inner = self._guarded(steps[position + 1 :], copier, facts)
                own = branch(
                    ir.all_of(doubtful), inner, Arm([], zeros(self.site.access.buffer.type))
                )
                return Arm(body + own.body, own.values)
        return Arm(body, copier.exprs(self.site.access.values))


def _folded(axes: Axes, term: Arm, totals: list[Expr]) -> Arm:
    if not axes:
        return Arm(term.body, [a + b for a, b in zip(totals, term.values, strict=True)])
    (counter, extent), rest = axes[0], axes[1:]

    def step(k: Expr, carried: list[Expr]) -> Arm:
        body, following = _folded(rest, term, carried)
        copier = Rewriter({counter: k})
        return Arm(copier.body(body), copier.exprs(following))

    loop = builder.fold(extent, totals, step)
    return Arm([loop], loop.results)


def _extracted(loop: nodes.Foreach, own: list[nodes.Accumulate], facts: Facts) -> Body:
    """Removes the accumulations into one tensor from the loop, if it can give them better ones."""
    if not are_alone(loop, own):
        return []
    terms = [_Term(site) for site in sites([loop]) if site.access in own]
    precedence, changing = Precedence([loop], trusts_foreach=True), walks.bound_in(loop)
    groups: dict[object, list[_Term]] = {}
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
        is_cheap = len(group) == 1 or cost(steps) * len(group) <= _MOST_REPEATED * 4
        meet = Precedence([loop], trusts_foreach=False)
        accesses = [term.site.access for term in group]
        if not (is_wanted and is_cheap and meet.may_collide(accesses)):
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
    others = {x.buffer for x in walks.find(copy, nodes.Store, nodes.Atomic)} - {accesses[0].buffer}
    walks.rewrite(
        copy,
        lambda s: [] if isinstance(s, nodes.Access) and is_write(s) and s.buffer in others else [s],
    )
    walks.rewrite(copy, lambda s: [replace(s, ordered=True) if isinstance(s, nodes.Foreach) else s])
    return copy
