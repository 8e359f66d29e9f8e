"""The elements that a mask marks, side by side: `x[mask]` as an array, `nonzero` and their kin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir import builder
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import unravelled
from ...ir.types import BOOL, I32, I64
from .. import views
from ..machine import machine, require
from ..number import Number, weak
from ..tensor import Size, View, size_expr, size_exprs
from .broadcasting import stretched
from .core import (
    Index,
    Shape,
    are_same_size,
    as_array,
    computed,
    copied,
    element,
    fail,
    store,
    uninitialised,
)
from .registry import implements
from .scanning import running_sum

BLOCKS = {"cpu": 1024, "gpu": 1}  # the marks that one task counts, and later visits
_UNROLLED = 8


def _block() -> int:
    return BLOCKS["gpu" if machine().processor.limits else "cpu"]


@dataclass(frozen=True)
class Marks:
    """A mask, whose true elements have been counted block by block."""

    shape: Shape
    flags: View  # in row-major order
    ends: View  # for each block, how many are true up to its end, after a 0
    count: Size

    @staticmethod
    def of(mask: View) -> Marks:
        return machine().remembered(mask, lambda: Marks._counted(mask))

    @staticmethod
    def _counted(mask: View) -> Marks:
        flags = views.reshape(copied(mask, BOOL, keeps_layout=False), (mask.size,))
        size = size_expr(mask.size)
        blocks = builder.pieces(size, _block())

        def count(index: Index) -> Number:
            block = index[0] - 1

            def term(k: Index) -> list[Expr]:
                return [ir.cast(element(flags, [block * _block() + k[0]]).expr, I32)]

            length = ir.select(block < 0, 0, builder.piece(size, _block(), block))
            return Number(machine().reduce("sum", (weak(length.min(_block())),), I32, term))

        ends = running_sum(computed((weak(blocks + 1),), I64, count))
        return Marks(mask.shape, flags, ends, weak(element(ends, [blocks]).expr.max(0).min(size)))

    def each(self, visit: Callable[[Expr, Expr], None]) -> None:
        """Runs `visit(number, position)` for each true element, in any order."""
        size = size_expr(self.flags.size)

        def block(index: Index) -> None:
            first, last = (element(self.ends, [index[0] + k]).expr for k in (0, 1))
            start, length = index[0] * _block(), builder.piece(size, _block(), index[0])
            if _block() == 1:
                machine().when(last > first, lambda: visit(first, start))
            else:
                machine().when(
                    last > first, lambda: self._through_a_list(visit, first, start, length)
                )

        machine().each((weak(builder.pieces(size, _block())),), block)

    def _through_a_list(self, visit: Any, first: Expr, start: Expr, length: Expr) -> None:
        """Listing the positions takes no branch, and the visits can then have the lanes."""
        listed = uninitialised((_block(),), I32)

        def step(first: Expr, width: int, group: Expr, count: list[Expr]) -> list[Expr]:
            for k in (first + group * width + own for own in range(width)):
                store(listed, count, Number([k]))
                count = [count[0] + ir.cast(element(self.flags, [start + k]).expr, I64)]
            return count

        zero, rest = ir.const(0), length % _UNROLLED
        so_far = machine().fold(length // _UNROLLED, [zero], partial(step, zero, _UNROLLED))
        (count,) = machine().fold(rest, so_far, partial(step, length - rest, 1))

        def one(k: Index) -> None:
            visit(first + k[0], start + ir.cast(element(listed, k).expr, I64))

        machine().each((weak(count.min(_block())),), one)

    def _with_rows(self, whole: View, visit: Callable[[Index, View, Index], None]) -> None:
        """`visit` gets an index among the marked rows, and an array with the index of the same."""
        rest = whole.shape[len(self.shape) :]
        rows = views.reshape(whole, (self.flags.size, *rest))

        def row(number: Expr, position: Expr) -> None:
            def one(index: Index) -> None:
                visit([number, *index], rows, [position, *index])

            machine().each(rest, one) if rest else one([])

        self.each(row)

    def gathered(self, whole: View) -> View:
        """The mask has the shape of the first axes of `whole`."""
        result = uninitialised((self.count, *whole.shape[len(self.shape) :]), whole.type)
        self._with_rows(whole, lambda at, rows, own: store(result, at, element(rows, own)))
        return result

    def scatter(self, whole: View, values: View) -> None:
        source = stretched(values, (self.count, *whole.shape[len(self.shape) :]))
        self._with_rows(whole, lambda at, rows, own: store(rows, own, element(source, at)))

    def write_indices(self, targets: list[View], shape: Shape) -> None:
        """Each target gets the indices along one axis of `shape`."""

        def write(number: Expr, position: Expr) -> None:
            for target, index in zip(targets, unravelled(position, size_exprs(shape)), strict=True):
                store(target, [number], weak(index))

        self.each(write)


@implements("nonzero", "nonzero")
def nonzero(a: Any) -> tuple[View, ...]:
    array = as_array(a)
    if not array.ndim:
        fail(ValueError, "nonzero takes no array of rank 0; use np.atleast_1d")
    marks = Marks.of(array)
    found = [uninitialised((marks.count,), I64) for _ in array.shape]
    marks.write_indices(found, array.shape)
    return tuple(found)


@implements("flatnonzero")
def flatnonzero(a: Any) -> View:
    marks = Marks.of(as_array(a))
    marks.write_indices([found := uninitialised((marks.count,), I64)], marks.flags.shape)
    return found


@implements("argwhere")
def _argwhere(a: Any) -> View:
    marks = Marks.of(array := as_array(a))
    found = uninitialised((marks.count, array.ndim), I64)
    if array.ndim:
        marks.write_indices([found[:, axis] for axis in range(array.ndim)], array.shape)
    return found


@implements("compress")
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    mask, array = as_array(condition), as_array(a)
    if mask.ndim != 1:
        fail(ValueError, "condition must be a 1-d array")
    array = views.reshape(array, (array.size,)) if axis is None else array
    if not axis and array.ndim and are_same_size(mask.size, array.shape[0]).equals(True):
        return Marks.of(mask).gathered(array)
    return array.take(flatnonzero(mask), axis or 0)


implements("", "compress")(lambda a, condition, axis=None: compress(condition, a, axis))
implements("extract")(lambda condition, arr: compress(as_array(condition).ravel(), arr))


@implements("trim_zeros")
def _trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    line = as_array(filt)
    require(ir.const(line.ndim == 1, BOOL), ValueError, "np.trim_zeros takes rank 1 here")

    def extreme(name: str, shift: int, otherwise: Size) -> Expr:
        def term(k: Index) -> list[Expr]:
            return [ir.select((element(line, k) != 0).expr, k[0] + shift, size_expr(otherwise))]

        return machine().reduce(name, line.shape, I64, term)[0].max(0).min(size_expr(line.size))

    start, stop = weak(extreme("min", 0, line.size)), weak(extreme("max", 1, 0))
    return line[start if "f" in trim.lower() else None : stop if "b" in trim.lower() else None]
