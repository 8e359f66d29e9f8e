"""`om.simd`: explicit vectors, for micro-kernels."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import I32, Kind
from . import reductions
from .dtypes import element_type, loaded
from .errors import Mistake
from .machine import machine
from .number import Number, describe, integer_expr, known_integer, truth, weak
from .tensor import View, as_view, stored_parts
from .vector import Vector

_LANE_COUNTS = (2, 4, 8, 16, 32, 64)


def width(dtype: Any) -> int:
    """How many numbers of the type in which `dtype` computes fill one register."""
    return machine().processor.vector_bits // builtins.max(element_type(dtype).component.bits, 32)


def registers() -> int:
    """How many vector registers there are."""
    return machine().processor.registers


def _lanes(given: Any) -> tuple[int, list[Expr]]:
    lanes = known_integer(given, "the number of lanes")
    if lanes not in _LANE_COUNTS:
        raise Mistake(
            f"a vector cannot have {lanes} lanes",
            "Use a power of two from 2 to 64, such as om.simd.width(dtype).",
        )
    return lanes, machine().lane_numbers(lanes)


def _vector(value: Any, what: str) -> Vector:
    if not isinstance(value, Vector):
        raise Mistake(
            f"{what} must be a vector, but this is {describe(value)}",
            "Make one with om.simd.load, splat, iota or first.",
        )
    return value


def splat(value: Any, lanes: Any) -> Any:
    """A vector with `value` in every lane."""
    return Vector.splat(value, _lanes(lanes)[0])


def iota(lanes: Any) -> Any:
    """The vector of the weak integers 0, 1, 2 and so on."""
    count, numbers = _lanes(lanes)
    return Vector(list(map(weak, numbers)), count)


def first(count: Any, lanes: Any) -> Any:
    """A mask of the first `count` lanes; `count` may be negative, or more than `lanes`."""
    total, numbers = _lanes(lanes)
    limit = ir.cast(integer_expr(count, "a count of lanes").min(total).max(0), I32)
    return Vector([Number([ir.cast(lane, I32) < limit]) for lane in numbers], total)


def _access(
    view: View, index: Any, lanes: int, mask: Any, run: Callable[..., list[Expr]]
) -> list[list[Expr]]:
    """Run on the element of each lane that is on. The others give zeros."""
    *row, start = index if isinstance(index, tuple) and index else (index,)
    if len(row) + 1 != view.ndim:
        raise Mistake(
            f"{view.name} has rank {view.ndim}, but this gives it {len(row) + 1} indices",
            "Give the index of the first lane's element. Lanes run along the last axis.",
        )
    for position in row:
        integer_expr(position, "an index")
    numbers, first = machine().lane_numbers(lanes), integer_expr(start, "an index")
    if mask is None:  # the ends are enough, and are the same in every lane
        for end in (first, first + (lanes - 1)):
            machine().check_index(end, view, len(row))
    results = []
    for k, lane in enumerate(numbers):
        on = truth(True if mask is None else _vector(mask, "a mask").numbers[k])
        element = partial(_element, view, row, first + lane, mask, partial(run, k))
        results.append(machine().masked(on, view.type, element))
    return results


def _element(
    view: View, row: list[Any], column: Expr, mask: Any, run: Callable[..., list[Expr]]
) -> list[Expr]:
    line = view[*row, :]
    if mask is not None:
        machine().check_index(column, view, len(row))
    return run(line, [column])


def load(tensor: Any, index: Any, lanes: Any, mask: Any = None) -> Any:
    """`lanes` elements along the last axis, from `tensor[index]` on. Masked-off lanes are 0."""
    view, count = as_view(tensor, "om.simd.load"), _lanes(lanes)[0]
    rows = _access(
        view, index, count, mask, lambda _, line, at: list(loaded(machine().load(line, at)).parts)
    )
    return Vector(list(map(Number, rows)), count)


def store(tensor: Any, index: Any, value: Any, mask: Any = None) -> None:
    """Write a vector along the last axis, from `tensor[index]` on, except where masked off."""
    view, vector = as_view(tensor, "om.simd.store"), _vector(value, "what om.simd.store writes")
    view.require_writable()

    def write(k: int, line: View, at: list[Expr]) -> list[Expr]:
        machine().store(line, at, stored_parts(vector.numbers[k], view.type))
        return []

    _access(view, index, vector.lanes, mask, write)


def _across(reduction: reductions.Reduction, op: str, doc: str) -> Callable[[Any], Any]:
    def function(vector: Any, /) -> Any:
        terms = list(
            map(
                reduction.as_term,
                _vector(vector, f"the argument of om.simd.{reduction.name}").numbers,
            )
        )
        logical = {"min": "and", "max": "or"}.get(op, op)
        name = logical if terms[0].type.kind is Kind.BOOL else op
        columns = zip(*(term.parts for term in terms), strict=True)
        parts = [machine().across_lanes(name, list(c)) for c in columns]
        return Number(parts, terms[0].weak and terms[0].type.kind is not Kind.BOOL)

    function.__name__ = function.__qualname__ = reduction.name
    function.__doc__ = doc
    return function


sum = _across(reductions.sum, "add", "The sum of a vector's lanes.")
min = _across(reductions.min, "min", "The smallest lane; NaN if any is.")
max = _across(reductions.max, "max", "The largest lane; NaN if any is.")
any = _across(reductions.any, "or", "Whether any lane is true.")
all = _across(reductions.all, "and", "Whether every lane is true.")
