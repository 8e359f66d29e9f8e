"""What array code may take for granted about sizes, at the price of specialising on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..analysis.extremes import Box
from ..analysis.facts import Facts
from ..ir.expr import Expr
from ..ir.nodes import Program
from ..ir.polynomial import exact, polynomial


class Assumptions:
    def __init__(self, program: Program, static: Callable[[Expr], bool]) -> None:
        self._program, self._static = program, static
        self.may_specialise = False  # The sizes of a graph or an export may be only samples.
        self.same: dict[Expr, Expr] = {}  # each size that equals an older one
        self._decided: dict[Expr, bool] = {}
        self._axes: list[tuple[Expr, Expr]] = []
        self._conditions: list[Expr] = []

    @contextmanager
    def within(self, axes: list[tuple[Expr, Expr]], conditions: list[Expr]) -> Iterator[None]:
        """In loops with these counters and extents, or where these conditions hold."""
        saved = self._axes, self._conditions
        self._axes, self._conditions = self._axes + axes, self._conditions + conditions
        try:
            yield
        finally:
            self._axes, self._conditions = saved

    def decide(self, condition: Expr) -> bool | None:
        if condition.is_const:
            return bool(condition.value)
        if not self.may_specialise or condition.depends & ~self._program.parameters:
            return None
        if condition not in self._decided:
            self._decided[condition] = self._static(condition)
        return self._decided[condition]

    def decide_equal(self, a: Expr, b: Expr) -> bool | None:
        gap = polynomial(a) - polynomial(b)
        known = self.decide(gap.expr().eq(0))
        if known and sorted(gap.terms.values()) == [-1, 1] and len(gap.atoms) == 2:
            if all(len(term) == 1 and term[0].op == "leaf" for term in gap.terms):
                self._unite({self.same.get(atom, atom) for atom in gap.atoms})
        return known

    def _unite(self, sizes: set[Expr]) -> None:
        oldest = min(sizes, key=lambda size: size.serial)
        members = [size for size, same in self.same.items() if same in sizes]
        self.same.update(dict.fromkeys([*members, *sizes - {oldest}], oldest))

    def is_at_most(self, low: Expr, high: Expr) -> bool:
        """Whether that certainly holds here."""
        if (known := self.decide(low <= high)) is not None:
            return known
        facts = Facts()
        for counter, extent in self._axes:
            facts.add(exact(extent) - exact(counter) - 1)
        for condition in self._conditions:
            facts.assume(condition)
        if facts.imply(low <= high):
            return True
        enough = Box(self._axes, ~self._program.parameters).always(low, high)
        return bool(enough and self.decide(enough))
