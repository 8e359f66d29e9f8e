"""The machine that does at once what a kernel asks, on NumPy arrays."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.evaluate import numpy_dtype
from ...ir.expr import Expr
from ...ir.location import NOWHERE, Location
from ...ir.types import I64, Kind, Type
from ...language.dtypes import element_type
from ...language.errors import located
from ...language.machine import INDEX_MESSAGE, AtomicOp, Machine, Place, Processor
from ...language.number import Number, parts_as, stored_as, truth
from ...language.reductions import Reduction
from ...language.tensor import Size, View, stored_parts
from ..translator import Hints
from .blocks import Turns, run_block
from .memory import Clock, Memory
from .rewrite import HOOKS

_TOTALS = {"add": "a sum", "mul": "a product", "min": "a minimum", "max": "a maximum"}
_TOTALS |= {"or": "an `or`", "and": "an `and`"}


@lru_cache(maxsize=256)
def _positions(code: CodeType) -> list[Any]:
    return list(code.co_positions())


def view_of(array: np.ndarray[Any, Any], shape: tuple[Size, ...], writable: bool) -> View:
    return View.of(Memory(array, writable), 0, element_type(array.dtype), shape, writable)


class _KernelThread(threading.local):
    place: Place | None = None
    turns: Turns
    shared: list[View]  # the block's arrays, in the order in which each thread asks for them
    asked: int


class EagerMachine(Machine[View]):
    def __init__(self, processor: Processor, has_barriers: bool, hints: Hints) -> None:
        self.has_barriers, self.accumulations = has_barriers, hints.accumulations
        self._thread = _KernelThread()
        self.processor = processor
        self.clock, self._rounded_later = Clock(), set[Memory]()
        self.lines: dict[Any, list[str]] = {}  # the source of each file that has been entered

    def start_range(self, id: int) -> None:
        """The frontend has checked the ranges, and they do nothing."""

    stop_range = start_range

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if HOOKS in frame.f_code.co_freevars:
                yield frame
            frame = frame.f_back

    def location(self, callers: bool = True) -> Location:
        """The line of the kernel that is running."""
        frames = self._frames()
        chain = list(frames) if callers else [frame for frame in [next(frames, None)] if frame]
        location = None
        for position, frame in reversed(list(enumerate(chain))):
            if position and chain[position - 1].f_code.co_name in ("<genexpr>", "<listcomp>"):
                continue
            file, line = frame.f_code.co_filename, frame.f_lineno
            text = self.lines[file][line - 1] if file in self.lines else ""
            location = Location(file, line, 0, 1, frame.f_code.co_name, text, location)
        return location or NOWHERE

    def _name(self, view: View) -> str:
        """Views are named by the variables that hold them."""
        for frame in self._frames():
            found = [
                (value.ndim != view.ndim, name)
                for name, value in frame.f_locals.items()
                if isinstance(value, View) and value.memories == view.memories
            ]
            if found:
                return min(found, key=lambda pair: pair[0])[1]
        return view.name

    def check(self, holds: Expr, error: type[Exception], message: str, *details: Any) -> None:
        if not holds.value:
            raise located(error, message.format(*details), self.location())

    def check_index(self, index: Expr, view: View, axis: int) -> None:
        if not 0 <= index.value < int(view.shape[axis]):
            message = INDEX_MESSAGE.format(index.value, axis, self._name(view), view.shape)
            raise located(IndexError, message, self.location())

    def _accumulation(self) -> str | None:
        """The operation, if the access that is running belongs to an accumulation."""
        frame = next(self._frames(), None) if self.accumulations else None
        if frame is None:
            return None
        file = frame.f_code.co_filename
        line, _, start, _ = _positions(frame.f_code)[frame.f_lasti // 2]
        column = len(self.lines[file][line - 1].encode()[:start].decode())
        return self.accumulations.get((file, line, column))

    def _touch(self, view: View, index: Sequence[Expr], action: str) -> Any:
        """Gives the element, as an array of rank 0."""
        memory = view.memories[0]
        offset = memory.offset_of(view.element(index))
        if self.clock.loops and memory.writable:
            here, name = self.location(callers=False), partial(self._name, view)
            if op := self._accumulation():
                action = f"accumulates {_TOTALS[op]} in"
            memory.touch(offset, action, name, here, self.clock, self.place)
        return memory.flat[offset, ...]

    def load(self, view: View, index: Sequence[Expr]) -> list[Expr]:
        value, type, memory = self._touch(view, index, "reads").item(), view.type, view.memories[0]
        if memory.unrounded and self._accumulation():
            value = memory.unrounded.get(memory.offset_of(view.element(index)), value)
            type = type.computed_as
        parts = (value.real, value.imag) if type.kind is Kind.COMPLEX else (value,)
        return [ir.const(part, type.component) for part in parts]

    def store(self, view: View, index: Sequence[Expr], parts: list[Expr]) -> None:
        value = complex(parts[0].value, parts[1].value) if parts[1:] else parts[0].value
        self._touch(view, index, "writes")[()] = value
        if (memory := view.memories[0]).unrounded:
            memory.unrounded.pop(memory.offset_of(view.element(index)), None)

    def note_unrounded(self, element: View, value: Any) -> None:
        memory, type = element.memories[0], element.type
        if type.is_float and type.bits == 16 and self._accumulation():
            (exact,) = stored_parts(value, type.computed_as)
            memory.unrounded[memory.offset_of(element.element([]))] = exact.value
            self._rounded_later.add(memory)

    def atomic(self, op: AtomicOp, view: View, index: Sequence[Expr], value: Expr) -> Expr:
        element = self._touch(view, index, "atomically updates")
        old = ir.const(element.item(), view.type)
        element[()] = ir.apply(op, old, value).value
        return old

    def allocate(
        self, shape: tuple[Size, ...], type: Type, local: bool, like: View | None = None
    ) -> View:
        try:
            array = np.zeros(tuple(map(int, shape)), numpy_dtype(type))
        except (ValueError, MemoryError):
            message = f"cannot allocate a tensor of shape {shape}"
            raise located(MemoryError, message, self.location()) from None
        if not local:  # so that an element that is never written shows
            array[...] = type.highest if type.kind <= Kind.INT else np.nan
        return view_of(array, shape, writable=True)

    def indices(self, extents: Sequence[int]) -> Iterator[list[Expr]]:
        """The iterations of a foreach."""
        if min(extents, default=1) <= 0:
            return
        self.clock.start_loop()
        try:
            for position in range(math.prod(extents)):
                self.clock.next_iteration()
                index: list[Expr] = []
                for extent in reversed(extents):
                    position, rest = divmod(position, extent)  # noqa: PLW2901
                    index.insert(0, ir.const(rest))
                yield index
        finally:
            self.clock.loops.pop()
            while self._rounded_later and not self.clock.loops:
                self._rounded_later.pop().unrounded.clear()

    def each(self, shape: tuple[Size, ...], body: Callable[[list[Expr]], None]) -> None:
        for index in self.indices([int(size) for size in shape]):
            body(index)

    def exists(self, shape: tuple[Size, ...], test: Callable[[list[Expr]], Expr]) -> Expr:
        indices = np.ndindex(*map(int, shape))
        return truth(any(test(list(map(ir.const, index))).value for index in indices))

    def reduce(
        self,
        name: str,
        shape: tuple[Size, ...],
        type: Type,
        term: Callable[[list[Expr]], list[Expr]],
    ) -> list[Expr]:
        reduction, indices = Reduction(name, ""), np.ndindex(*map(int, shape))
        terms = [Number(term(list(map(ir.const, index)))) for index in indices]
        result = reduction.fold(terms or [reduction.identity(stored_as(False, type))])
        return parts_as(result, I64 if reduction.finds_position else type)

    def fold(
        self, count: Expr, start: list[Expr], step: Callable[[Expr, list[Expr]], list[Expr]]
    ) -> list[Expr]:
        for counter in range(count.value):
            start = step(ir.const(counter), start)
        return start

    def fill(self, array: View, store: Callable[[list[Expr]], None]) -> None:
        self.each(array.shape, store)

    @property
    def place(self) -> Place | None:  # type: ignore[override]
        return self._thread.place

    def launch(self, grid: list[Expr], block: list[Expr], thread: Callable[[], None]) -> None:
        def run(place: Place, shared: list[View], turns: Any = None) -> None:
            state = self._thread
            state.place, state.shared, state.asked, state.turns = place, shared, 0, turns
            try:
                with self.running():
                    thread()
            finally:
                state.place = None

        def each(sizes: list[Expr]) -> Iterator[list[Expr]]:
            return (index[::-1] for index in self.indices([n.value for n in reversed(sizes)]))

        for block_idx in each(grid):
            shared: list[View] = []
            places = (Place(grid, block, block_idx, index) for index in each(block))
            if not self.has_barriers:
                for place in places:
                    run(place, shared)
                continue
            threads = {_named(place): Turns(partial(run, place, shared)) for place in places}
            run_block(threads, partial(each, block))

    def barrier(self) -> None:
        self._thread.turns.pause(self.location())

    def share(self, shape: tuple[int, ...], type: Type) -> View:
        state = self._thread
        if state.asked == len(state.shared):
            state.shared.append(self.allocate(shape, type, local=False))
        state.asked += 1
        return state.shared[state.asked - 1]

    def static(self, value: Expr) -> Any:
        return value.value

    def lane_numbers(self, lanes: int) -> list[Expr]:
        return list(map(ir.const, range(lanes)))

    def masked(self, on: Expr, type: Type, run: Callable[[], list[Expr]]) -> list[Expr]:
        return run() if on.value else [ir.const(0, type.component.computed_as)] * type.components

    def across_lanes(self, op: str, values: list[Expr]) -> Expr:
        while half := len(values) // 2:
            values = [ir.apply(op, values[k], values[k + half]) for k in range(half)]
        return values[0]


def _named(place: Place) -> str:
    thread, block = (tuple(n.value for n in index) for index in (place.thread_idx, place.block_idx))
    return f"thread {thread} of block {block}"
