"""What loops iterate over: `range` and `om.foreach`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.intervals import exact_interval
from ..ir.types import I64
from .errors import Mistake
from .machine import require
from .number import Number, as_number, integer_expr, is_literal, is_number, weak


def trip_count(start: Any, stop: Any, step: Any) -> Any:
    """The length of a range, or something negative if it is empty."""
    if all(map(is_literal, (start, stop, step))):
        return -((start - stop) // step)
    first, last, stride = (integer_expr(n, "a range's bound") for n in (start, stop, step))
    low, high = ir.select(stride > 0, first, last), ir.select(stride > 0, last, first)
    span = high - low
    if not (low.equals(0) or (span.op in ("add", "sub") and exact_interval(span))):
        span = ir.select(high > low, ir.select(span < 0, I64.highest, span), 0)
    if abs(stride).equals(1):
        return weak(span)
    return weak(ir.select(span > 0, (span - 1) // abs(stride) + 1, 0))


@dataclass(frozen=True)
class Range:
    """Python's `range`, with bounds that may be known only at run time."""

    start: Any
    count: Any
    step: Any

    noun = "range"

    @staticmethod
    def of(*bounds: Any) -> Range:
        if not 1 <= len(bounds) <= 3:
            raise Mistake("range takes one to three arguments", "Use range(start, stop, step).")
        exprs = [integer_expr(bound, "a range's bound") for bound in bounds]
        given = [b if is_literal(b) else weak(e) for b, e in zip(bounds, exprs, strict=True)]
        start, stop, step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]
        require(as_number(step).expr.ne(0), ValueError, "range() arg 3 must not be zero")
        return Range(start, trip_count(start, stop, step), step)

    @property
    def extent(self) -> Expr:
        return integer_expr(self.count, "a range's length")

    def at(self, position: Expr) -> Number:
        return weak(as_number(self.start).expr + position * as_number(self.step).expr)

    def backwards(self) -> Range:
        return Range(self.start + (self.count - 1) * self.step, self.count, -self.step)

    def __iter__(self) -> Iterator[Any]:
        return (self.start + k * self.step for k in range(self.count))


def as_range(value: Any) -> Range | None:
    if isinstance(value, range):
        return Range.of(value.start, value.stop, value.step)
    return value if isinstance(value, Range) else None


@dataclass(frozen=True)
class Space:
    """The iterations of a foreach."""

    axes: tuple[Range, ...]
    gives_tuples: bool

    noun = "foreach"

    def at(self, positions: Iterable[Expr]) -> Any:
        index = tuple(axis.at(p) for axis, p in zip(self.axes, positions, strict=True))
        return index if self.gives_tuples else index[0]

    def __iter__(self) -> Iterator[Any]:
        raise Mistake(
            "om.foreach can only head a `for` loop or a reduction's generator, in an operator",
            "Write `for i in om.foreach(...)` in a function decorated with @om.op.",
        )


def foreach(extent: Any, /) -> Any:
    """Independent iterations over a shape, which gives tuples, or over an int or a range."""
    many = isinstance(extent, tuple | list)
    axes = []
    for item in extent if many else [extent]:
        axis = as_range(item)
        if axis is None and not is_number(item):
            raise Mistake("om.foreach takes a shape, an int or a range", "Try om.foreach(x.shape).")
        axes.append(axis or Range.of(item))
    return Space(tuple(axes), many)
