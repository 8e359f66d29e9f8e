"""Which iterations of a loop may touch the same element.

Two accesses meet only where all their indices are equal. Each index gives one equation between an
iteration and a second one, which a copy of the loop stands for. The answer may include a meeting
that never happens, but never leaves one out.

    for i < n:
        a = load x[i - 2, j]        The load meets the store of 2 iterations before,
        store x[i, j]               so the distance from the store to the load is 2.
"""

from __future__ import annotations

import math

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Statement
from ..ir.polynomial import Polynomial, constant, exact, polynomial
from ..ir.rewriter import duplicated
from .accesses import Site, sites
from .facts import Facts, lowest

# For each axis of a loop: the second iteration's index less the first's, or None if it may vary.
Distance = tuple[int | None, ...]


class Dependences:
    """Those of one `Foreach` or `For`, within a single iteration of any loops around it."""

    def __init__(self, loop: Statement) -> None:
        (other,) = duplicated([loop])
        self._sites = {
            site.access: (site, copy)
            for site, copy in zip(sites([loop]), sites([other]), strict=True)
        }
        counters = zip(walks.axes(loop), walks.axes(other), strict=True)
        self._steps = [exact(second) - exact(first) for (first, _), (second, _) in counters]
        self._indices, self._changing = [x for x, _ in walks.axes(loop)], walks.bound_in(loop)
        self._changing_in_either = self._changing | walks.bound_in(other)
        self._private = walks.allocated([loop])

    def are_independent(self) -> bool:
        """Whether no iteration writes an element that another touches."""
        written = [access for access in self._sites if not isinstance(access, nodes.Load)]
        return not any(self.is_carried(a, b) for a in written for b in self._sites)

    def is_carried(self, first: nodes.Access, second: nodes.Access) -> bool:
        """Whether they may touch one element in different iterations."""
        distance = self.distance(first, second)
        return distance is not None and any(along != 0 for along in distance)

    def may_follow(self, first: nodes.Access, second: nodes.Access) -> bool:
        """Whether the second may touch the first's element in a later iteration of a `For`."""
        (distance,) = self.distance(first, second) or (0,)
        if distance is not None or walks.find([first, second], nodes.Bulk):
            return distance is None or distance > 0
        here, there = self._sites[first][0], self._sites[second][1]
        facts = Facts().on_reaching(here).on_reaching(there)
        for gap in _gaps(here, there):
            facts.add(gap)
            facts.add(-gap)
        return not facts.show(-self._steps[0])

    def distance(self, first: nodes.Access, second: nodes.Access) -> Distance | None:
        """How far apart the iterations are in which they meet. None says that they never do."""
        if first.buffer is not second.buffer:
            return None
        if first.buffer in self._private:
            return (0,) * len(self._steps)
        if isinstance(first, nodes.Bulk) or isinstance(second, nodes.Bulk):
            return (None,) * len(self._steps)
        here, there = self._sites[first][0], self._sites[second][1]
        gaps, facts = _gaps(here, there), Facts().on_reaching(here).on_reaching(there)
        if first is not second and any(_is_never_zero(gap, facts) for gap in gaps):
            return None
        distance = [_constant_step(step, gaps) for step in self._steps]
        if first.element == second.element:
            digits = self._digits(here, self._sites[second][0])
            distance = [
                0 if x in digits else d for x, d in zip(self._indices, distance, strict=True)
            ]
        # Knowing one axis may settle another, as in x[4 * i + j].
        pending = dict(enumerate(self._steps))
        while pending:
            count = len(pending)
            for axis, step in list(pending.items()):
                if distance[axis] is None and self._is_always_zero(step, gaps, facts):
                    distance[axis] = 0
                if (known := distance[axis]) is not None:
                    facts.add(step - known)
                    facts.add(-step + known)
                    del pending[axis]
            if len(pending) == count:
                break
        return tuple(distance)

    def _is_always_zero(self, step: Polynomial, gaps: list[Polynomial], facts: Facts) -> bool:
        """Whether the accesses miss each other both if `step` is positive and if it is negative."""
        linked = facts.linked(ir.dependencies(step.atoms), self._changing_in_either)
        affected = [gap for gap in gaps if ir.dependencies(gap.atoms) & linked]
        for direction in (step, -step):
            supposing = Facts(facts)
            supposing.add(direction - 1)
            if not any(_is_never_zero(gap, supposing) for gap in affected):
                return False
        return True

    def _digits(self, site: Site, other: Site) -> set[Expr]:
        """The counters that an index determines, as `i * n + j` does if j is below n."""
        axes = [axis for loop in site.loops if loop in other.loops for axis in walks.axes(loop)]
        extents = {x: polynomial(n) for x, n in axes if not n.depends & self._changing}
        found: set[Expr] = set()
        # What depends only on counters that one index has settled is a constant to the next.
        for index in list(map(polynomial, site.element.indices)) * 2:
            changing = self._changing & ~ir.dependencies(found)
            steps = {x: index.slope(x) for x in index.atoms if x.depends & changing}
            if ir.dependencies(x for step in steps.values() for x in step.atoms) & changing:
                continue
            pending, span, is_dense = (
                sorted(steps, key=lambda x: _size(steps[x])),
                constant(1),
                True,
            )
            while digit := next(
                (x for x in pending if x in extents and _is_natural(steps[x] - span)), None
            ):
                pending.remove(digit)
                is_dense &= steps[digit] == span
                span += steps[digit] * (extents[digit] - 1)
            # To wrap around without gaps would take more iterations than can ever run.
            is_small = _size(span) < 2**64
            found |= set(steps) if not pending and (is_dense or is_small) else set()
        return found


