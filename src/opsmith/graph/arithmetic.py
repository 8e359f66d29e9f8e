"""The operators behind `x + y` and its kin on graph values. Their rules are NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import opsmith as om

from .. import library
from ..library.elementwise import mapped
from ..library.rules import computed, floating, require_kind


def _result_type(dtype: om.DType, number: Any) -> om.DType:
    """As in NumPy, a Python number takes the tensor's dtype if that is of its kind or wider."""
    if isinstance(number, complex) and dtype.kind != "c":
        return om.result_type(dtype, om.complex64 if dtype.kind == "f" else om.complex128)
    if isinstance(number, float) and dtype.kind in "biu":
        return om.float64
    if dtype.kind == "b":
        return dtype if isinstance(number, bool) else om.int64
    return dtype


_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "floor_divide": lambda x, y: x // y,
    "remainder": lambda x, y: x % y,
    "power": lambda x, y: x**y,
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "equal": lambda x, y: x == y,
    "not_equal": lambda x, y: x != y,
}


def _checked(name: str, dtype: om.DType) -> om.DType:
    """The dtype in which it computes."""
    bools = "" if name in ("subtract", "floor_divide", "remainder", "power") else "b"
    complexes = "" if name in ("floor_divide", "remainder", "less", "less_equal") else "c"
    require_kind(name, dtype, "iuf" + bools + complexes)
    return floating(dtype) if name == "divide" else dtype


def _across_signs(comparison: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """Compares a uint64 with a signed integer exactly, though no type holds both."""
    by_sign = comparison(y < 0, x < 0)
    return om.where((x < 0) | (y < 0), by_sign, comparison(om.uint64(x), om.uint64(y)))


def _of_tensors(name: str) -> om.Operator:
    function = _FUNCTIONS[name]

    def operator(a: om.Tensor, b: om.Tensor) -> Any:
        dtype = _checked(name, om.result_type(a.dtype, b.dtype))
        would_round = a.dtype.kind in "iu" and b.dtype.kind in "iu" and dtype.kind == "f"
        if name in _COMPARISONS and would_round:
            return mapped(lambda x, y: _across_signs(function, x, y), om.bool, a, b)
        result = om.bool if name in _COMPARISONS else dtype
        return mapped(lambda x, y: function(computed(dtype, x), computed(dtype, y)), result, a, b)

    made = om.op(name=name)(operator)
    made._origin = partial(unpickled_operator, name)
    return made


def _with_number(name: str, kind: Any, swapped: bool) -> om.Operator:
    """With a `kind`, the number is a parameter of that type, and otherwise a constant."""
    function, example = _FUNCTIONS[name], kind and kind(1)

    def ordered(element: Any, number: Any) -> Any:
        return function(number, element) if swapped else function(element, number)

    def operator(x: om.Tensor, number: om.Const[Any]) -> Any:
        dtype = _checked(name, _result_type(x.dtype, number if example is None else example))
        if name in _COMPARISONS and dtype.kind in "iu":
            if example is None and not om.iinfo(dtype).min <= number <= om.iinfo(dtype).max:
                # Every element is on the same side of it as zero is.
                return mapped(lambda _: ordered(0, number), om.bool, x)
            return mapped(lambda v: ordered(dtype(v), number), om.bool, x)
        if dtype.kind in "iu" and not om.iinfo(dtype).min <= number <= _highest(dtype, example):
            raise OverflowError(f"{name}: {number} does not fit in {dtype}")
        if name == "power" and example is None and not swapped:
            y = number  # a literal exponent becomes multiplications or a root
        elif name in _COMPARISONS and example is None and isinstance(number, int):
            y = dtype(om.float64(float(number)))  # past the dtype's range, it is infinite
        else:
            y = dtype(number)
        result = om.bool if name in _COMPARISONS else dtype
        return mapped(lambda v: ordered(computed(dtype, v), y), result, x)

    if kind:
        operator.__annotations__["number"] = kind
    made = om.op(name=name)(operator)
    made._origin = partial(unpickled_operator, name, kind, swapped)
    return made


def unpickled_operator(name: str, *number: Any) -> om.Operator:
    if not number:
        return OF_TENSORS[name]
    kind, swapped = number
    return WITH_NUMBER[name, kind, swapped]


def _highest(dtype: om.DType, example: Any) -> int:
    return om.iinfo(om.int64 if dtype == om.uint64 and example else dtype).max


@om.op
def negative(x: om.Tensor) -> Any:
    require_kind("negative", x.dtype, "iufc")
    return mapped(lambda v: -v, x.dtype, x)


@om.op
def positive(x: om.Tensor) -> Any:
    return mapped(lambda v: v, x.dtype, x)


@om.op
def absolute(x: om.Tensor) -> Any:
    real = om.float32 if x.dtype == om.complex64 else om.float64
    return mapped(abs, real if x.dtype.kind == "c" else x.dtype, x)


@om.op
def conjugate(x: om.Tensor) -> Any:
    return mapped(lambda v: x.dtype(v.real, -v.imag) if x.dtype.kind == "c" else v, x.dtype, x)


@om.op
def stop_gradient(x: om.Tensor) -> Any:
    return mapped(om.stop_gradient, x.dtype, x)


UNARY = {op.name: op for op in (negative, positive, absolute, conjugate, stop_gradient)}
OF_TENSORS = {
    name: getattr(library, name, None) or _of_tensors(name) for name in [*_FUNCTIONS, "matmul"]
}
WITH_NUMBER = {
    (name, kind, swapped): _with_number(name, kind, swapped)
    for name in _FUNCTIONS
    for kind in (None, int, float)
    for swapped in (False, True)
}
