"""Tensors as kernels see them: views of memory, and what indexing one means."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import Element, Index, dot, row_major_strides
from ..ir.polynomial import polynomial
from ..ir.types import BOOL, MAX_RANK, Type
from .array_operators import ARRAYS, ArrayOperators
from .dtypes import DTYPES, DType, loaded
from .errors import Mistake, ReadOnly
from .loops import ListOfRows, Range, trip_count
from .machine import Size as Size
from .machine import follows_numpy, machine, require
from .maths import maximum, minimum, where
from .number import (
    Number,
    as_number,
    describe,
    implicit_parts,
    integer_expr,
    is_literal,
    is_number,
    known_integer,
    stored_as,
    type_of,
    weak,
)


class Tensor:
    """What `om.tensor` makes, and the annotation of a tensor that an operator only reads."""

    __module__ = "opsmith"

    if TYPE_CHECKING:  # what a kernel sees

        @property
        def shape(self) -> tuple[Size, ...]: ...
        @property
        def ndim(self) -> int: ...
        @property
        def size(self) -> Size: ...
        @property
        def dtype(self) -> DType: ...
        def __getitem__(self, key: Any) -> Any: ...
        def __iter__(self) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...
        def __len__(self) -> int: ...
        def _operator(self, *other: Any) -> Any: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _operator
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _operator
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __lshift__ = __rshift__ = _operator
        __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pos__ = __abs__ = __invert__ = _operator
        __array__ = _operator


class MutableTensor(Tensor):
    """The annotation of a tensor parameter that the operator updates in place."""

    __module__ = "opsmith"

    if TYPE_CHECKING:

        def __setitem__(self, key: Any, value: Any) -> None: ...


def size_expr(size: Size) -> Expr:
    return integer_expr(size, "a size")


def as_size(value: Any, what: str = "a size") -> Size:
    expr = integer_expr(value, what)
    return weak(expr) if isinstance(value, Number) else int(value)


def size_exprs(shape: Sequence[Size]) -> Index:
    return tuple(map(size_expr, shape))


def identity_steps(rank: int, frame_rank: int) -> tuple[Index, ...]:
    """The steps of a view whose axes are the last ones of its frame."""
    axes = range(frame_rank)
    return tuple(tuple(ir.const(int(k == own)) for k in axes) for own in axes[frame_rank - rank :])


def scaled(step: Index, factor: Expr) -> Index:
    return tuple(part * factor for part in step)


@dataclass(frozen=True, eq=False, repr=False)
class View(ArrayOperators, Tensor):
    """An affine map from its own indices to those of a `frame`.

    The frame is the shape of the memory, or another that `om.reshape` gave it. Index 0 is at
    `origin` there, and each axis moves by one of the `steps`. With a `base`, the frame holds the
    elements of that view in row-major order, which is how any layout is reshaped without a copy.

    `memories` are the machine's. Where paths have joined, `which` picks one by its number.
    """

    memories: tuple[Any, ...]
    which: Expr
    type: Type
    shape: tuple[Size, ...]
    frame: Index
    origin: Index
    steps: tuple[Index, ...]
    writable: bool
    name: str = "a tensor"
    base: View | None = None
    covers_memory: bool = True  # whether it shows each element of its memory exactly once

    _noun = "tensor"

    @staticmethod
    def of(memory: Any, number: int, type: Type, shape: tuple[Size, ...], writable: bool) -> View:
        """The whole of one memory."""
        frame, rank = size_exprs(shape), len(shape)
        origin, steps = (ir.const(0),) * rank, identity_steps(rank, rank)
        return View((memory,), ir.const(number), type, shape, frame, origin, steps, writable)

    def __post_init__(self) -> None:
        if self.ndim > MAX_RANK:
            raise Mistake(f"a tensor of {self.ndim} axes is too deep", f"The limit is {MAX_RANK}.")

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def offset(self) -> Expr:
        """The row-major position of its first element in the frame."""
        return dot(self.origin, row_major_strides(self.frame))

    @property
    def strides(self) -> Index:
        """How far each axis moves in the frame's row-major order."""
        return tuple(dot(step, row_major_strides(self.frame)) for step in self.steps)

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements are known to be adjacent in the frame, in row-major order."""
        shape = size_exprs(self.shape)
        axes = zip(shape, self.strides, row_major_strides(shape), strict=True)
        return all(n.equals(1) or a.eq(b).equals(True) for n, a, b in axes)

    @property
    def geometry(self) -> tuple[Any, ...]:
        """Views that have the same one show the same elements in the same order."""
        parts = self.which, *size_exprs(self.shape), *self.frame, *self.origin, *sum(self.steps, ())
        own = (part.value if part.is_const else part for part in parts)
        return self.memories, None if self.base is None else self.base.geometry, *own

    def __repr__(self) -> str:
        return f"<tensor {self.dtype} {self.shape}>"

    def __iter__(self) -> Any:
        if not self.ndim:
            raise Mistake("a tensor of rank 0 cannot be iterated", "Read its element with x[()].")
        return (self[k] for k in range(known_integer(self.shape[0], "this tensor's length")))

    def element(self, index: Sequence[Expr]) -> Element:
        """Where in its memory an index that is in range leads."""
        columns = ([step[axis] for step in self.steps] for axis in range(len(self.frame)))
        indices = (dot(index, c, start) for c, start in zip(columns, self.origin, strict=True))
        element = Element(tuple(indices), self.frame)
        if self.base is None:
            return element
        position, in_base = element.position(), list[Expr]()
        for size in size_exprs(self.base.shape[:0:-1]):
            in_base.insert(0, position % size)
            position = position // size
        return self.base.element([position, *in_base])

    def __getitem__(self, key: Any) -> Any:
        if _has_arrays(key):
            return ARRAYS["select"](self, key)
        view, is_element = self._select(key)
        if not is_element:  # As in NumPy, an index that is an array gives a copy, even at rank 0.
            keys = key if isinstance(key, tuple) else [key]
            return ARRAYS["copy"](view) if any(isinstance(k, View) for k in keys) else view
        value = loaded(machine().load(view, []))
        return stored_as(value, self.type) if follows_numpy() else value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.require_writable()
        if _has_arrays(key):
            ARRAYS["assign_selected"](self, key, value)
            return
        view, is_element = self._select(key)
        if not is_element or follows_numpy() or (isinstance(value, View) and not value.ndim):
            ARRAYS["assign"](view, value)
            return
        machine().store(view, [], stored_parts(value, self.type))
        machine().note_unrounded(view, value)

    def require_writable(self) -> None:
        if not self.writable:
            raise ReadOnly(self.name, self.memories)

    def writable_element(self, key: Any) -> View:
        self.require_writable()
        view, is_element = self._select(key)
        if not is_element:
            raise Mistake(
                f"only single elements can be assigned, and {self.name} has {self.ndim} axes",
                "Give an integer for each axis, in a loop over om.foreach.",
            )
        return view

    def _select(self, key: Any) -> tuple[View, bool]:
        keys = list(key) if isinstance(key, tuple) else [key]
        used = sum(k is not None and k is not Ellipsis for k in keys)
        dots = [position for position, k in enumerate(keys) if k is Ellipsis]
        if used > self.ndim or len(dots) > 1:
            raise Mistake(
                f"{self.name} has rank {self.ndim}, but this gives it {used} indices"
                if used > self.ndim
                else "an index may have only one ellipsis",
                "Give at most one index for each axis; om.foreach(x.shape) suits any rank.",
            )
        rest = dots[0] if dots else len(keys)
        keys[rest : rest + 1] = [slice(None)] * (self.ndim - used)
        axes: list[tuple[Size, Index]] = []
        origin, axis = self.origin, 0
        for k in keys:
            if k is None:
                axes.append((1, self.no_step))
                continue
            if isinstance(k, slice):
                start, count, step = _sliced(k, self.shape[axis])
                axes.append((count, scaled(self.steps[axis], size_expr(step))))
                position = size_expr(start)
            else:
                position = self.position(k, axis, wraps=follows_numpy())
            origin = tuple(map(operator.add, origin, scaled(self.steps[axis], position)))
            axis += 1
        whole = self.covers_memory and all(k is None or _is_full_slice(k) for k in keys)
        view = replace(self.with_axes(axes), origin=origin, covers_memory=whole)
        return view, not axes and not dots

    def position(self, key: Any, axis: int, wraps: bool) -> Expr:
        """A checked index. If it `wraps`, one that is negative at run time counts from the end."""
        key = key[()] if isinstance(key, View) else key
        if isinstance(key, tuple | list):
            raise Mistake(
                f"an index must be an integer, but this is {describe(key)}",
                "om.foreach(shape) gives a tuple: unpack it, as in x[*i, k].",
            )
        index = integer_expr(key, "an index")
        if (isinstance(key, Number) and not wraps) or machine().is_at_most(ir.const(0), index):
            machine().check_index(index, self, axis)
            return index
        position = index + size_expr(self.shape[axis])
        if not machine().is_at_most(index, ir.const(-1)):
            position = ir.select(index < 0, position, index)
            machine().check_index(position, self, axis)
        else:
            machine().check_index(ir.select(position < 0, index, position), self, axis)
        return position

    @property
    def no_step(self) -> Index:
        return (ir.const(0),) * len(self.frame)

    def with_axes(self, axes: Sequence[tuple[Size, Index]]) -> View:
        """`axes` are the new sizes, each with its step."""
        return replace(self, shape=tuple(a[0] for a in axes), steps=tuple(a[1] for a in axes))

    @property
    def can_reframe(self) -> bool:
        """Whether another frame would do as well. A strided memory's frame is its shape."""
        return self.base is not None or not any(memory.strides for memory in self.memories)

    def with_flat_frame(self) -> View:
        frame, steps = math.prod(self.frame, start=ir.const(1)), tuple(zip(self.strides))
        return replace(self, frame=(frame,), origin=(self.offset,), steps=steps)

    def with_frame_rank(self, rank: int) -> View:
        """The same view, with axes of size 1 before those of its frame."""
        zeros, ones = ((ir.const(value),) * (rank - len(self.frame)) for value in (0, 1))
        steps = tuple(zeros + step for step in self.steps)
        return replace(self, frame=ones + self.frame, origin=zeros + self.origin, steps=steps)