def _size(value: Polynomial) -> int:
    """A bound on its magnitude."""
    terms = value.terms.items()
    return sum(abs(c) * math.prod(max(-x.lo, x.hi) for x in monomial) for monomial, c in terms)


def _is_natural(value: Polynomial) -> bool:
    is_linear = all(len(monomial) <= 1 for monomial in value.terms)
    return value.is_natural or (is_linear and lowest(value) >= 0)


def may_meet(first: Site, second: Site) -> bool:
    """Whether they may touch one element in a single iteration of the loops around both."""
    if first.access.buffer is not second.access.buffer:
        return False
    if walks.find([first.access, second.access], nodes.Bulk):
        return True
    facts = Facts().on_reaching(first).on_reaching(second)
    return not any(_is_never_zero(gap, facts) for gap in _gaps(first, second))


def _gaps(first: Site, second: Site) -> list[Polynomial]:
    """Linear polynomials that are all zero where the two touch one element."""
    if first.element.shape != second.element.shape:
        return [_gap(first.element.position(), second.element.position())]
    gaps = list(map(_gap, first.element.indices, second.element.indices))
    # These relate an element to its mirror image.
    return (
        [*gaps, gaps[-2] + gaps[-1], gaps[-2] - gaps[-1]]
        if all(g.atoms for g in gaps[-2:]) and gaps[1:]
        else gaps
    )


def _gap(first: Expr, second: Expr) -> Polynomial:
    """What both add cancels even if it might wrap, so long as the rest is too small to."""
    gap = polynomial(second) - polynomial(first)
    is_linear = all(len(monomial) <= 1 for monomial in gap.terms)
    if is_linear and min(lowest(gap), lowest(-gap)) > -(2**64):
        return gap
    return exact(second) - exact(first)


def _is_never_zero(gap: Polynomial, facts: Facts) -> bool:
    divisor = math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
    if divisor and gap.constant % divisor:
        return True
    return facts.show(gap - 1) or facts.show(-gap - 1)


def _constant_step(step: Polynomial, gaps: list[Polynomial]) -> int | None:
    """The value of `step`, if one of the gaps is a multiple of it plus a constant."""
    if not step.terms:
        return 0
    later = max(step.terms, key=step.terms.__getitem__)
    for gap in gaps:
        if (scale := gap.terms.get(later)) and not (gap - step * scale).atoms:
            return -gap.constant // scale
    return None
