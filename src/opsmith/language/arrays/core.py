"""What NumPy's functions are made of: dtypes, operands, and arrays computed element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import numpy as np

from ...ir import expr as ir
from ...ir.evaluate import numpy_dtype
from ...ir.expr import Expr
from ...ir.types import BOOL, C128, F64, I32, I64, U64, Kind, Type
from ..array_operators import ArrayOperators
from ..dtypes import element_type
from ..errors import Mistake
from ..loops import Items, ListOfRows, Range
from ..machine import machine, require
from ..maths import maximum
from ..number import (
    Number,
    are_python,
    as_number,
    describe,
    is_literal,
    is_number,
    known_integer,
    parts_as,
    stored_as,
    stored_type,
    type_of,
)
from ..tensor import Size, View

Shape = tuple[Size, ...]
Index = Sequence[Expr]

_PYTHON_TYPES = np.dtype(bool), int, float, complex


def fail(error: type[Exception], message: str, *details: Any) -> NoReturn:
    """Raises the error whenever a call gets here, as NumPy would."""
    require(ir.const(False, BOOL), error, message, *details)
    raise AssertionError("a check that cannot hold has passed")


def asking_numpy(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Runs NumPy on dtypes or stand-ins. What it raises, the operator raises."""
    try:
        return function(*args, **keywords)
    except (TypeError, ValueError) as error:
        fail(TypeError if isinstance(error, TypeError) else ValueError, "{}", str(error))


def type_in(value: Any) -> Type:
    """The type of an array's elements, or of the array that a number would become."""
    return value.type if isinstance(value, ArrayOperators) else stored_type(value)


def dtype_of(value: Any) -> Any:
    """What NumPy's promotion sees: a dtype, or for one of Python's numbers its class."""
    if not isinstance(value, ArrayOperators) and is_number(value) and are_python(value):
        return _PYTHON_TYPES[type_of(value).type.kind]
    return numpy_dtype(type_in(value))


def common_type_of(*values: Any) -> Type:
    """As `np.result_type`, by which Python's numbers adapt to the others."""
    dtypes = [dtype() if isinstance(dtype, type) else dtype for dtype in map(dtype_of, values)]
    return element_type(asking_numpy(np.result_type, *dtypes))


@cache
def type_given_by(function: Callable[..., Any], type: Type) -> Type:
    """The type of what one of NumPy's functions gives for an array of `type`."""
    return element_type(function(np.ones(2, numpy_dtype(type))).dtype)


def chosen_type(dtype: Any, otherwise: Type) -> Type:
    return otherwise if dtype is None else element_type(dtype)


def cast(value: Any, type: Type) -> Number:
    """As `astype`, except that one of Python's numbers must fit."""
    source = type_of(value).type
    if is_literal(value):
        value = _literal(value, type)
    if source.kind is Kind.COMPLEX and Kind.BOOL < type.kind < Kind.COMPLEX:
        if are_python(value):
            fail(TypeError, f"a complex number cannot become {type}")
        value = as_number(value).real
    if type.is_int and type is not I64 and source is I64 and are_python(value):
        fits = (value.expr >= type.lowest) & (value.expr <= min(type.highest, I64.highest))
        require(fits, OverflowError, f"Python integer {{}} out of bounds for {type}", value)
    if source.is_float and type.is_int and not (type.signed and type.bits >= 32):
        value = _through_signed(as_number(value).expr, type)
    return stored_as(value, type)


def as_typed(value: Any) -> Number:
    """One of Python's numbers as NumPy's, so that `cast` wraps it where it does not fit."""
    return Number(as_number(value).parts)


def _through_signed(real: Expr, type: Type) -> Number:
    """NumPy converts to a wider signed integer first, so a value that is out of range wraps."""
    whole = ir.cast(real, I32 if type.bits < 32 else I64)
    if type is U64:
        whole = ir.select(real < 0, ir.cast(whole, U64), ir.cast(real, U64))
    return Number([whole])


def _literal(value: Any, type: Type) -> Number:
    if isinstance(value, int) and not I64.lowest <= value <= I64.highest:
        if type is U64 and 0 <= value <= U64.highest:
            return Number([ir.const(value, U64)])
        if type.kind <= Kind.INT or abs(value) >= 2**1024:
            fail(OverflowError, f"this Python integer is out of bounds for {type}")
        value = float(value)
    return as_number(value)


def element(array: View, index: Index) -> Number:
    """The index must be in range."""
    return stored_as(Number(machine().load(array, index)), array.type)


def store(array: View, index: Index, value: Any) -> None:
    machine().store(array, index, parts_as(cast(value, array.type), array.type))


def uninitialised(shape: Shape, type: Type, like: Sequence[View] = ()) -> View:
    """Its axes may lie in memory as those of `like` do, if they agree."""
    array: View = machine().temporary(shape, type, like)
    return array


