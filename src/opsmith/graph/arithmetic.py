"""The operators behind `x + y` and its kin on graph values. Their rules are NumPy's."""

from __future__ import annotations

from typing import Any

import opsmith as om

from .. import library
from ..library.elementwise import mapped
from ..library.rules import computed, floating, require_kind
from ..runtime.interop import is_tensor
from .values import Value

_NUMBERS = (bool, int, float, complex)


def _result_type(name: str, dtype: om.DType, number: Any) -> om.DType:
    """As in NumPy, a Python number takes the tensor's dtype if that is of its kind or wider."""
    if isinstance(number, complex) and dtype.kind != "c":
        return om.result_type(dtype, om.complex64 if dtype.kind == "f" else om.complex128)
    if isinstance(number, float) and dtype.kind in "biu":
        return om.float64
    if dtype.kind == "b":
        return dtype if isinstance(number, bool) else om.int64
    if dtype.kind in "iu" and name != "divide":
        if not om.iinfo(dtype).min <= number <= om.iinfo(dtype).max:
            raise OverflowError(f"{name}: {number} does not fit in {dtype}")
    return dtype


def _combined(name: str, x: Any, y: Any) -> Any:
    if name in ("add", "subtract", "multiply"):
        return x + y if name == "add" else x - y if name == "subtract" else x * y
    if name == "floor_divide":
        return x // y
    return x / y if name == "divide" else x % y if name == "remainder" else x**y


def _checked(name: str, dtype: om.DType) -> om.DType:
    kinds = "iuf" if name in ("floor_divide", "remainder") else "iufc"
    require_kind(name, dtype, "biufc" if name in ("add", "multiply", "divide") else kinds)
    return floating(dtype) if name == "divide" else dtype


def _of_tensors(name: str) -> om.Operator:
    def operator(a: om.Tensor, b: om.Tensor) -> Any:
        dtype = _checked(name, om.result_type(a.dtype, b.dtype))
        return mapped(
            lambda x, y: _combined(name, computed(dtype, x), computed(dtype, y)), dtype, a, b
        )

    return om.op(name=name)(operator)


def _with_number(name: str, is_parameter: bool, swapped: bool) -> om.Operator:
    def operator(x: om.Tensor, number: om.Const[Any]) -> Any:
        dtype = _checked(name, _result_type(name, x.dtype, 1.0 if is_parameter else number))
        # A literal exponent becomes multiplications or a root.
        y = number if name == "power" and not swapped else dtype(number)

        def element(v: Any) -> Any:
            own = computed(dtype, v)
            return _combined(name, y, own) if swapped else _combined(name, own, y)

        return mapped(element, dtype, x)

    if is_parameter:  # so that other values reuse the code
        operator.__annotations__["number"] = float
    return om.op(name=name)(operator)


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


_UNARY = {operator.name: operator for operator in (negative, positive, absolute)}
_OF_TENSORS = {
    **{name: getattr(library, name) for name in "add subtract multiply divide matmul".split()},
    **{name: _of_tensors(name) for name in ("floor_divide", "remainder", "power")},
}
_WITH_NUMBER = {
    (name, is_parameter, swapped): _with_number(name, is_parameter, swapped)
    for name in _OF_TENSORS.keys() - {"matmul"}
    for is_parameter in (False, True)
    for swapped in (False, True)
}


def apply(name: str, *operands: Any) -> Any:
    if name in _UNARY:
        return _UNARY[name](*operands)
    a, b = (x._number if isinstance(x, Value) and x._number is not None else x for x in operands)
    if not all(isinstance(x, (Value, *_NUMBERS)) or is_tensor(x) for x in (a, b)):
        return NotImplemented
    is_number = [type(x) in _NUMBERS for x in (a, b)]
    if all(is_number):
        return apply(name, om.ops.constant(a, type(a)), b)
    if name == "matmul" or not any(is_number):
        return _OF_TENSORS[name](a, b)
    number, x = (a, b) if is_number[0] else (b, a)
    is_parameter = type(number) is float and (name != "power" or is_number[0])
    x = x if isinstance(x, Value) else om.ops.constant(x)
    return _WITH_NUMBER[name, is_parameter, is_number[0]](x, number)
