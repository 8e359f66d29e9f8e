"""Runs the last axis of a foreach: full vectors without a mask, then the rest under one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.types import I32, I64
from ..reducers import Reducer, State, reducer_for
from .across import across_lanes
from .control import ends_soon
from .emitter import Emitter
from .lane_ranges import LaneRanges
from .lanes import Lanes
from .memory import Access
from .values import Register, assign

_MOST_ACCESSES_TO_ALIGN = 12  # With more, one store is little of the time.


def reducer_of(e: Emitter, loop: nodes.Foreach) -> Reducer | None:
    return reducer_for(loop, e.unit.program.strict) if loop.combiners else None


class Rows:
    """Create it before the outer axes, `run` it inside them, and take the `total` after them."""

    def __init__(self, e: Emitter, loop: nodes.Foreach) -> None:
        self.e, self.f, self.values, self.loop = e, e.f, e.values, loop
        self.body, self.index = loop.bodies[0], loop.params[-1]
        self.lanes = e.unit.layout.lanes.get(loop)
        self.step = self.lanes.width * self.lanes.parts if self.lanes else 1
        self.reducer = reducer = reducer_of(e, loop)
        self.block = 0
        if reducer is None:
            return
        *outer, last = (max(extent.hi, 0) for extent in loop.args)
        steps = math.prod(outer) * -(-last // (self.lanes.width if self.lanes else 1))
        if reducer.finds_position or steps > reducer.block:
            self.block = reducer.block * self.step
        per_lane = self.values.varies(*loop.results)
        self.totals = [Register(self.values, x.type, per_lane) for x in reducer.empty()]
        assign(self.totals, reducer.empty())
        with self._in_lanes():
            self.state = [
                Register(self.values, x.type, per_lane or bool(self.lanes)) for x in reducer.start()
            ]
            assign(self.state, reducer.start())

    @contextmanager
    def _in_lanes(self) -> Iterator[None]:
        e = self.e
        if self.lanes is None:
            yield
            return
        outer, varying = e.lanes, e.values.varying
        e.use_lanes(self.lanes)
        e.row = self.loop
        yield
        e.row = None
        e.use_lanes(outer)
        e.values.varying = varying

    def total(self) -> State:
        assert self.reducer is not None
        if self.block:
            return [register.read() for register in self.totals]
        return self.reducer.widen(self._gathered(), ir.const(0))

    def run(self, begin: Expr, end: Expr) -> None:
        if self.reducer is None or not self.block:
            self._span(begin, end)
            return
        values, reducer = self.values, self.reducer
        with self.f.counting(values.scalar(begin), values.scalar(end), self.block) as counter:
            start = values.fresh(I64, counter, (0, max(end.hi, 0)))
            with self._in_lanes():
                assign(self.state, reducer.start())
            self._span(start, start + (end - start).min(self.block))
            origin = ir.const(0)
            for index, extent in zip(self.loop.params[:-1], self.loop.args[1:], strict=True):
                origin = (origin + index) * extent
            so_far = [register.read() for register in self.totals]
            assign(self.totals, block := reducer.widen(self._gathered(), origin + start))
            # A short row has one block, and merging it with nothing would be much of its time.
            is_later = start.ne(begin) | (len(self.loop.params) > 1)
            with self.f.when(values.scalar(is_later), is_rare=True):
                assign(self.totals, reducer.merge(so_far, block))
            self.e.poll(1)

    def _gathered(self) -> State:
        """The state; if this loop has the lanes, that of all lanes together."""
        values, reducer = self.values, self.reducer
        assert reducer is not None
        if self.lanes is None:
            return [register.read() for register in self.state]
        with self._in_lanes():
            lane = ir.cast(values.fresh(I32, values.lane_numbers("i32")), I64)
            state = reducer.in_lane([register.read() for register in self.state], lane)
            return across_lanes(values, state, reducer.across)

    def _span(self, begin: Expr, end: Expr) -> None:
        e, f, values, lanes = self.e, self.f, self.values, self.lanes
        if lanes is None:
            with f.counting(values.scalar(begin), values.scalar(end)) as counter:
                values.bind(self.index, counter)
                with within_extent(e, self.index, self.loop.args[-1]):
                    e.around.append(self.index)
                    self._iteration(self.index - begin)
                    e.around.pop()
        else:
            with self._after_early_loads(begin, end):
                if store := self._store_to_align(lanes):
                    self._aligned_vectors(begin, end, store)
                else:
                    self._whole_vectors_first(begin, end, lanes)
        if not self._polls():
            e.charge(values.scalar((end - begin).max(0)))

    @contextmanager
    def _after_early_loads(self, begin: Expr, end: Expr) -> Iterator[None]:
        """An element that all iterations read first is loaded once, and waits for no store."""
        e, changing = self.e, walks.bound_in(self.loop) & ~ir.dependencies(self.loop.params[:-1])
        written = {store.buffer for store in walks.find(self.body, nodes.Store)}
        first = takewhile(lambda statement: isinstance(statement, nodes.Load), self.body)
        loads = [s for s in first if isinstance(s, nodes.Load) and s.buffer in written]
        if not (early := [load for load in loads if not load.offset.depends & changing]):
            yield
            return
        with self.f.when(self.values.scalar(begin < end)):
            for load in early:
                for result, value in zip(load.results, Access(e, load).emit(), strict=True):
                    self.values.bind(result, value)
            e.early_loads.update(early)
            yield

    def _whole_vectors_first(self, begin: Expr, end: Expr, lanes: Lanes) -> None:
        rest, limit = (end - begin).max(0) % self.step, None
        is_wide = lanes.width < self.step <= end.hi
        if is_wide and not rest.equals(0) and self._is_masked_anyway(lanes):
            rest, limit = ir.select(rest > lanes.width, 0, rest), end
        split = end - rest
        with self._in_lanes():
            if end.hi >= self.step:
                self._vectors(begin, split, begin, limit)
            if split is not end:
                self.values.parts = 1
                self._vectors(split, end, begin, end)

    def _store_to_align(self, lanes: Lanes) -> nodes.Store | None:
        """One whose vectors might each straddle two cache lines. A sum's order must not move."""
        e, loop = self.e, self.loop
        is_long = loop.args[-1].hi >= e.target.tuning.shortest_aligned_row
        if (
            self.reducer
            or not (e.target.mask_registers and is_long)
            or self._is_masked_anyway(lanes)
        ):
            return None
        strides = [lanes.stride(access.offset) for access in walks.find(self.body, nodes.Access)]
        is_light = len(strides) <= _MOST_ACCESSES_TO_ALIGN
        is_light &= all(stride and stride.may_be_contiguous for stride in strides)
        if not is_light or walks.has_loops(self.body) or loop.workers == "lanes":
            return None
        unknown = walks.bound_in(loop) & ~ir.dependencies(loop.params)
        for store in walks.find(self.body, nodes.Store):
            stride = lanes.stride(store.offset)
            if stride and stride.step.equals(1) and not stride.bends:
                if not store.offset.depends & unknown and store.buffer.role != "local":
                    return store
        return None

    def _aligned_vectors(self, begin: Expr, end: Expr, store: nodes.Store) -> None:
        """The masked code runs twice: up to the store's first boundary, and for the row's rest."""
        e, f, values, size = self.e, self.f, self.values, store.buffer.type.size
        assert self.lanes is not None
        base = values.fresh(I64, f.let(f"ptrtoint ptr {e.pointers[store.buffer]} to i64"))
        (offset,) = ir.substitute([store.offset], {self.index: begin})
        is_long = end - begin >= e.target.tuning.shortest_aligned_row
        head = ir.select(is_long, -(base // size + offset) % self.lanes.width, 0)
        start = begin + head.min((end - begin).max(0))
        split = end - (end - start).max(0) % self.step
        with self._in_lanes(), f.counting(values.scalar(ir.select(head > 0, 0, 1)), "2") as turn:
            is_last = values.fresh(I64, turn).eq(1)
            with f.when(values.scalar(is_last)):
                self._vectors(start, split, begin, None)
            values.parts, limit = 1, ir.select(is_last, end, start)
            self._vectors(ir.select(is_last, split, begin), limit, begin, limit)

    def _is_masked_anyway(self, lanes: Lanes) -> bool:
        """Whether it guards its edges. One more mask is then cheaper than single vectors."""
        is_possible = self.e.target.mask_registers and self.reducer is None
        return is_possible and bool(lanes.edges(self.body))

    def _vectors(self, begin: Expr, end: Expr, origin: Expr, limit: Expr | None) -> None:
        e, f, values, many = self.e, self.f, self.values, self.values.many
        assert self.lanes is not None
        numbers = values.fresh(I32, values.lane_numbers("i32"))
        is_narrow, outer = many.lanes * 32 >= e.target.vector_bits, values.ranges
        with f.counting(
            values.scalar(begin), values.scalar(end), many.lanes * values.parts
        ) as counter:
            first = e.first_lane = values.fresh(I64, counter)
            starts = zip(values.vector(first), values.lane_numbers("i64"), strict=True)
            values.bind(self.index, counter)
            values.bind(self.index, [f.let(f"add {many.type(I64)} {a}, {b}") for a, b in starts])
            e.mask = None
            if limit is not None:
                lane = numbers if is_narrow else values.fresh(I64, values.lane_numbers("i64"))
                e.mask = values.vector(lane < ir.cast((limit - first).min(self.step), lane.type))
            if is_narrow:
                values.ranges = LaneRanges(self.lanes, self.body, first, numbers)
            self._iteration(first - origin)
        values.ranges = outer

    def _iteration(self, tick: Expr) -> None:
        e, reducer = self.e, self.reducer
        # Where only an outer loop's lanes are off, their state is never read.
        mask = e.mask if self.lanes or self.values.varies(*self.loop.args) else None

        def accumulate(term: list[Expr]) -> None:
            assert reducer is not None
            assign(self.state, reducer.step([r.read() for r in self.state], term, tick), mask)

        e.on_yield.append(accumulate)
        e.run(self.body)
        e.on_yield.pop()
        if self._polls():
            e.poll(e.unit.layout.flat_cost(self.body) + 1)

    def _polls(self) -> bool:
        most_trips = min(self.loop.args[-1].hi, self.block // self.step or math.inf)
        return not ends_soon(self.body, self.index, most_trips)


@contextmanager
def within_extent(e: Emitter, index: Expr, extent: Expr) -> Iterator[None]:
    """Where lanes have different extents, switch off those that have finished."""
    entered = e.mask
    if e.values.varies(extent):
        e.mask = e.live_and(e.values.vector(index < extent))
    yield
    e.mask = entered
