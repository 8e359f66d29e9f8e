"""Chooses how each load and store moves its lanes. A lane that is off touches no tensor.

The stride between the lanes decides. Where it is known only at run time, the code tests for each
fast way in turn, and ends with one that is always right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.polynomial import slopes
from ...ir.types import I64
from .emitter import Emitter, handles
from .interleaving import interleaved_with, store_interleaved
from .lanes import LONGEST_SHUFFLE, Stride
from .moves import Moves
from .values import Register, Value

_BUSY_COST = 14  # A loop with more instructions than this keeps too few loads in flight.
_PREFETCH_BYTES_AHEAD, _CACHE_LINE = 2048, 64
_SMALLEST_PLANE, _PLANES_AHEAD = 256, 2
_MOST_STREAMS = 4  # in one tensor
_PREFETCH_INTO_L2 = ("i32", "0"), ("i32", "2"), ("i32", "1")  # a read, its locality, and data
_PREFETCH_INTO_L1 = ("i32", "0"), ("i32", "3"), ("i32", "1")


class _Way(NamedTuple):
    test: str  # an i1 that allows it
    emit: Callable[[], list[Value]]


def all_lanes(e: Emitter) -> int:
    return e.values.parts * e.values.many.lanes


def last_lane(e: Emitter, expr: Expr) -> Expr:
    """An expression whose scalar form is the value of `expr` in the last lane."""
    assert e.lanes is not None
    return ir.substitute([expr], {e.lanes.index: e.lanes.index + (all_lanes(e) - 1)})[0]


def straight(e: Emitter, stride: Stride) -> Expr:
    """Whether no clamp or remainder bends the index within these lanes."""
    ends = [(bend, last_lane(e, bend)) for bend in stride.bends]
    return ir.all_of((first < last) & (last - first).eq(all_lanes(e) - 1) for first, last in ends)


@handles(nodes.Load, nodes.Store)
def _load_or_store(e: Emitter, statement: nodes.Access) -> None:
    if statement in e.early_loads:
        return
    if group := interleaved_with(e, statement):
        if statement is group.last:
            store_interleaved(e, group)
        return
    for result, value in zip(statement.results, Access(e, statement).emit(), strict=True):
        e.values.bind(result, value)


@handles(nodes.Prefetch)
def _prefetch(e: Emitter, statement: nodes.Prefetch) -> None:
    """A row that the lanes will walk is wanted soon, and all of their part of it."""
    (offset,), size = statement.args, statement.buffer.type.size
    is_row = e.values.varies(offset)
    if is_row and not (e.lanes and e.lanes.stride(offset) == (ir.const(1), [])):
        return
    first = e.f.element("i8", e.pointers[statement.buffer], e.values.scalar(offset * size))
    for line in range(0, all_lanes(e) * size if is_row else 1, _CACHE_LINE):
        address = "ptr", e.f.element("i8", first, line)
        hint = _PREFETCH_INTO_L1 if is_row else _PREFETCH_INTO_L2
        e.f.call("void", "llvm.prefetch.p0", address, *hint)


class Access(Moves):
    def __init__(self, e: Emitter, statement: nodes.Access) -> None:
        super().__init__(e, statement)
        self.offset = statement.offset
        self.first = self.offset  # Its scalar form is the offset in the first lane.
        self.stride = e.lanes.stride(self.offset) if e.lanes else None
        if self.is_private:  # The lanes' copies of each element are side by side.
            assert e.lanes is not None and e.first_lane is not None
            self.stride = None if self.values.varies(self.offset) else Stride(ir.const(1), [])
            self.first = self.offset * all_lanes(e)
            self.offset = self.first + (e.lanes.index - e.first_lane)
        # This is the loop with the lanes, if each of its iterations makes the access.
        self.row = e.row if e.row and statement in walks.always_run(e.row.bodies[0]) else None

    @property
    def is_shuffled(self) -> bool:
        """Whether it moves whole vectors that span the lanes' elements."""
        return bool(self.stride and self.stride.is_short and self._can_shuffle)

    @property
    def _can_shuffle(self) -> bool:
        if self.components > 1 or self.is_private:
            return False
        return self.e.target.mask_registers if self.stored else self._can_mask or not self.e.mask

    @property
    def _can_mask(self) -> bool:
        return self.type.bits >= self.e.target.narrowest_masked_access

    def emit(self) -> list[Value]:
        if not self.values.varies(self.offset, *self.stored):
            return self.scalar(self.pointer(self.offset))
        self.compute_stored_vectors()
        self.e.note(f"{'writes' if self.stored else 'reads'} {self.buffer.name} {self._manner()}")
        ways = [way for way in self._ways() if way.test != "false"]
        ways = ways[: [way.test for way in ways].index("true") + 1]
        return ways[0].emit() if len(ways) == 1 else self._first_allowed(ways)

    def _first_allowed(self, ways: list[_Way]) -> list[Value]:
        count = 0 if self.stored else self.components
        results = [Register(self.values, self.type, vector=True) for _ in range(count)]
        done = self.f.label("accessed")
        with self.f.scope(is_rare=True):
            for way in ways:
                with self.f.when(way.test, is_rare=True):
                    for register, value in zip(results, way.emit(), strict=True):
                        register.set(value)
                    self.f.jump(done)
            self.f.fall_into(done)
        return [register.get() for register in results]

    def _manner(self) -> str:
        """What `op.explain` says of it."""
        stride, slow = self.stride, "scatter" if self.stored else "gather"
        if stride is None:
            return f"with a {slow}, as its index is not linear in the lanes' axis"
        if self.is_shuffled:
            return f"with whole vectors and shuffles, as its stride is {stride.step.value}"
        if stride.step.equals(0):
            return "at one element in all lanes"
        if stride.short_steps and self._can_shuffle:
            return (
                f"with whole vectors if its stride is at most {LONGEST_SHUFFLE}, else with a {slow}"
            )
        if not stride.may_be_contiguous:
            return f"with a {slow}, as its stride is not 1 in the lanes' axis"
        if stride.bends or stride.step.lo < 0 < stride.step.hi:
            return f"contiguously, but with a {slow} where the index is clamped or wraps"
        return "contiguously, backwards" if stride.step.lo < 0 else "contiguously"

    def _ways(self) -> Iterator[_Way]:
        """The fastest come first."""
        stride, scalar = self.stride, self.values.scalar
        if stride is not None:
            pointer, is_straight = self.pointer(self.first), straight(self.e, stride)
            if stride.may_be_contiguous and not stride.step.equals(0):
                direction = 1 if stride.step.hi > 0 else -1
                is_adjacent = scalar(is_straight & stride.step.eq(direction))
                self._prefetch(pointer, direction)
                yield from self._contiguous_ways(is_adjacent, pointer, direction)
                if not self.stored:
                    is_uniform = scalar(is_straight & stride.step.eq(0))
                    yield _Way(is_uniform, partial(self.broadcast, pointer))
            elif self.is_shuffled:
                yield _Way("true", partial(self.shuffled, pointer, stride.step.value, self.e.mask))
            elif not stride.bends:
                yield from self._short_ways(stride, pointer)
                if self.e.mask is None:
                    step = scalar(stride.step * self.components)
                    yield _Way("true", partial(self.strided, pointer, step))
        else:
            self._prefetch_gathered()
        yield _Way("true", lambda: self.scattered(self.offset))

    def _prefetch_gathered(self) -> None:
        """A gather is so many operations that the core cannot look ahead to the next plane's."""
        e, let = self.e, self.f.let
        if self.buffer.role != "input" or not (e.row and e.around):
            return
        plane = e.around[-1]
        steps = slopes(self.offset, [plane], plane.depends)
        if not (steps and plane.depends & walks.bound_in(e.row)) or steps[0].hi < _SMALLEST_PLANE:
            return
        if self.values.varies(*steps):
            return
        e.note(f"prefetches the next plane of {self.buffer.name}")
        ahead = self.pointer(steps[0] * _PLANES_AHEAD)
        offsets = self.values.vector(self.offset)
        for part, lane in (
            (offsets[0], 0),
            (offsets[0], self.many.lanes // 2),
            (offsets[-1], self.many.lanes - 1),
        ):
            offset = let(f"extractelement {self.many.type(I64)} {part}, i32 {lane}")
            address = "ptr", self.f.element(self.element, ahead, offset)
            self.f.call("void", "llvm.prefetch.p0", address, *_PREFETCH_INTO_L2)

    def _short_ways(self, stride: Stride, pointer: str) -> Iterator[_Way]:
        for step in stride.short_steps:
            test = self.values.scalar(stride.step.eq(step))
            if step == 1:
                yield from self._contiguous_ways(test, pointer, 1)
            elif self._can_shuffle:
                yield _Way(test, partial(self.shuffled, pointer, step, self.e.mask))

    def _contiguous_ways(self, test: str, pointer: str, direction: int) -> Iterator[_Way]:
        mask, target = self.e.mask, self.e.target
        unmasked = partial(self.contiguous, pointer, direction)
        is_main = mask is None or self.values.parts > 1  # and not the last few lanes of a row
        if is_main and direction > 0 and (streams := self.may_stream(pointer)):
            if mask:
                streams = self.f.let(f"and i1 {streams}, {self.values.all(mask)}")
            yield _Way(self.f.let(f"and i1 {test}, {streams}"), partial(self.streamed, pointer))
        if mask is None or self.is_private:
            yield _Way(test, unmasked)
            return
        # Without mask registers, a masked store is slow.
        if not self._can_mask or (self.stored and not target.mask_registers):
            yield _Way(self.f.let(f"and i1 {test}, {self.values.all(mask)}"), unmasked)
        if self._can_mask:
            yield _Way(test, partial(self.contiguous, pointer, direction, mask))

    def _prefetch(self, pointer: str, direction: int) -> None:
        """The hardware's prefetcher stops at each page, and idles while a loop only computes."""
        e, ahead = self.e, _PREFETCH_BYTES_AHEAD * direction
        if self.buffer.role != "input" or e.mask or not self.row or self._is_one_of_many():
            return
        is_busy = e.unit.layout.flat_cost(self.row.bodies[0]) >= _BUSY_COST
        if not (is_busy or self.row.finds_position):
            return
        if is_busy and e.around and self.offset.depends & (outer := e.around[-1]).depends:
            e.note(f"prefetches the next row of {self.buffer.name}")
            pointer, ahead = self.pointer(*ir.substitute([self.offset], {outer: outer + 1})), 0
        for line in range(ahead, ahead + all_lanes(e) * self.buffer.type.size, _CACHE_LINE):
            address = "ptr", self.f.element("i8", pointer, line)
            self.f.call("void", "llvm.prefetch.p0", address, *_PREFETCH_INTO_L2)

    def _is_one_of_many(self) -> bool:
        """Of a window's loads, the last brings in what the others will read."""
        body = self.f.scopes[-1].body
        loads = walks.find(body, nodes.Load) if isinstance(body, list) else []
        offsets = [load.offset for load in loads if load.buffer is self.buffer]
        return len(offsets) > _MOST_STREAMS and self.offset is not offsets[-1]

    def may_stream(self, pointer: str) -> str | None:
        """The test that allows a store past the cache, unless it is never worth one."""
        let, tuning = self.f.let, self.e.target.tuning
        is_large = self.e.unit.streams.get(self.buffer)
        if not (is_large and self.row and self.type.size * self.many.lanes >= 16):
            return None
        is_worth_it = is_large & (self.row.args[-1] >= tuning.shortest_stream)
        if is_worth_it.equals(False):
            return None
        mebibytes = tuning.streamed_bytes >> 20
        self.e.note(f"bypasses the cache to write {self.buffer.name}, from {mebibytes} MiB up")
        low_bits = let(f"and i64 {let(f'ptrtoint ptr {pointer} to i64')}, 15")
        return let(f"and i1 {self.values.scalar(is_worth_it)}, {let(f'icmp eq i64 {low_bits}, 0')}")
