"""Python's operators and attributes on whole arrays, which the package `arrays` defines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.types import Type
from .errors import Mistake
from .loops import ListOfRows
from .machine import follows_numpy
from .number import is_number
from .placeholders import posing_as

ARRAYS: dict[str, Callable[..., Any]] = {}  # `arrays` is written in terms of views, and fills this.


def _operator(ufunc: str, swapped: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(
            is_number(x) or isinstance(x, ArrayOperators | tuple | list | ListOfRows)
            for x in operands
        ):
            return NotImplemented
        return ARRAYS["operate"](ufunc, *(operands[::-1] if swapped else operands))

    return method


def _forms(ufunc: str) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    def in_place(target: Any, other: Any) -> Any:
        return ARRAYS["operate_in_place"](ufunc, target, other)

    return _operator(ufunc), _operator(ufunc, swapped=True), in_place


class ArrayOperators:
    type: Type
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us
    __class__ = posing_as(lambda array: np.ndarray if follows_numpy() else type(array))
    __hash__ = object.__hash__

    @property
    def ndim(self) -> int:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        return ARRAYS["attribute"](self, name)

    def __bool__(self) -> bool:
        raise Mistake(
            "a tensor is not true or false",
            "Test an element, x.any(), x.all() or `x is not None`.",
        )

    __add__, __radd__, __iadd__ = _forms("add")
    __sub__, __rsub__, __isub__ = _forms("subtract")
    __mul__, __rmul__, __imul__ = _forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms("floor_divide")
    __mod__, __rmod__, __imod__ = _forms("remainder")
    __pow__, __rpow__, __ipow__ = _forms("power")
    __matmul__, __rmatmul__, __imatmul__ = _forms("matmul")
    __and__, __rand__, __iand__ = _forms("bitwise_and")
    __or__, __ror__, __ior__ = _forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _forms("left_shift")
    __rshift__, __rrshift__, __irshift__ = _forms("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
