"""Turns a comparison of the lanes' index into a range of lanes, which scalar code can find.

An index has 64 bits, so computing it in each lane takes twice the vectors that float32 data does.

    0 <= j + k < n      ->      first = clamp(-(j0 + k)); last = clamp(n - (j0 + k))
                                first <= lane < last, in 32 bits
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ...ir import expr as ir
from ...ir.conditions import conjuncts
from ...ir.expr import Expr
from ...ir.types import I32, I64
from .lanes import Lanes

_LONGEST_STEP = 1 << 10
_PAST_ALL_LANES = 1 << 20


@dataclass
class LaneRanges:
    lanes: Lanes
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

    def _along(self, value: Expr) -> tuple[Expr, int] | None:
        """Its value in the first lane, and its step from lane to lane."""
        stride = self.lanes.stride(value) if value.type is I64 else None
        if not stride or stride.bends or not stride.step.is_const:
            return None
        if abs(stride.step.value) > _LONGEST_STEP:
            return None
        return ir.substitute([value], {self.lanes.index: self.first})[0], stride.step.value

    def _below(self, step: int, limit: Expr) -> Expr:
        clamped = limit.max(-_PAST_ALL_LANES).min(_PAST_ALL_LANES)
        return self.numbers * step < ir.cast(clamped, I32)

    def _of_comparison(self, comparison: Expr) -> Expr | None:
        a, b = comparison.args
        if a.type is not I64 or not I64.lowest < b.lo - a.hi <= b.hi - a.lo < I64.highest:
            return None
        found = self._along(b - a + int(comparison.op == "le"))
        return self._below(-found[1], found[0]) if found and found[1] else None

    def _of_conjunction(self, condition: Expr) -> Expr | None:
        """An index that may wrap is still safe to test at both ends of a range."""
        parts = conjuncts(condition)
        for upper in (part for part in parts if part.op == "lt" and part.args[0].type is I64):
            index, size = upper.args
            lower, found = index >= 0, self._along(index)
            if lower in parts and found and found[1] > 0 and not self.lanes.variation.varies(size):
                first, step = found
                within = ~self._below(step, -first) & self._below(step, size.max(0) - first)
                return ir.all_of(part for part in parts if part not in (lower, upper)) & within
        return None
