"""Lays a new tensor's axes out in the order that another's have in memory, for order="K"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.expr import Expr
from ..ir.indices import row_major_strides
from ..ir.nodes import Buffer
from ..language.tensor import View

Static = Callable[[Expr], Any]  # It specialises the program on a value.


def lay_out_like(buffer: Buffer, views: Sequence[View], static: Static) -> None:
    """Unless all the views agree, it stays row-major."""
    order, *others = (_order(view, static) for view in views)
    if order != sorted(order) and all(other == order for other in others):
        strides = row_major_strides([buffer.shape[axis] for axis in order])
        buffer.strides = [strides[order.index(axis)] for axis in range(len(order))]
        buffer.order = tuple(order)


def _order(view: View, static: Static) -> list[int]:
    """Its axes from the outermost. One that does not move through memory keeps its place."""
    axes, (memory, *others) = list(range(view.ndim)), view.memories
    if others or view.base is not None:
        return axes
    places = list(range(len(view.frame)))  # of the frame's axes
    if memory.strides and len(memory.strides) == len(places):
        places = _places(memory, static)
    along = {axis: [k for k, x in enumerate(view.steps[axis]) if not x.equals(0)] for axis in axes}
    return _sorted_in_place({a: places[along[a][0]] for a in axes if along[a]}, view.ndim)


def _places(memory: Buffer, static: Static) -> list[int]:
    """For each axis, how many lie outside it."""
    strides = {k: abs(x) for k, x in enumerate(memory.strides or ()) if not x.equals(0)}
    order = memory.order or _sorted_in_place(
        {k: sum(static(other > own) for other in strides.values()) for k, own in strides.items()},
        len(memory.shape),
    )
    return [order.index(axis) for axis in range(len(order))]


def _sorted_in_place(keys: dict[int, int], rank: int) -> list[int]:
    """Only the axes that have keys change places."""
    ordered = iter(sorted(keys, key=keys.__getitem__))
    return [next(ordered) if axis in keys else axis for axis in range(rank)]
