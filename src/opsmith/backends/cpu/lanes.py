"""Chooses which foreach of each nest gets the lanes, and how many vectors it works on at once.

The choice goes from the inside out. An innermost foreach always takes the lanes. One around it
takes them over if the whole nest is then cheaper, as when it walks memory and the inner loop does
not. Costs are in simple instructions, for extents of a usual size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.cost import cost
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer, Statement
from ...ir.polynomial import slopes
from ...ir.variation import Variation
from .target import Target

LONGEST_SHUFFLE = 4  # the stride up to which whole vectors move

_USUAL_TRIPS = 64
_MOST_LANES = 64  # in all parts, so that one integer has a bit for each
_PRIVATE_BYTES = 512 * 1024  # the most that all lanes' om.local arrays may take
_SCALAR_ADVANTAGE = 0.75  # A core has more scalar units than vector ones.
_ACROSS_LANES = 16  # the cost of finishing a reduction

# These are the costs for each lane of an access that cannot move whole vectors.
_ATOMIC, _STRIDED, _IRREGULAR, _EXTRA_TO_STORE = 4, 3, 4, 2
_ACROSS_PLANES = 8  # Each lane has a page of its own, and often the same set of the cache.

# A body up to these costs works on four vectors at once, and on two.
_LIGHT, _MODERATE = 60, 160
_MODERATE_INNER_LOOPS = 120
_BOUND_BY_GATHERS = 3  # A body whose vector form costs this many times its scalar form is that.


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
        return 2 <= self.step.lo == self.step.hi <= LONGEST_SHUFFLE and not self.bends

    @property
    def short_steps(self) -> range:
        """Those that it may turn out to have, if it is one size or scalar and not a product."""
        step = self.step.args[0] if self.step.op == "min" else self.step
        step = step.args[0] if step.op == "max" and step.args[1].is_const else step
        if step.op != "leaf" or self.bends or self.may_be_contiguous:
            return range(0)
        return range(max(self.step.lo, 1), min(self.step.hi, LONGEST_SHUFFLE) + 1)

    @property
    def spans_planes(self) -> bool:
        """Whether it is a product of sizes."""
        return self.step.op == "mul" and all(factor.hi > 1 << 20 for factor in self.step.args)

    @property
    def is_long(self) -> bool:
        """Whether the lanes are likely to move one by one."""
        is_nearly_short = self.short_steps and self.step.hi < 2 * LONGEST_SHUFFLE
        return not (self.may_be_contiguous or self.is_short or is_nearly_short)


@dataclass
class Lanes:
    index: Expr
    variation: Variation
    private: set[Buffer]  # Each lane has its own copy of these.
    width: int  # the lanes in one vector
    parts: int = 1  # the vectors

    def stride(self, offset: Expr) -> Stride | None:
        bends: list[Expr] = []
        steps = slopes(offset, [self.index], self.variation.leaves, bends)
        return Stride(steps[0], bends) if steps else None

    def edges(self, body: Body) -> list[nodes.If]:
        """The branches that only the index makes differ between lanes."""
        own = self.index.depends
        branches = (s for s in walks.walk(body) if type(s) is nodes.If)
        return [s for s in branches if s.args[0].depends & self.variation.leaves == own]

    def keep_apart(self, access: nodes.Access) -> bool:
        """Whether no two of them touch the same element."""
        stride = self.stride(access.offset)
        is_spread = stride and not stride.bends and stride.step.is_const and stride.step.lo != 0
        return bool(is_spread) or access.buffer in self.private


class _Choice(NamedTuple):
    """The loops of some statements that have the lanes, and what the statements then cost."""

    cost: float
    lanes: dict[Statement, Lanes]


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
        self._count_costs(body)
        arrays = (allocation.buffer for allocation in walks.find(body, nodes.Allocate))
        self._local_bytes = sum(
            array.local_bytes for array in arrays if array.role == "local" and array.has_fixed_size
        )
        self.lanes = self._best(body).lanes

    def flat_cost(self, body: Body) -> int:
        """Of one pass through `body`, without its inner loops."""
        inner = (self.flat_cost(b) for s in body if not walks.is_loop(s) for b in usual_bodies(s))
        return sum(self.costs[statement] for statement in body) + sum(inner)

    def _count_costs(self, body: Body) -> None:
        """A statement pays for what it is the first to need, if its loop changes that."""
        counted: set[Expr] = set()

        def visit(body: Body, changing: int) -> None:
            for statement in body:
                new = ir.operations(
                    [] if isinstance(statement, nodes.Shortcut) else statement.operands,
                    skip=lambda e: e in counted or not e.depends & changing,
                )
                counted.update(new)
                if isinstance(statement, nodes.Access):
                    new = [expr for expr in new if not _is_addressing(expr)]
                self.costs[statement] = 1 + cost(new)
                for inner in statement.bodies:
                    visit(
                        inner, walks.bound_in(statement) if walks.is_loop(statement) else changing
                    )

        visit(body, changing=-1)

    def _best(self, body: Body) -> _Choice:
        """The cheapest choice, where no loop around `body` has the lanes."""
        total, chosen = 0.0, dict[Statement, Lanes]()
        for statement in body:
            arms = list(map(self._best, statement.bodies))
            inside = {loop: lanes for arm in arms for loop, lanes in arm.lanes.items()}
            usual = arms[: len(usual_bodies(statement))]
            choice = _Choice(_trips(statement) * sum(arm.cost for arm in usual), inside)
            if isinstance(statement, nodes.Foreach):
                choice = self._taking_the_lanes(statement, choice) or choice
            total += self.costs[statement] + choice.cost
            chosen |= choice.lanes
        return _Choice(total, chosen)

    def _taking_the_lanes(self, loop: nodes.Foreach, otherwise: _Choice) -> _Choice | None:
        """None if the loop cannot have them, or is cheaper without."""
        if (lanes := self._candidate(loop)) is None:
            return None
        length, step_cost = _usual(loop.args[-1]), self._vector_cost(loop.bodies[0], lanes)
        row_cost = math.ceil(length / lanes.width) * step_cost
        if loop.combiners:
            row_cost += _ACROSS_LANES
        total = row_cost * _trips(loop) / length
        to_beat = otherwise.cost * (1 if otherwise.lanes else _SCALAR_ADVANTAGE)
        if loop.workers == "lanes":
            lanes.parts = max(length // lanes.width, 1)
            return _Choice(total, {loop: lanes})
        if walks.has_loops(loop.bodies[0]) and total > to_beat:
            return None
        lanes.parts = max(
            min(self._useful_parts(loop, step_cost), self._most_parts(loop, lanes)), 1
        )
        return _Choice(total, {loop: lanes})

    def _vector_cost(self, body: Body, lanes: Lanes) -> float:
        total = 0.0
        for statement in body:
            total += self.costs[statement]
            inner = (self._vector_cost(each, lanes) for each in usual_bodies(statement))
            total += _trips(statement) * sum(inner)
            if isinstance(statement, nodes.Access):
                total += _extra_cost(statement, lanes)
        return total

    def _candidate(self, loop: nodes.Foreach) -> Lanes | None:
        """The lanes that it would have, on its last axis."""
        body, index = loop.bodies[0], loop.params[-1]
        if loop.ordered or loop.args[-1].hi <= 1 or any(map(self._is_explicit, walks.walk(body))):
            return None
        if any(inner.workers == "cores" for inner in walks.find([loop], nodes.Foreach)):
            return None
        private = walks.allocated(body)
        if walks.find(body, nodes.Bulk):
            return None

        def differs(statement: Statement) -> bool:
            is_private = isinstance(statement, nodes.Load) and statement.buffer in private
            return is_private or isinstance(statement, nodes.Atomic)

        variation = Variation(body, index.depends, differs)
        for own in walks.find(body, nodes.Allocate):
            if not own.buffer.has_fixed_size and (own.buffer.grows or variation.varies(*own.args)):
                return None
        lanes = Lanes(index, variation, private, 0)
        narrowest = 8 if self.target.mask_registers else 16  # A row's rest moves lane by lane.
        bits = max(_narrow_bits(loop, lanes) or _lane_bits(body, variation), narrowest)
        width = self.target.vector_bits // bits
        if private and self._local_bytes * width > _PRIVATE_BYTES:
            return None
        return Lanes(index, variation, private, width)

    def _is_explicit(self, statement: Statement) -> bool:
        varies = self.explicit is not None and self.explicit.variation.varies(*statement.args)
        return varies or isinstance(statement, nodes.Across)

    def _useful_parts(self, loop: nodes.Foreach, step_cost: float) -> int:
        """Several vectors hide latency and share the loop's overhead, but cost registers."""
        (body,) = loop.bodies
        if walks.find(body, nodes.Shortcut):  # Fewer lanes more often all lie in the interior.
            return 2 if self.flat_cost(body) <= _MODERATE else 1
        inner_loops = list(filter(walks.is_loop, walks.walk(body)))
        if not inner_loops:
            # Several stores already give the core independent work, and want even streams.
            is_light = step_cost <= _LIGHT and len(walks.find(body, nodes.Store)) < 2
            return 4 if is_light else 2 if step_cost <= _MODERATE else 1
        if step_cost > _BOUND_BY_GATHERS * self._best(loop.bodies[0]).cost:
            return 1
        size = sum(self.flat_cost(inner.bodies[0]) for inner in inner_loops)
        return 4 if size <= 2 * self.target.registers else 2 if size <= _MODERATE_INNER_LOOPS else 1

    def _most_parts(self, loop: nodes.Foreach, lanes: Lanes) -> int:
        """The loop must be able to fill them, and their private arrays must stay in the cache."""
        most = min(loop.args[-1].hi, _MOST_LANES) // lanes.width
        strides = (lanes.stride(access.offset) for access in innermost_accesses(loop))
        if any(stride and stride.short_steps for stride in strides):  # Each has much code.
            most = min(most, 1 if walks.has_loops(loop.bodies[0]) else 2)
        if lanes.private:
            most = min(most, _PRIVATE_BYTES // max(16 * self._local_bytes * lanes.width, 1))
        return most


def usual_bodies(statement: Statement) -> list[Body]:
    """Those that its cost is estimated from."""
    return statement.bodies[:1] if isinstance(statement, nodes.Shortcut) else statement.bodies


def innermost_accesses(loop: nodes.Foreach) -> list[nodes.Access]:
    """Those in its inner loops, or all of them if it has none."""
    inner = list(filter(walks.is_loop, walks.walk(loop.bodies[0])))
    return walks.find(inner or [loop], nodes.Access)


def _narrow_bits(loop: nodes.Foreach, lanes: Lanes) -> int | None:
    """The width of its data, if that is all narrow integers which move in whole vectors."""
    body = walks.usual_arm(loop.bodies[0])
    if loop.combiners or loop.workers or lanes.private or walks.has_loops(body):
        return None
    accesses = [a for a in walks.find(body, nodes.Access) if lanes.variation.varies(*a.args)]
    if not all((stride := lanes.stride(a.offset)) and not stride.is_long for a in accesses):
        return None
    roots = [x for statement in walks.walk(body) for x in walks.data_operands(statement)]
    computed = filter(lanes.variation.varies, ir.operations(roots))
    types = [access.buffer.type for access in accesses]
    types += [x.type for expr in computed for x in (expr, *expr.args)]
    if walks.find(body, nodes.Atomic) or any(type.bits > 16 or type.is_float for type in types):
        return None
    return max((type.bits for type in types), default=None)


def _lane_bits(body: Body, variation: Variation) -> int:
    """The narrowest data fills a vector, though here no lane has fewer than 32 bits."""
    types = [access.buffer.type.component for access in walks.find(body, nodes.Access)]
    computed = filter(variation.varies, ir.operations(walks.arguments(body)))
    types += [expr.type for expr in computed if expr.type.is_float]
    return max(min((type.bits for type in types), default=64), 32)


def _extra_cost(access: nodes.Access, lanes: Lanes) -> int:
    """Beyond that of moving one whole vector."""
    if isinstance(access, nodes.Accumulate):
        if not lanes.variation.varies(access.offset):
            return _ACROSS_LANES
        if not lanes.keep_apart(access):
            return _ATOMIC * lanes.width
    elif isinstance(access, nodes.Atomic):
        return _ATOMIC * lanes.width
    stride, is_store = lanes.stride(access.offset), isinstance(access, nodes.Store)
    if stride and stride.may_be_contiguous:
        return 0
    if stride and not stride.is_long:
        # There is a move and a shuffle for each vector that it spans.
        return 2 * min(stride.step.hi, LONGEST_SHUFFLE)
    each = _IRREGULAR if not stride else _ACROSS_PLANES if stride.spans_planes else _STRIDED
    return lanes.width * (each + _EXTRA_TO_STORE if is_store else each)


def _is_addressing(expr: Expr) -> bool:
    return expr.type.is_int and expr.op in ("add", "mul")


def _usual(extent: Expr | None) -> int:
    if extent is None:
        return _USUAL_TRIPS
    return max(extent.lo if extent.is_const else min(extent.hi, _USUAL_TRIPS), 1)


def _trips(statement: Statement) -> float:
    return math.prod(float(_usual(extent)) for extent in walks.extents(statement))
