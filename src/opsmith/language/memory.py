"""Allocation, atomics and `om.static`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import F64, MAX_SIZE, Kind, Type
from .dtypes import element_type
from .errors import Mistake
from .machine import AtomicOp, machine, require
from .number import Number, as_number, describe, known_integer
from .tensor import Size, View, as_shape, as_view, size_expr, size_exprs, stored_parts

MAX_LOCAL_BYTES = 256 * 1024


def empty(shape: Any, dtype: Any) -> Any:
    """A new C-contiguous tensor, whose elements hold anything until they are written."""
    return _allocated(shape, dtype)


def _allocated(shape: Any, dtype: Any, like: View | None = None) -> View:
    sizes, type = as_shape(shape), element_type(dtype)
    is_natural = ir.all_of(size_expr(size) >= 0 for size in sizes)
    require(is_natural, ValueError, "shape {} has a negative size", sizes)
    require_room(sizes, type)
    view: View = machine().allocate(sizes, type, local=False, like=like)
    return view


def can_allocate(sizes: Sequence[Expr], type: Type) -> Expr:
    """Neither the count of bytes may overflow, nor a stride of an empty tensor."""
    span = math.prod((ir.cast(n.max(1), F64) for n in sizes), start=ir.const(type.size, F64))
    is_small = math.prod(max(n.hi, 1) for n in sizes) * type.size < 2**59
    return ir.all_of(n <= MAX_SIZE for n in sizes) & ((span < 2.0**60) | is_small)


def require_room(shape: tuple[Size, ...], type: Type) -> None:
    fits = can_allocate(size_exprs(shape), type)
    require(fits, MemoryError, "cannot allocate a tensor of shape {}", shape)


def full(shape: Any, value: Any, dtype: Any) -> Any:
    """A new C-contiguous tensor filled with `value`."""
    return _filled(empty(shape, dtype), value)


def _filled(view: View, value: Any) -> View:
    parts = stored_parts(value, view.type)
    machine().each(view.shape, lambda index: machine().store(view, index, parts))
    return view


def zeros(shape: Any, dtype: Any) -> Any:
    """A new C-contiguous tensor of zeros."""
    return full(shape, False, dtype)


def _allocated_like(function: str, x: Any, dtype: Any, order: Any) -> View:
    view = as_view(x, function)
    if not isinstance(order, str) or order not in ("C", "K"):
        given = repr(order) if isinstance(order, str) else describe(order)
        raise Mistake(
            f'{function} takes order="C" or order="K", not {given}',
            '"K" keeps the order that the tensor\'s axes have in memory.',
        )
    return _allocated(view.shape, dtype or x.dtype, view if order == "K" else None)


def empty_like(x: Any, dtype: Any = None, order: str = "C") -> Any:
    """`om.empty` with the shape of x and, by default, its dtype. Order "K" keeps its layout too."""
    return _allocated_like("om.empty_like", x, dtype, order)


def full_like(x: Any, value: Any, dtype: Any = None, order: str = "C") -> Any:
    """`om.full` with the shape of x and, by default, its dtype. Order "K" keeps its layout too."""
    return _filled(_allocated_like("om.full_like", x, dtype, order), value)


def zeros_like(x: Any, dtype: Any = None, order: str = "C") -> Any:
    """`om.zeros` with the shape of x and, by default, its dtype. Order "K" keeps its layout too."""
    return _filled(_allocated_like("om.zeros_like", x, dtype, order), False)


def local(shape: Any, dtype: Any) -> Any:
    """A zeroed array of compile-time size, private to the iteration that makes it."""
    sizes = tuple(known_integer(size, "the size of om.local") for size in as_shape(shape))
    type = element_type(dtype)
    if min(sizes, default=0) < 0 or math.prod(sizes) * type.size > MAX_LOCAL_BYTES:
        raise Mistake(
            f"om.local cannot hold {type} of shape {sizes}",
            f"It takes 0 to {MAX_LOCAL_BYTES} bytes. For more, use om.zeros.",
        )
    return machine().allocate(sizes, type, local=True)


def copy_into(target: View, source: View) -> View:
    def copy(index: list[ir.Expr]) -> None:
        machine().store(target, index, machine().load(source, index))

    machine().each(source.shape, copy)
    return target


def static(size: Any) -> Any:
    """Make a size or a scalar parameter a compile-time value: each value compiles anew."""
    if isinstance(size, tuple | list):
        return tuple(map(static, size))
    if as_number(size).type.kind > Kind.INT:
        raise Mistake("om.static takes integers and bools", "Declare a float as om.Const[float].")
    return machine().static(size.expr) if isinstance(size, Number) else size


def _atomic(op: AtomicOp, tensor: Any, index: Any, value: Any) -> Any:
    view = as_view(tensor, f"om.atomic_{op}")
    if view.type.bits < 32 or view.type.kind is Kind.COMPLEX:
        raise Mistake(
            f"om.atomic_{op} does not work on {view.type}",
            "Use a tensor of 32- or 64-bit integers or floats.",
        )
    element = view.writable_element(index)
    return Number([machine().atomic(op, element, [], stored_parts(value, view.type)[0])])


def atomic_add(tensor: Any, index: Any, value: Any) -> Any:
    """Add `value` to `tensor[index]` in one indivisible step, and return the old element."""
    return _atomic("add", tensor, index, value)


def atomic_min(tensor: Any, index: Any, value: Any) -> Any:
    """Lower `tensor[index]` to `value` in one indivisible step, and return the old element."""
    return _atomic("min", tensor, index, value)


def atomic_max(tensor: Any, index: Any, value: Any) -> Any:
    """Raise `tensor[index]` to `value` in one indivisible step, and return the old element."""
    return _atomic("max", tensor, index, value)
