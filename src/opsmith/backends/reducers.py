"""How each reduction accumulates.

Terms go into a cheap `state`. After at most `block` steps, the state is widened and merged into
a `total`. That keeps float sums accurate, and positions as narrow as the values beside them.
"""

from __future__ import annotations

import math

from ..ir import expr as ir
from ..ir.evaluate import identity
from ..ir.expr import Expr, const, select
from ..ir.types import BOOL, F32, F64, I32, I64, Type
from ..language import complexes

State = list[Expr]


class Reducer:
    """An exact or order-blind reduction, whose state is its total."""

    block = 0
    finds_position = False

    def __init__(self, name: str, types: list[Type], strict: bool) -> None:
        self.name, self.types, self.strict = name, types, strict

    def start(self) -> State:
        first = const(identity(self.name, self.types[0]), self.types[0])
        return [first, *(const(0, type) for type in self.types[1:])]

    def step(self, state: State, term: State, _tick: Expr) -> State:
        return self.across(state, term)

    def in_lane(self, state: State, _lane: Expr) -> State:
        """A lane's state, made comparable with those of the other lanes."""
        return state

    def across(self, a: State, b: State) -> State:
        if self.name == "prod" and len(a) == 2:
            return list(complexes.multiply(a, b))
        op = {"sum": "add", "prod": "mul"}.get(self.name, self.name)
        if self.types[0] is BOOL:
            op = "or" if self.name in ("any", "max") else "and"
        return [ir.apply(op, x, y) for x, y in zip(a, b, strict=True)]

    def empty(self) -> State:
        return self.start()

    def widen(self, state: State, _origin: Expr) -> State:
        return state

    def merge(self, a: State, b: State) -> State:
        return self.across(a, b)

    def finish(self, total: State) -> State:
        return total


class _SingleSum(Reducer):
    block = 32

    def step(self, state: State, term: State, _tick: Expr) -> State:
        return [
            ir.apply("muladd", *x.args, so_far) if x.op == "mul" and not self.strict else so_far + x
            for so_far, x in zip(state, term, strict=True)
        ]

    def empty(self) -> State:
        return self.widen(self.start(), const(0))

    def widen(self, state: State, _origin: Expr) -> State:
        return [ir.cast(part, F64) for part in state]

    def finish(self, total: State) -> State:
        return [ir.cast(part, self.types[0]) for part in total]


class _CompensatedSum(_SingleSum):
    """With no wider type, each total is a pair: a sum, and what rounding left out of it."""

    def widen(self, state: State, _origin: Expr) -> State:
        return [value for part in state for value in (part, const(0, part.type))]

    def merge(self, a: State, b: State) -> State:
        merged = []
        for k in range(0, len(a), 2):
            old, new = a[k], b[k] + (a[k + 1] + b[k + 1])
            total = old + new
            taken = total - old
            lost = (old - (total - taken)) + (new - taken)
            merged += [total, select(abs(lost) < math.inf, lost, 0)]
        return merged

    def finish(self, total: State) -> State:
        return total[::2]


class _Position(Reducer):
    """A lane that never finds a better term keeps position 0, which wins the tie if all do."""

    block = 1 << 24
    finds_position = True

    def start(self) -> State:
        type = I32 if self.types[0] is BOOL else self.types[0]
        return [const(identity(self.name, type), type), const(0, I32 if type.bits == 32 else I64)]

    def _beats(self, new: Expr, old: Expr) -> Expr:
        no_better = new >= old if self.name == "argmin" else new <= old
        return ~no_better & old.eq(old)

    def step(self, state: State, term: State, tick: Expr) -> State:
        (old, position), new = state, ir.cast(term[0], state[0].type)
        better = self._beats(new, old)
        return [select(better, new, old), select(better, ir.cast(tick, position.type), position)]

    def in_lane(self, state: State, lane: Expr) -> State:
        return [state[0], state[1] + ir.cast(lane, state[1].type)]

    def across(self, a: State, b: State) -> State:
        better = self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1]))
        return [select(better, y, x) for x, y in zip(a, b, strict=True)]

    def empty(self) -> State:
        return [self.start()[0], const(I64.highest - 1)]

    def widen(self, state: State, origin: Expr) -> State:
        return [state[0], origin + ir.cast(state[1], I64)]

    def finish(self, total: State) -> State:
        return total[1:]


def reducer_for(name: str, types: list[Type], strict: bool, widens: bool = True) -> Reducer:
    kind = _Position if name.startswith("arg") else Reducer
    if name == "sum" and types[0].is_float:
        kind = _SingleSum if types[0] is F32 and widens else _CompensatedSum
    return kind(name, types, strict)
