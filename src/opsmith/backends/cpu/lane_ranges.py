"""Turns a comparison of the lanes' index into a range of lanes, which scalar code can find.

An index has 64 bits, so computing it in each lane takes twice the vectors that float32 data does.

    0 <= j + k < n      ->      first = clamp(-(j0 + k)); last = clamp(n - (j0 + k))
                                first <= lane < last, in 32 bits
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir import expr as ir
from ...ir.conditions import conjuncts
from ...ir.expr import Expr
from ...ir.nodes import Body
from ...ir.polynomial import atom, polynomial
from ...ir.types import I32, I64
from .lanes import Lanes

_LONGEST_STEP = 1 << 10
_LARGE = 1 << 30  # No lane's value is this far from the base.


class _Growth(NamedTuple):
    """How a value changes from lane to lane."""

    base: Expr  # the same for all lanes
    is_rising: bool
    below: Callable[[Expr], Expr]  # the lanes in which it is less than that far above the base


@dataclass
class LaneRanges:
    lanes: Lanes
    body: Body  # of their loop
    first: Expr  # the index in the first lane
    numbers: Expr  # each lane's own, as int32
    _found: dict[Expr, Expr | None] = field(default_factory=dict)

    def cheaper(self, condition: Expr) -> Expr | None:
        """The same condition, if it has a form in 32 bits."""
        if condition.op not in ("and", "lt", "le") or condition.type.is_int:
            return None
        if condition not in self._found:
            rewrite = self._of_conjunction if condition.op == "and" else self._of_comparison
            self._found[condition] = rewrite(condition)
        return self._found[condition]

    def _of_comparison(self, comparison: Expr) -> Expr | None:
        a, b = comparison.args
        if a.type is not I64 or max(b.hi - a.lo, a.hi - b.lo) >= 1 << 62:
            return None
        if growth := self._growth(a - b):
            return growth.below(int(comparison.op == "le") - growth.base)
        return None

    def _of_conjunction(self, condition: Expr) -> Expr | None:
        """An index that may wrap is still safe to test at both ends of a range."""
        parts = conjuncts(condition)
        for upper in (part for part in parts if part.op == "lt" and part.args[0].type is I64):
            index, size = upper.args
            if (lower := index >= 0) not in parts or self.lanes.variation.varies(size):
                continue
            if (growth := self._growth(index)) and growth.is_rising:
                base = growth.base.max(-2 * _LARGE)  # so that neither end wraps
                end = size.max(0).min(base.min(0) + I64.highest) - base
                within = ~growth.below(-base) & growth.below(end)
                return ir.all_of(part for part in parts if part not in (lower, upper)) & within
        return None

    def _growth(self, value: Expr) -> _Growth | None:
        if (step := self._step(value)) is None:
            return self._growth_of_quotient(value)
        return _Growth(self._at_first(value), step > 0, lambda gap: self._below(step, gap))

    def _growth_of_quotient(self, value: Expr) -> _Growth | None:
        """For `base + x // n`, where x is small and counts the lanes."""
        whole = polynomial(value)
        moving = list(filter(self.lanes.variation.varies, whole.atoms))
        if len(moving) != 1 or moving[0].op != "floordiv" or whole.terms.get((moving[0],)) != 1:
            return None
        x, n = moving[0].args
        is_small = x.lo >= 0 and x.hi < _LARGE and n.lo > 0
        if not is_small or self._step(x) != 1 or self.lanes.variation.varies(n):
            return None

        def below(gap: Expr) -> Expr:
            return self._below(1, gap.max(0).min(_LARGE) * n.min(_LARGE) - self._at_first(x))

        return _Growth((whole - atom(moving[0])).expr(), True, below)

    def _step(self, value: Expr) -> int | None:
        stride = self.lanes.stride(value)
        is_fixed = stride and not stride.bends and stride.step.is_const
        return (
            stride.step.lo
            if stride and is_fixed and 0 < abs(stride.step.lo) <= _LONGEST_STEP
            else None
        )

    def _at_first(self, value: Expr) -> Expr:
        return ir.substitute([value], {self.lanes.index: self.first})[0]

    def _below(self, step: int, limit: Expr) -> Expr:
        return self.numbers * step < ir.cast(limit.max(-_LARGE).min(_LARGE), I32)
