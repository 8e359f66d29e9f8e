"""Products of narrow integers, which pack several steps of the depth into each 32-bit lane.

One instruction then multiplies them all and adds them up. The results are exact: a stretch is too
short for its sum to leave 32 bits, and each stretch is added to a state of the program's own type.
"""

from __future__ import annotations

from typing import NamedTuple

from ....ir.evaluate import DOTS
from ....ir.expr import Expr
from ....ir.types import I32, Type
from ....passes.contraction.recognition import Contraction
from ..target import Target


class Words(NamedTuple):
    op: str
    left: Type
    right: Type
    offset: int  # This is added to the right operand so that it fits, and taken out of the sum.

    @property
    def group(self) -> int:
        return 32 // self.left.bits


def words_for(contraction: Contraction, target: Target) -> Words | None:
    """None unless the contraction is one sum of products that the target has an instruction for."""
    if (factors := _factors(contraction)) is None:
        return None
    a, b = factors
    may_wrap = contraction.updates[0].state.type.bits <= 32
    for op in target.dots:
        left, right = DOTS[op]
        words = Words(op, left, right, 0 if _fits(b.lo, b.hi, right) else right.lowest - b.lo)
        largest = max(-a.lo, a.hi) * max(-b.lo, b.hi) * words.group * target.tuning.products.stretch
        if _fits(a.lo, a.hi, left) and _fits(b.lo + words.offset, b.hi + words.offset, right):
            if (may_wrap or largest <= I32.highest) and I32.lowest < words.offset < I32.highest:
                return words
    return None


def _fits(least: int, greatest: int, type: Type) -> bool:
    return type.lowest <= least and greatest <= type.highest


def _factors(contraction: Contraction) -> tuple[Expr, Expr] | None:
    """The two operands, if each step adds their exact product to one state."""
    update, sides = contraction.updates[0], (contraction.left, contraction.right)
    if len(contraction.updates) > 1 or update.guards or any(len(s.operands) > 1 for s in sides):
        return None
    ((a, left),), ((b, right),) = (side.operands.items() for side in sides)
    following, state = update.following, update.state
    if not state.type.is_int or following.op != "add" or state not in following.args:
        return None
    corners = a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi
    term = next((arg for arg in following.args if arg is not state), state)
    while term.type.is_int and _fits(min(corners), max(corners), term.type):
        if term.op != "cast":
            return (a, b) if term.op == "mul" and set(term.args) == {left, right} else None
        term = term.args[0]
    return None
