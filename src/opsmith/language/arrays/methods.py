"""The operators and attributes of arrays, and of NumPy's scalars."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.types import Kind
from .. import views
from ..array_operators import ARRAYS
from ..machine import require
from ..number import WEAK_TYPES, Number, NumberType, convert, truth
from ..tensor import View
from .core import as_array, copied, element, operand, type_in
from .creation import astype
from .elementwise import imag, real
from .products import matmul
from .rearranging import matrix_transpose, reshape, transpose
from .registry import METHODS, implements
from .selections import Selection
from .ufuncs import apply, loop_types


def _spread(given: tuple[Any, ...]) -> Any:
    """Sizes or axes may come as one tuple, or one by one."""
    return given[0] if len(given) == 1 else given


implements("", "reshape")(lambda a, *shape, order="C": reshape(a, _spread(shape), order))
implements("", "transpose")(lambda a, *axes: transpose(a, _spread(axes) if axes else None))
implements("", "conj conjugate")(
    lambda a: apply(np.conjugate, a) if type_in(a).kind is Kind.COMPLEX else a
)


@implements("", "item")
def item(a: Any) -> Number:
    value = a
    if not isinstance(a, Number):
        array = as_array(a)
        message = "only an array of size 1 is a number, not one of shape {}"
        require(truth(array.size == 1), ValueError, message, array.shape)
        value = element(array, [ir.const(0)] * array.ndim)
    return Number(convert(value, NumberType(WEAK_TYPES[value.type.kind], True)).parts, weak=True)


class _Flat(View):
    """Stores to it reach the array, but a slice of it is a copy."""

    def __getitem__(self, key: Any) -> Any:
        found = View(**vars(self))[key]
        return copied(found) if isinstance(found, View) else found


def _flat(a: Any) -> View:
    array = as_array(a)
    return _Flat(**vars(views.reshape(array, (array.size,))))


PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "T": transpose,
    "mT": matrix_transpose,
    "real": real,
    "imag": imag,
    "flat": _flat,
    "itemsize": lambda a: type_in(a).size,
    "nbytes": lambda a: type_in(a).size * a.size,
}


class Method(partial):  # type: ignore[type-arg]
    """One that is bound to its array."""

    _noun = "method"


def attribute(array: Any, /, name: str) -> Any:
    if name in PROPERTIES:
        return PROPERTIES[name](array)
    if name in METHODS:
        return Method(METHODS[name], array)
    raise AttributeError(name)


def operate(name: str, *operands: Any) -> Any:
    return matmul(*operands) if name == "matmul" else apply(getattr(np, name), *operands)


def operate_in_place(name: str, target: Any, other: Any) -> Any:
    if name == "matmul":
        return matmul(target, other, out=target)
    if isinstance(target, Selection):
        operate_in_place(name, target.whole, target.beside(operand(other)))
        return target
    return apply(getattr(np, name), target, other, out=target)


def updated_copy(name: str, target: Selection, other: Any) -> Any:
    """What `x[mask] += v` stores back. Nothing else has the selection, so it need not exist."""
    loop_types(getattr(np, name), [target, operand(other)], [target])
    return astype(operate(name, target, other), target.dtype)


ARRAYS.update(copy=copied, attribute=attribute, operate=operate, operate_in_place=operate_in_place)
