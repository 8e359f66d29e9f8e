"""NumPy's broadcasting. A program is specialised on which sizes are equal and which are 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import BOOL, Type
from ..machine import require
from ..number import weak
from ..tensor import Size, View, size_expr
from .core import Index, Shape, are_same_size, computed_or_scalar, element, fail, operand


def _joined(a: Size, b: Size) -> tuple[Size, Expr]:
    """The size that both broadcast to, and the condition that they do."""
    x, y, holds = size_expr(a), size_expr(b), ir.const(True, BOOL)
    if x.equals(1) or y.equals(1):
        return b if x.equals(1) else a, holds
    if (same := are_same_size(a, b)).equals(True):
        return b if y.is_const else a, holds
    a_is_one, b_is_one = are_same_size(a, 1), are_same_size(b, 1)
    size = a if b_is_one.equals(True) else weak(ir.select(a_is_one, y, x))
    return size, same | a_is_one | b_is_one


def common_shape(shapes: Sequence[Shape], error: type[Exception] = ValueError) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    fits = ir.const(True, BOOL)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis], holds = _joined(result[axis], size)
            fits &= holds
    message = "operands could not be broadcast together with shapes" + " {}" * len(shapes)
    require(fits, error, message, *shapes)
    return tuple(result)


def stretched(array: View, shape: Shape) -> View:
    """As `np.broadcast_to`."""
    message = "could not broadcast an array from shape {} into shape {}"
    if (added := len(shape) - array.ndim) < 0:
        fail(ValueError, message, array.shape, shape)
    axes, fits = [(size, array.no_step) for size in shape[:added]], ir.const(True, BOOL)
    for new, old, step in zip(shape[added:], array.shape, array.steps, strict=True):
        same = ir.const(False, BOOL) if size_expr(old).equals(1) else are_same_size(old, new)
        is_one = ir.const(False, BOOL) if same.equals(True) else are_same_size(old, 1)
        fits &= same | is_one
        axes.append((new, tuple(ir.select(is_one, 0, part) for part in step)))
    require(fits, ValueError, message, array.shape, shape)
    return replace(array.with_axes(axes), writable=False, covers_memory=False)


def shape_of(value: Any) -> Shape:
    return value.shape if isinstance(value, View) else ()


def reader(values: Sequence[Any], shape: Shape) -> Callable[[Index], list[Any]]:
    """Gives each operand's element at an index of `shape`. A number is the same everywhere."""
    sources = [stretched(v, shape) if isinstance(v, View) else v for v in values]
    return lambda index: [element(s, index) if isinstance(s, View) else s for s in sources]


def full_size(values: Sequence[Any], shape: Shape) -> list[View]:
    """The operands whose layouts decide the result's."""
    return [value for value in values if isinstance(value, View) and value.ndim == len(shape)]


def mapped(function: Callable[..., Any], type: Type, *values: Any) -> Any:
    """Applies a function of numbers to the elements of operands that broadcast together."""
    operands = list(map(operand, values))
    for value in operands:
        if hasattr(value, "on_elements"):
            return value.on_elements(lambda *whole: mapped(function, type, *whole), operands)
    shape = common_shape(list(map(shape_of, operands)))
    read = reader(operands, shape)
    like = full_size(operands, shape)
    return computed_or_scalar(shape, type, lambda index: function(*read(index)), like)
