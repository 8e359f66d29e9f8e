"""What a GPU kernel has beyond an operator: its thread's place, shared memory and barriers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from .dtypes import element_type
from .errors import Mistake
from .machine import Limits, Place, Processor, machine, require
from .number import known_integer, weak
from .tensor import as_shape, size_expr

MOST_THREADS = 1024
MISSED_BARRIER = (
    "only {} of the {} threads of block ({}, {}, {}) reached this barrier. "
    "Every thread of a block must reach the same barriers"
)
# A CPU allows what the largest of NVIDIA's GPUs do.
CPU_LIMITS = Limits(MOST_THREADS, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 227 << 10)


def limits_of(processor: Processor) -> Limits:
    return processor.limits or CPU_LIMITS


@dataclass(frozen=True)
class Coordinates:
    """A thread's place in a kernel's launch, or a size of the launch, with `.x`, `.y` and `.z`."""

    name: str

    def _along(self, axis: int) -> Any:
        return weak(getattr(current_place(f"om.{self.name}"), self.name)[axis])

    x = property(lambda self: self._along(0))
    y = property(lambda self: self._along(1))
    z = property(lambda self: self._along(2))

    @property
    def noun(self) -> str:
        return f"om.{self.name} without its .x, .y or .z"


grid_dim, block_dim, block_idx, thread_idx = map(Coordinates, Place._fields)


def current_place(what: str) -> Place:
    if (place := machine().place) is None:
        raise Mistake(
            f"{what} exists only in a kernel",
            "Use it in a function with @om.kernel, launched as kernel[grid, block](...).",
        )
    return place


def barrier() -> None:
    """Wait until every thread of the block is here. Each then sees what the others wrote."""
    current_place("om.barrier")
    machine().barrier()


def shared(shape: Any, dtype: Any) -> Any:
    """An array of compile-time size that a block's threads share. It starts with anything in it."""
    current_place("om.shared")
    sizes = tuple(known_integer(size, "the size of om.shared") for size in as_shape(shape))
    if min(sizes, default=0) < 0:
        raise Mistake(f"om.shared cannot have shape {sizes}", "Sizes must be 0 or more.")
    return machine().share(sizes, element_type(dtype))


def checked_launch(grid: Any, block: Any) -> tuple[list[Expr], list[Expr]]:
    """The sizes along x, y and z, once they are known to be within the device's limits."""
    limits = limits_of(machine().processor)
    blocks = _sizes("grid", grid, 0, limits.grid)
    threads = _sizes("block", block, 1, limits.block)
    count = math.prod(threads, start=ir.const(1))
    message = f"a block of {{}} threads passes this device's limit of {limits.threads}"
    require(count <= limits.threads, ValueError, message, weak(count))
    return blocks, threads


def _sizes(name: str, given: Any, least: int, limits: tuple[int, ...]) -> list[Expr]:
    shape = as_shape(given)
    if not 1 <= len(shape) <= 3:
        raise Mistake(f"a {name} has 1 to 3 sizes, not {len(shape)}", "Give x, or (x, y, z).")
    sizes = list(zip(map(size_expr, (*shape, 1, 1)), limits, strict=False))
    small = f"a {name} of {{}} has a size under {least}"
    require(ir.all_of(size >= least for size, _ in sizes), ValueError, small, shape)
    large = f"a {name} of {{}} passes this device's limit of {limits}"
    require(ir.all_of(size <= limit for size, limit in sizes), ValueError, large, shape)
    return [size.max(least).min(limit) for size, limit in sizes]