def _has_arrays(key: Any) -> bool:
    """Under om.op, a tuple within a subscript is more likely an index that was not unpacked."""
    sequences = (list, ListOfRows, *((range, Range, tuple) if follows_numpy() else ()))
    return any(
        isinstance(k, sequences)
        or (isinstance(k, ArrayOperators) and (k.ndim or k.type is BOOL))
        or (is_number(k) and type_of(k).type is BOOL and follows_numpy())
        for k in (key if isinstance(key, tuple) else [key])
    )


def _is_full_slice(key: Any) -> bool:
    return isinstance(key, slice) and key.start is key.stop is key.step is None


def _pick(condition: Any, a: Size, b: Size) -> Size:
    return (a if condition else b) if is_literal(condition) else where(condition, a, b)


def _sliced(key: slice, size: Size) -> tuple[Size, Size, Size]:
    """The start, length and step of a slice, clamped as in Python."""
    if _is_full_slice(key):
        return 0, size, 1
    step = 1 if key.step is None else as_size(key.step, "a slice's step")
    require(size_expr(step).ne(0), ValueError, "slice step cannot be zero")
    forward = step > 0
    first, last = _pick(forward, 0, -1), _pick(forward, size, size - 1)

    def bound(given: Any, default: Size) -> Size:
        if given is None:
            return default
        given = as_size(given, "a slice's bound")
        from_start = given if _is_at_most(given, last) else minimum(given, last)
        if _is_at_most(0, given):
            return from_start
        from_end = (
            given + size if _is_at_most(first, given + size) else maximum(given + size, first)
        )
        return from_end if _is_at_most(given, -1) else _pick(given < 0, from_end, from_start)

    start = bound(key.start, _pick(forward, first, last))
    stop = bound(key.stop, _pick(forward, last, first))
    count = trip_count(start, stop, step)
    if follows_numpy() and isinstance(count, Number):
        count = weak(polynomial(count.expr).expr())
    return start, count if _is_at_most(0, count) else maximum(count, 0), step


def _is_at_most(low: Size, high: Size) -> bool:
    return follows_numpy() and machine().is_at_most(size_expr(low), size_expr(high))


def stored_parts(value: Any, type: Type) -> list[Expr]:
    given = type_of(value)
    if given.type.kind > type.kind:
        raise Mistake(
            f"storing {describe(value)} in a tensor of {type} would lose information",
            "Take .real, .imag or abs()."
            if as_number(value).parts[1:]
            else f"If you mean that, cast it: om.{type}(...).",
        )
    return implicit_parts(value, type)


def as_view(value: Any, function: str) -> View:
    if not isinstance(value, View):
        raise Mistake(
            f"{function} takes a tensor, but this is {describe(value)}",
            "Pass a tensor parameter, or a tensor from om.empty.",
        )
    return value


def as_shape(value: Any) -> tuple[Size, ...]:
    return tuple(map(as_size, value if isinstance(value, tuple | list) else [value]))
