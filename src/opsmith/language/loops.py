"""What loops iterate over: `range`, `om.foreach` and `om.unroll`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import I64, U64
from .errors import Mistake
from .machine import require
from .number import as_number, integer_expr, is_literal, is_number, known_integer, weak

MAX_UNROLL = 1024


def trip_count(start: Any, stop: Any, step: Any) -> Any:
    """The length of a range, or something negative if it is empty."""
    if all(map(is_literal, (start, stop, step))):
        return -((start - stop) // step)
    first, last, stride = (integer_expr(n, "a range's bound") for n in (start, stop, step))
    low, high = ir.select(stride > 0, first, last), ir.select(stride > 0, last, first)
    return weak(length_between(low, high, abs(stride)))


def length_between(low: Expr, high: Expr, step: Expr) -> Expr:
    span = high - low
    if I64.lowest <= high.lo - low.hi and high.hi - low.lo <= I64.highest:
        return span if step.equals(1) else ir.select(span > 0, (span - 1) // step + 1, 0)
    count = ir.cast(span - 1, U64) // ir.cast(step, U64)  # the span itself may not fit
    return ir.select(high > low, ir.cast(count.min(I64.highest - 1), I64) + 1, 0)


@dataclass(frozen=True)
class Range:
    """Python's `range`, with bounds that may be known only at run time."""

    start: Any
    count: Any
    step: Any

    _noun = "range"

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

    def at(self, position: Expr) -> Any:
        return weak(as_number(self.start).expr + position * as_number(self.step).expr)

    def backwards(self) -> Range:
        return Range(self.start + (self.count - 1) * self.step, self.count, -self.step)

    def without_first(self) -> Range:
        return replace(self, start=self.start + self.step, count=self.count - 1)

    def __bool__(self) -> bool:
        return bool(self.count > 0)

    def __iter__(self) -> Iterator[Any]:
        return (self.start + k * self.step for k in range(self.count))


@dataclass(frozen=True)
class Items(Range):
    """The items that a range of positions gives: a tensor's rows, or several such zipped."""

    item: Callable[[Any], Any]

    _noun = "sequence of run-time length"

    def at(self, position: Expr) -> Any:
        return self.item(super().at(position))

    def backwards(self) -> Range:
        return Items(self.start + (self.count - 1) * self.step, self.count, -self.step, self.item)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, super().__iter__())


class ListOfRows:
    """A list whose length is known only at run time. The frontend has the one kind there is."""

    _noun = "list of run-time length"

    @property
    def length(self) -> Any:
        raise NotImplementedError

    @property
    def item_rank(self) -> int:
        raise NotImplementedError

    @property
    def holds_python(self) -> bool:
        """Whether its items are Python's numbers."""
        raise NotImplementedError

    def as_item(self, number: Any) -> Any:
        """From one with the dtype of its rows to one with that of its items."""
        raise NotImplementedError

    def rows(self) -> Any:
        """A view of its items along a new first axis, which holds until the list changes."""
        raise NotImplementedError

    def joined_rows(self) -> Any:
        """The same along their own first axis."""
        raise NotImplementedError

    def items(self) -> Items:
        raise NotImplementedError

    def __getitem__(self, position: Any) -> Any:
        raise NotImplementedError

    def _refuse(self, *_: Any) -> Any:
        raise Mistake("this list's length is known only at run time", "Use np.array of it.")

    __iter__ = __add__ = __radd__ = __mul__ = __rmul__ = __eq__ = _refuse
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise Mistake("this list's length is known only at run time", "Test len() of it.")


def as_range(value: Any) -> Range | None:
    if isinstance(value, range):
        return Range.of(value.start, value.stop, value.step)
    if isinstance(value, ListOfRows):
        return value.items()
    if getattr(value, "ndim", 0) and not is_number(value):
        return Items(0, value.shape[0], 1, value.__getitem__)
    return value if isinstance(value, Range) else None


@dataclass(frozen=True)
class Space:
    """The iterations of a foreach."""

    axes: tuple[Range, ...]
    gives_tuples: bool

    _noun = "foreach"

    def at(self, positions: Iterable[Expr]) -> Any:
        index = tuple(axis.at(p) for axis, p in zip(self.axes, positions, strict=True))
        return index if self.gives_tuples else index[0]

    def __iter__(self) -> Iterator[Any]:
        raise Mistake(
            "om.foreach can only head a `for` loop or a reduction's generator, in an operator",
            "Write `for i in om.foreach(...)` in a function decorated with @om.op.",
        )


def foreach(extent: Any, /, *others: Any) -> Any:
    """Independent iterations over a shape, which gives tuples, or over an int or a range."""
    many = isinstance(extent, tuple | list)
    axes = []
    for item in extent if many else [extent]:
        axis = as_range(item)
        if others or isinstance(axis, Items) or (axis is None and not is_number(item)):
            raise Mistake(
                "om.foreach takes one shape, int or range",
                "Try om.foreach(x.shape), om.foreach((rows, n)) or om.foreach(range(1, n)).",
            )
        axes.append(Range.of(item) if axis is None else axis)
    return Space(tuple(axes), many)


def unroll(*bounds: Any) -> tuple[int, ...]:
    """Like `range`, but a loop over it is unrolled, so its index is known at compile time.

    It takes the arguments of `range`, or one range.
    """
    steps = as_range(bounds[0]) if len(bounds) == 1 else None
    steps = Range.of(*bounds) if steps is None else steps
    count, start, step = (
        known_integer(n, "the range of om.unroll") for n in (steps.count, steps.start, steps.step)
    )
    if count > MAX_UNROLL:
        raise too_long()
    return tuple(start + k * step for k in range(count))


def too_long() -> Mistake:
    return Mistake(
        f"this would unroll past the limit of {MAX_UNROLL} items",
        "Keep the data in a tensor, and loop over a range or om.foreach.",
    )
