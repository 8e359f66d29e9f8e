"""The interpreter's memory: NumPy arrays, and a record of accesses that reveals races."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...ir.location import Location
from ...language.errors import where


class RaceError(RuntimeError):
    """Two iterations of a foreach touched one element, and at least one of them wrote it."""

    __module__ = "opsmith"


class Touch(NamedTuple):
    time: int
    location: Location


@dataclass
class _Running:
    started: int
    iteration_started: int


class Clock:
    """Tells whether an earlier access was made by another iteration of a running foreach."""

    def __init__(self) -> None:
        self.now = 0
        self.loops: list[_Running] = []

    def start_loop(self) -> None:
        self.now += 1
        self.loops.append(_Running(self.now, self.now))

    def next_iteration(self) -> None:
        self.now += 1
        self.loops[-1].iteration_started = self.now

    def is_concurrent(self, touch: Touch | None) -> bool:
        return touch is not None and any(
            loop.started <= touch.time < loop.iteration_started for loop in self.loops
        )


_CONFLICTS = {
    "reads": ("writes", "atomically updates"),
    "writes": ("writes", "atomically updates", "reads"),
    "atomically updates": ("writes", "reads"),
}


class Memory:
    """The span of an array, from its lowest address to its highest, as one flat array."""

    def __init__(self, array: np.ndarray[Any, Any], writable: bool) -> None:
        self.writable = writable
        self.strides = [stride // array.itemsize for stride in array.strides]
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, self.strides, strict=True)]
        self.origin = -sum(reach for reach in reaches if reach < 0)
        upwards: Any = (..., *(slice(None, None, -1 if s < 0 else 1) for s in self.strides))
        lowest = array[upwards]
        length = sum(map(abs, reaches)) + 1 if array.size else 0
        raw = as_strided(lowest.view(f"V{array.itemsize}"), (length,), (array.itemsize,))
        self.flat = raw.view(array.dtype)
        self._touches: dict[tuple[int, str], Touch] = {}

    def touch(
        self, offset: int, action: str, name: Callable[[], str], location: Location, clock: Clock
    ) -> None:
        for other in _CONFLICTS[action]:
            earlier = self._touches.get((offset, other))
            if earlier and clock.is_concurrent(earlier):
                raise RaceError(
                    f"one iteration of a foreach {other} an element of {name()}\n"
                    f"{where(earlier.location)}\nand another {action} it\n{where(location)}\n"
                    "Iterations run in any order. Use a reduction, an atomic or a range loop."
                )
        # One record is enough: one that is concurrent now stays so for as long as this one would.
        if not clock.is_concurrent(self._touches.get((offset, action))):
            self._touches[offset, action] = Touch(clock.now, location)
