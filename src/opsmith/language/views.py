"""Functions that rearrange a tensor's axes. None of them copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import row_major_strides
from ..ir.polynomial import product
from ..ir.types import BOOL, F64, MAX_SIZE
from .machine import differentiates, machine, require
from .maths import maximum, where
from .number import Number, is_literal, known_integer, truth, weak
from .tensor import Size, View, as_shape, as_view, identity_steps, scaled, size_expr, size_exprs


def valid_shape(shape: tuple[Size, ...]) -> Expr:
    return ir.all_of((n >= 0) & (n <= MAX_SIZE) for n in map(size_expr, shape))


def _axes(given: Any, rank: int, view: View) -> list[int]:
    axes = [known_integer(a, "an axis") for a in as_shape(given)]
    for axis in axes:
        message = "axis {} is out of range for {}, which has shape {}"
        require(
            ir.const(-rank <= axis < rank, BOOL), ValueError, message, axis, view.name, view.shape
        )
    axes = [axis % rank for axis in axes]
    require(ir.const(len(set(axes)) == len(axes), BOOL), ValueError, "axes {} repeat", given)
    return axes


def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    """A view of x with an axis, or a tuple of axes, moved; the others keep their order."""
    view = as_view(x, "om.moveaxis")
    sources, destinations = _axes(source, view.ndim, view), _axes(destination, view.ndim, view)
    same_length = ir.const(len(sources) == len(destinations), BOOL)
    require(same_length, ValueError, "cannot move axes {} to {}", source, destination)
    order = [axis for axis in range(view.ndim) if axis not in sources]
    for to, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(to, axis)
    return view.with_axes([(view.shape[axis], view.steps[axis]) for axis in order])


def expand_dims(x: Any, axis: Any) -> Any:
    """A view of x with a new axis of size 1 at `axis`, or at each of a tuple of axes."""
    view = as_view(x, "om.expand_dims")
    axes = list(zip(view.shape, view.steps, strict=True))
    for new in sorted(_axes(axis, view.ndim + len(as_shape(axis)), view)):
        axes.insert(new, (1, view.no_step))
    return view.with_axes(axes)


def _are_equal(a: Size, b: Size) -> Expr:
    """A derivative is specialised on which axes are broadcast, as it must sum along those."""
    x, y = size_expr(a), size_expr(b)
    known = machine().decide_equal(x, y) if differentiates() else None
    return x.eq(y) if known is None else ir.const(known, BOOL)


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape to which all of `shapes` broadcast, by NumPy's rule."""
    given = [as_shape(shape) for shape in shapes]
    result: list[Size] = [1] * max(map(len, given), default=0)
    fits = ir.all_of(map(valid_shape, given))
    for shape in given:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            so_far = result[axis]
            fits &= truth((size == so_far) | (size == 1) | (so_far == 1))
            if is_literal(so_far):
                result[axis] = size if so_far == 1 else so_far
            elif size_expr(size).is_const and not size_expr(size).equals(1):
                result[axis] = weak(size_expr(size))
            elif not (differentiates() and _are_equal(so_far, size).equals(True)):
                result[axis] = where(Number([_are_equal(so_far, 1)]), size, so_far)
    message = "shapes " + " and ".join("{}" for _ in given) + " cannot be broadcast together"
    require(fits, ValueError, message, *given)
    return tuple(result)


def broadcast_to(x: Any, shape: Any) -> Any:
    """A read-only view of x with the given shape, by NumPy's rule."""
    view, sizes = as_view(x, "om.broadcast_to"), as_shape(shape)
    added = len(sizes) - view.ndim
    fits = valid_shape(sizes) & (added >= 0)
    axes = [(size, view.no_step) for size in sizes[: max(added, 0)]]
    for new, old, step in zip(sizes[len(axes) :], view.shape, view.steps, strict=False):
        same = _are_equal(old, new)
        fits &= same | size_expr(old).eq(1)
        moves = same & (not size_expr(old).equals(1))
        axes.append((new, tuple(ir.select(moves, part, 0) for part in step)))
    message = "cannot broadcast {}, which has shape {}, to {}"
    require(fits, ValueError, message, view.name, view.shape, sizes)
    return replace(view.with_axes(axes), writable=False, covers_memory=False)


def _quotient(shape: Sequence[Size], others: Sequence[Size]) -> Size:
    """Common factors cancel, so that a graph knows a size that a reshape only passes on."""
    quotient = math.prod(shape) // maximum(math.prod(others), 1)
    if size_expr(quotient).is_const:
        return quotient
    whole = product(size_exprs(shape)).quotient(product(size_exprs(others)))
    return quotient if whole is None else weak(whole.expr())


def reshape(x: Any, shape: Any) -> Any:
    """A view of x's elements, in row-major order, with another shape. One size may be -1."""
    view, asked = as_view(x, "om.reshape"), as_shape(shape)
    sizes = list(asked)
    fits = ir.const(True, BOOL)
    for axis, size in enumerate(asked):
        if is_literal(size) and size == -1:
            others = sizes[:axis] + sizes[axis + 1 :]
            fits, sizes[axis] = truth(math.prod(others) > 0), _quotient(view.shape, others)
            break
    late = "a size of -1 must be known at compile time, but om.reshape gets {} at run time"
    require(
        ir.all_of(size_expr(n).ne(-1) for n in asked if not is_literal(n)), ValueError, late, asked
    )
    fits &= valid_shape(tuple(sizes)) & truth(math.prod(sizes) == view.size)
    unwrapped = math.prod((ir.cast(size_expr(n), F64) for n in sizes), start=ir.const(1, F64))
    message = "cannot reshape {}, which has shape {}, to {}"
    require(fits & (unwrapped < 2.0**63), ValueError, message, view.name, view.shape, asked)
    return _reshaped(view, tuple(sizes))


def _reshaped(view: View, shape: tuple[Size, ...]) -> View:
    """It takes the first of these forms that it can, as each tells the passes less."""
    sizes, outer = size_exprs(shape), len(view.frame) - view.ndim
    strides = row_major_strides(sizes)
    if view.can_reframe and _fills_last_axes(view):  # The new axes take their place in the frame.
        frame, zeros = view.frame[:outer] + sizes, (ir.const(0),) * len(sizes)
        steps = identity_steps(len(shape), len(frame))
        return replace(
            view, shape=shape, frame=frame, origin=view.origin[:outer] + zeros, steps=steps
        )
    long = [
        step for n, step in zip(view.shape, view.steps, strict=True) if not size_expr(n).equals(1)
    ]
    if len(long) <= 1:  # Its elements lie along one line.
        step = long[0] if long else view.no_step
        return replace(view, shape=shape, steps=tuple(scaled(step, stride) for stride in strides))
    if view.can_reframe and view.is_contiguous:  # They do in a frame of one axis.
        return replace(view.with_flat_frame(), shape=shape, steps=tuple(zip(strides)))
    origin, steps = (ir.const(0),) * len(shape), identity_steps(len(shape), len(shape))
    return replace(view, shape=shape, frame=sizes, origin=origin, steps=steps, base=view)


def _fills_last_axes(view: View) -> bool:
    """Whether it is the whole of its frame's last axes, as `x` and `x[i]` are."""
    outer = len(view.frame) - view.ndim
    if outer < 0:
        return False
    given = chain(view.frame[outer:], *view.steps, view.origin[outer:])
    steps = identity_steps(view.ndim, len(view.frame))
    wanted = chain(size_exprs(view.shape), *steps, view.no_step[outer:])
    return all(a.eq(b).equals(True) for a, b in zip(given, wanted, strict=True))
