"""Chooses which foreach of each nest gets the lanes, and how many."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir import expr as ir
from ...ir import nodes
from ...ir.affine import slopes
from ...ir.cost import cost
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer, Statement, is_loop
from ...ir.variation import Variation
from .target import Target

_USUAL_TRIPS = 64
_PRIVATE_BYTES = 512 * 1024  # the most that all lanes' om.local arrays may take
_SCALAR_ADVANTAGE = 0.75  # a core has more scalar units than vector ones
_ACROSS_LANES = 16  # the cost of finishing a reduction


class Stride(NamedTuple):
    """Between neighbouring lanes; it holds where none of the `bends` is at its limit."""

    step: Expr
    bends: list[Expr]

    @property
    def may_be_contiguous(self) -> bool:
        return self.step.lo >= -1 and self.step.hi <= 1

    @property
    def is_short(self) -> bool:
        """Whether a few whole vectors hold all the lanes' elements."""
        return 2 <= self.step.lo == self.step.hi <= 4 and not self.bends


@dataclass
class Lanes:
    index: Expr
    variation: Variation
    private: set[Buffer]  # each lane has its own copy of these
    width: int
    parts: int = 1

    def stride(self, offset: Expr) -> Stride | None:
        bends: list[Expr] = []
        steps = slopes(offset, [self.index], self.variation.leaves, bends)
        return Stride(steps[0], bends) if steps else None


def extents(loop: Statement) -> list[Expr | None]:
    return [loop.count] if isinstance(loop, nodes.Loop) else list(loop.args)


