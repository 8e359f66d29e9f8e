"""Conditions under which a comparison holds in every iteration of some loops.

An affine value is at its extremes in the first and last iterations, unless it wraps. So each
condition also asks that the sizes and scalars in it are too small for that.

    for k < m: j + k < n        ->      j + m - 1 < n, and j, m and n are small
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.conditions import conjuncts
from ..ir.expr import Expr
from ..ir.nodes import Statement
from ..ir.polynomial import Polynomial, atom, polynomial
from ..ir.types import I64

_CAPS = 1 << 50, 1 << 28  # on the atoms. The second allows products of two.
_LARGEST = 1 << 61


@dataclass(frozen=True)
class Box:
    """The iterations of some loops. An extent may depend on the counters before it."""

    axes: list[tuple[Expr, Expr]]
    changing: int  # the leaves that a condition may not read

    @staticmethod
    def around(place: walks.Place, changing: int) -> Box:
        return Box([axis for loop in place.loops for axis in walks.axes(loop)], changing)

    def always(self, low: Expr, high: Expr, gap: int = 0) -> Expr | None:
        """A condition that implies `low + gap <= high` throughout, if one can be found."""
        if low.op in ("min", "max") and low.depends & self.changing:
            return _joined([self.always(arm, high, gap) for arm in low.args], low.op == "max")
        if high.op in ("min", "max") and high.depends & self.changing:
            return _joined([self.always(low, arm, gap) for arm in high.args], high.op == "min")
        sides = [polynomial(low), polynomial(high)]
        slack, conditions = sides[1] - sides[0] - gap, []
        extents = {counter: polynomial(self._limit(extent)) for counter, extent in self.axes}
        for counter, extent in reversed(extents.items()):
            if any(counter in side.atoms for side in sides):
                sides.append(extent)
            slope = slack.slope(counter)
            if not slope.terms:
                continue
            if ir.dependencies(slope.atoms) & self.changing:
                return None
            slack -= slope * atom(counter)
            is_falling = all(factor < 0 for factor in slope.terms.values())
            if is_falling:
                slack += slope * (extent - 1)
            if not (rising := slope * (-1 if is_falling else 1)).is_natural:
                conditions.append(rising.expr() >= 0)
        if (is_small := _smallness([*sides, slack], extents, self.changing)) is None:
            return None
        return ir.all_of([*is_small, *conditions, slack.expr() >= 0])

    def passes(self, check: Statement) -> Expr | None:
        """A condition under which a `Check` or a `Bounds` never fails."""
        first = check.args[0]
        if isinstance(check, nodes.Check):
            return None if first.depends & self.changing else first
        lower, upper = self.always(ir.const(0), first), self.always(first, check.args[1], 1)
        return lower and upper and lower & upper

    def _limit(self, extent: Expr) -> Expr:
        """What is no less than the extent, wherever the loop runs at all."""
        while extent.depends & self.changing:
            if extent.op == "max" and extent.args[1].equals(0):
                extent = extent.args[0]
            elif extent.op == "min":
                extent = min(extent.args, key=lambda arg: arg.depends & self.changing)
            else:
                break
        return extent


def _joined(conditions: list[Expr | None], needs_both: bool) -> Expr | None:
    first, second = conditions
    if first and second:
        return first & second if needs_both else first | second
    return None if needs_both else first or second


def all_needed(conditions: list[Expr]) -> Expr:
    """The conjunction of some that boxes gave, without the parts that a tighter one implies."""
    tightest: dict[object, tuple[int, Expr]] = {}
    for part in conjuncts(ir.all_of(conditions)):
        key: Expr | Polynomial = part
        constant = 0
        if part.op == "le" and part.args[0].equals(0) and part.args[1].type is I64:
            slack = polynomial(part.args[1])
            key, constant = slack - slack.constant, slack.constant
        if key not in tightest or constant < tightest[key][0]:
            tightest[key] = constant, part
    # The oldest parts are combined first, so that they can leave the inner loops.
    parts = (part for _, part in tightest.values())
    return ir.all_of(sorted(parts, key=lambda part: part.depends.bit_length()))


def _smallness(
    values: list[Polynomial], extents: dict[Expr, Polynomial], changing: int
) -> list[Expr] | None:
    """Conditions under which none of the values wraps."""
    atoms = dict.fromkeys(x for value in values for x in value.atoms if x not in extents)
    if ir.dependencies(atoms) & changing:
        return None

    def magnitude(value: Polynomial, cap: int) -> int:
        def of(x: Expr) -> int:
            return magnitude(extents[x], cap) if x in extents else min(max(x.hi, -x.lo), cap)

        return sum(abs(c) * math.prod(map(of, term)) for term, c in value.terms.items())

    for cap in _CAPS:
        if all(magnitude(value, cap) <= _LARGEST for value in values):
            return [condition for x in atoms for condition in (x >= -cap, x <= cap)]
    return None