def computed(
    shape: Shape, type: Type, value_at: Callable[[Index], Any], like: Sequence[View] = ()
) -> View:
    """A new array, with `value_at(index)` for each element."""
    array = uninitialised(shape, type, like)
    machine().fill(array, lambda index: store(array, index, value_at(index)))
    return array


def computed_or_scalar(
    shape: Shape, type: Type, value_at: Callable[[Index], Any], like: Sequence[View] = ()
) -> Any:
    """NumPy's operations give a scalar in place of an array of rank 0."""
    return computed(shape, type, value_at, like) if shape else cast(value_at([]), type)


def copied(array: View, type: Type | None = None, keeps_layout: bool = True) -> View:
    like = [array] if keeps_layout else []
    return computed(array.shape, type or array.type, lambda index: element(array, index), like)


def standing_for_view(copy: View, what: str) -> View:
    """Marks a copy where NumPy may give a view. A program that could tell is refused."""
    machine().note_imitation(copy, what)
    return replace(copy, writable=False, name=what, covers_memory=False)


def operand(value: Any) -> Any:
    """An array of rank 1 or more, or a number."""
    if isinstance(value, tuple | list | range | ListOfRows) or type(value) is Range:
        return as_array(value)
    if isinstance(value, View) and not value.ndim:
        return element(value, [])
    if not isinstance(value, ArrayOperators) and not is_number(value):
        raise Mistake(
            f"expected an array or a number, but this is {describe(value)}",
            "Pass an array, a number, or a list of them.",
        )
    return value


def as_array(value: Any, type: Type | None = None) -> View:
    """As `np.asarray`."""
    if isinstance(value, View):
        return value if type in (None, value.type) else copied(value, type)
    if isinstance(value, ListOfRows):
        return copied(value.rows(), type)
    if isinstance(value, Range) and not isinstance(value, Items):
        return computed((maximum(value.count, 0),), type or I64, lambda index: value.at(index[0]))
    if isinstance(value, tuple | list | range):
        return _from_items(list(value), type)
    if isinstance(operand(value), ArrayOperators):
        raise value.needs_array()
    return computed((), type or type_in(value), lambda _: value)


def _leaves(items: Sequence[Any]) -> list[Any]:
    nested = (_leaves(x) if isinstance(x, tuple | list | range) else [x] for x in items)
    return [leaf for leaves in nested for leaf in leaves]


def _shape_of_items(item: Any) -> Shape:
    if isinstance(item, tuple | list | range):
        shapes = list(map(_shape_of_items, item))
        message = "the sequences that make this array have different shapes, {} and {}"
        for shape in shapes[1:]:
            require(are_same_shape(shape, shapes[0]), ValueError, message, shapes[0], shape)
        return (len(item), *next(iter(shapes), ()))
    return as_array(item).shape if isinstance(item, ArrayOperators) else ()


def _from_items(items: list[Any], type: Type | None) -> View:
    if type is None:
        dtypes = [numpy_dtype(type_in(operand(leaf))) for leaf in _leaves(items)]
        type = element_type(np.result_type(*dtypes)) if dtypes else F64
    array = uninitialised(_shape_of_items(items), type)

    def write(item: Any, at: list[Expr]) -> None:
        if isinstance(item, tuple | list | range):
            for position, each in enumerate(item):
                write(each, [*at, ir.const(position)])
        elif isinstance(item, View):
            machine().each(item.shape, lambda i: store(array, [*at, *i], element(item, i)))
        else:
            store(array, at, item)

    write(items, [])
    return array


def are_same_size(a: Size, b: Size) -> Expr:
    """The condition, which is a constant if the program may be specialised on it."""
    x, y = as_number(a).expr, as_number(b).expr
    known = machine().decide_equal(x, y)
    return x.eq(y) if known is None else ir.const(known, BOOL)


def are_same_shape(a: Shape, b: Shape) -> Expr:
    return ir.all_of(map(are_same_size, a, b)) if len(a) == len(b) else ir.const(False, BOOL)


def axis_in(axis: Any, rank: int) -> int:
    known = known_integer(axis, "an axis")
    if not -rank <= known < rank:
        message = f"axis {known} is out of bounds for array of dimension {rank}"
        fail(np.exceptions.AxisError, message)
    return known % rank


def axes_in(axes: Any, rank: int) -> list[int]:
    """None stands for all of them."""
    if axes is None:
        return list(range(rank))
    found = [axis_in(axis, rank) for axis in (axes if isinstance(axes, tuple | list) else [axes])]
    if len(set(found)) < len(found):
        fail(ValueError, "axes {} repeat", tuple(found))
    return found


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (slice(None),) * axis + (key, ...)


def replaced(items: Sequence[Any], position: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:position], *new, *items[position + 1 :])


def widest_float(*values: Any) -> Type:
    return C128 if any(type_in(value).kind is Kind.COMPLEX for value in values) else F64