@dataclass
class Layout:
    """The choices for one stage, and the costs behind them."""

    target: Target
    explicit: Lanes | None = None  # those of om.simd's vectors, which no loop owns
    lanes: dict[Statement, Lanes] = field(default_factory=dict)
    costs: dict[Statement, int] = field(default_factory=dict)  # without their inner statements

    def choose(self, body: Body, lane: Expr) -> None:
        if lane.hi:
            width = min(lane.hi + 1, self.target.vector_bits // 32)
            variation = Variation(body, lane.depends, lambda _: False)
            self.explicit = Lanes(lane, variation, set(), width, (lane.hi + 1) // width)
        self._count(body, -1, set())
        self._local_bytes = sum(
            s.buffer.local_bytes
            for s in nodes.walk(body)
            if isinstance(s, nodes.Allocate) and s.buffer.role == "local"
        )
        self.lanes = self._best(body)[1]

    def is_explicit(self, statement: Statement) -> bool:
        varies = self.explicit is not None and self.explicit.variation.varies(*statement.args)
        return varies or isinstance(statement, nodes.Across)

    def flat_cost(self, body: Body) -> int:
        """Of one pass through `body`, without its inner loops."""
        inner = (self.flat_cost(b) for s in body if not is_loop(s) for b in s.bodies)
        return sum(self.costs[statement] for statement in body) + sum(inner)

    def _count(self, body: Body, changing: int, seen: set[Expr]) -> None:
        for statement in body:
            reports = isinstance(statement, nodes.Check | nodes.Bounds)
            args = statement.args[:1] if reports else statement.args
            new = ir.operations(args, skip=lambda e: e in seen or not e.depends & changing)
            seen.update(new)
            is_address = isinstance(statement, nodes.Access)
            self.costs[statement] = 1 + cost(
                e for e in new if not (is_address and _is_addressing(e))
            )
            for inner in statement.bodies:
                self._count(
                    inner, nodes.bound_in(statement) if is_loop(statement) else changing, seen
                )

    def _best(self, body: Body) -> tuple[float, dict[Statement, Lanes]]:
        """The cost of `body` outside any lanes, and the choices within it."""
        total = 0.0
        chosen: dict[Statement, Lanes] = {}
        for statement in body:
            inner = [self._best(inner) for inner in statement.bodies]
            price = _trips(statement) * sum(price for price, _ in inner)
            within = {loop: lanes for _, found in inner for loop, lanes in found.items()}
            if isinstance(statement, nodes.Foreach) and (lanes := self._candidate(statement)):
                last = _usual(statement.args[-1])
                each = self._vector_cost(statement.bodies[0], lanes)
                row = math.ceil(last / lanes.width) * each + _ACROSS_LANES * bool(
                    statement.reduction
                )
                has_loops = any(map(is_loop, nodes.walk(statement.bodies[0])))
                if not has_loops or row * _trips(statement) / last <= price * (
                    1 if within else _SCALAR_ADVANTAGE
                ):
                    lanes.parts = self._parts(statement, lanes, each)
                    price, within = row * _trips(statement) / last, {statement: lanes}
            total += self.costs[statement] + price
            chosen |= within
        return total, chosen

    def _vector_cost(self, body: Body, lanes: Lanes) -> float:
        total = 0.0
        for statement in body:
            total += self.costs[statement]
            total += _trips(statement) * sum(self._vector_cost(b, lanes) for b in statement.bodies)
            if isinstance(statement, nodes.Atomic):
                total += 4 * lanes.width
            elif isinstance(statement, nodes.Access):
                stride = lanes.stride(statement.offset)
                if stride and stride.is_short and isinstance(statement, nodes.Load):
                    total += 2 * stride.step.value
                elif stride is None or not stride.may_be_contiguous:
                    total += lanes.width * (
                        3 + (stride is None) + 2 * isinstance(statement, nodes.Store)
                    )
        return total

    def _candidate(self, loop: nodes.Foreach) -> Lanes | None:
        inside = list(nodes.walk(loop.bodies[0]))
        if loop.ordered or loop.args[-1].hi <= 1 or any(map(self.is_explicit, inside)):
            return None
        private = {s.buffer for s in inside if isinstance(s, nodes.Allocate)}

        def differs(statement: Statement) -> bool:
            is_private = isinstance(statement, nodes.Load) and statement.buffer in private
            return is_private or isinstance(statement, nodes.Atomic)

        variation = Variation(loop.bodies[0], loop.params[-1].depends, differs)
        data = [s.buffer.type.component for s in inside if isinstance(s, nodes.Access)]
        data += [
            e.type
            for e in ir.operations(nodes.arguments(loop.bodies[0]))
            if e.type.is_float and variation.varies(e)
        ]
        width = self.target.vector_bits // max(min((type.bits for type in data), default=64), 32)
        if private and self._local_bytes * width > _PRIVATE_BYTES:
            return None
        return Lanes(loop.params[-1], variation, private, width)

    def _parts(self, loop: nodes.Foreach, lanes: Lanes, each: float) -> int:
        """Several vectors hide latency and share the loop's overhead, but cost registers."""
        loops = [s for s in nodes.walk(loop.bodies[0]) if is_loop(s)]
        if loops:
            size = sum(self.flat_cost(inner.bodies[0]) for inner in loops)
            if each > 3 * self._best(loop.bodies[0])[0]:
                size = 1000  # gathers bound it
            parts = 4 if size <= 2 * self.target.registers else 2 if size <= 120 else 1
        else:
            parts = 4 if each <= 60 else 2 if each <= 160 else 1
        private_bytes = self._local_bytes * lanes.width * bool(lanes.private)
        most = min(loop.args[-1].hi // lanes.width, _PRIVATE_BYTES // max(16 * private_bytes, 1))
        return max(min(parts, most), 1)


def _is_addressing(expr: Expr) -> bool:
    return expr.type.is_int and expr.op in ("add", "mul")


def _usual(extent: Expr | None) -> int:
    if extent is None:
        return _USUAL_TRIPS
    return max(extent.value if extent.is_const else min(extent.hi, _USUAL_TRIPS), 1)


def _trips(statement: Statement) -> float:
    return math.prod(map(float, map(_usual, extents(statement)))) if is_loop(statement) else 1
