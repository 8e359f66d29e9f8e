"""Whether two views share an element, as a condition that plan can usually decide.

An address here is a row-major position in the memory, whatever strides that has.
"""

from __future__ import annotations

from typing import NamedTuple

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import row_major_strides
from ..ir.types import BOOL
from ..language.machine import machine
from ..language.number import weak
from ..language.tensor import View, size_expr, size_exprs


class _Axis(NamedTuple):
    size: Expr
    stride: Expr
    weight: Expr  # its stride in row-major order


def share_an_element(a: View, b: View) -> Expr:
    """Neither view may overlap itself. Elements are tested only if the spans of addresses meet."""
    if set(a.memories).isdisjoint(b.memories):
        return ir.const(False, BOOL)
    (a_low, a_high), (b_low, b_high) = _span(a), _span(b)
    may_meet = a.which.eq(b.which) & (a_low <= b_high) & (b_low <= a_high)
    may_meet &= ir.all_of(size_expr(size) > 0 for size in (*a.shape, *b.shape))
    if may_meet.equals(False):
        return may_meet
    first, *rest = a.shape or (1,)
    tested = weak(ir.select(may_meet, size_expr(first), 0)), *rest
    return machine().exists(
        tested, lambda index: _find(b, a.element(index[: a.ndim]).position())[0]
    )


def _span(view: View) -> tuple[Expr, Expr]:
    """Bounds on its lowest and highest addresses."""
    return _own_span(view) if view.base is None else _span(view.base)


def _own_span(view: View) -> tuple[Expr, Expr]:
    low = high = view.offset
    for size, stride in zip(view.shape, view.strides, strict=True):
        reach = (size_expr(size) - 1) * stride
        low, high = low + reach.min(0), high + reach.max(0)
    return low, high


def _find(view: View, address: Expr) -> tuple[Expr, Expr]:
    """Whether the view has an element at `address`, and that element's row-major position.

    Slicing leaves each stride longer than the reach of all the shorter ones together, so dividing
    by the strides from the longest down gives the index.
    """
    found, offset = ir.const(True, BOOL), address
    if view.base is not None:
        found, offset = _find(view.base, address)
    rest, position = offset - _own_span(view)[0], ir.const(0)
    found &= rest >= 0
    for size, stride, weight in _longest_first(view):
        steps = (rest // abs(stride).max(1)).min(size - 1)
        rest -= steps * abs(stride)
        position += weight * ir.select(stride < 0, size - 1 - steps, steps)
    return found & rest.eq(0), position


def _longest_first(view: View) -> list[_Axis]:
    """Its axes by the lengths of their strides, which may be known only at run time."""
    sizes = size_exprs(view.shape)
    axes = list(map(_Axis, sizes, view.strides, row_major_strides(sizes)))
    for end in range(1, len(axes)):
        for k in range(end, 0, -1):
            before, after = axes[k - 1], axes[k]
            swaps = abs(before.stride) < abs(after.stride)
            axes[k - 1], axes[k] = _either(swaps, after, before), _either(swaps, before, after)
    return axes


def _either(condition: Expr, a: _Axis, b: _Axis) -> _Axis:
    return _Axis(*(ir.select(condition, x, y) for x, y in zip(a, b, strict=True)))
