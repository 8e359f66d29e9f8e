"""The machine that does at once what a kernel asks, on NumPy arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.evaluate import numpy_dtype
from ...ir.expr import Expr
from ...ir.location import NOWHERE, Location
from ...ir.types import Kind, Type
from ...language.dtypes import element_type
from ...language.errors import located
from ...language.machine import INDEX_MESSAGE, AtomicOp, Machine, Vectors
from ...language.tensor import Size, View
from .memory import Clock, Memory
from .rewrite import HOOKS


def view_of(array: np.ndarray[Any, Any], shape: tuple[Size, ...], writable: bool) -> View:
    memory = Memory(array, writable)
    strides, origin = tuple(map(ir.const, memory.strides)), ir.const(memory.origin)
    return View((memory,), ir.const(0), element_type(array.dtype), shape, strides, origin, writable)


class EagerMachine(Machine):
    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.clock = Clock()
        self.lines: dict[Any, list[str]] = {}  # the source of each file that has been entered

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

    def _touch(self, view: View, offset: Expr, action: str) -> Any:
        memory = view.memories[0]
        if self.clock.loops and memory.writable:
            here = self.location(callers=False)
            memory.touch(offset.value, action, lambda: self._name(view), here, self.clock)
        return memory.flat

    def load(self, view: View, offset: Expr) -> list[Expr]:
        value, type = self._touch(view, offset, "reads")[offset.value].item(), view.type
        parts = (value.real, value.imag) if type.kind is Kind.COMPLEX else (value,)
        return [ir.const(part, type.component) for part in parts]

    def store(self, view: View, offset: Expr, parts: list[Expr]) -> None:
        value = complex(parts[0].value, parts[1].value) if parts[1:] else parts[0].value
        self._touch(view, offset, "writes")[offset.value] = value

    def atomic(self, op: AtomicOp, view: View, offset: Expr, value: Expr) -> Expr:
        flat = self._touch(view, offset, "atomically updates")
        old = ir.const(flat[offset.value].item(), view.type)
        flat[offset.value] = ir.apply(op, old, value).value
        return old

    def allocate(self, shape: tuple[Size, ...], type: Type, local: bool) -> View:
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

    def each(self, shape: tuple[Size, ...], body: Callable[[list[Expr]], None]) -> None:
        for index in self.indices([int(size) for size in shape]):
            body(index)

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
