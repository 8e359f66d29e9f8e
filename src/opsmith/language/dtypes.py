"""The dtypes that users name. Calling one casts."""

from __future__ import annotations

import sys
from types import NoneType
from typing import Any, NamedTuple, Union

import numpy as np

from ..ir import expr as ir
from ..ir.evaluate import numpy_dtype
from ..ir.types import BF16, F16, F32, TYPES, Kind, Type
from .errors import Mistake
from .machine import follows_numpy
from .number import NUMBER_DTYPES, Number, describe, parts_as


class DType:
    """An element type. It equals the NumPy dtype of its name, and NumPy accepts it as one."""

    __module__ = "opsmith"
    _noun = "dtype"

    def __init__(self, type: Type) -> None:
        self._type = type
        self.name = type.name
        self.itemsize = type.size
        self.kind = "u" if type.is_int and not type.signed else "bifc"[type.kind]

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype of the same name."""
        return numpy_dtype(self._type)

    @property
    def type(self) -> DType:
        """As NumPy's, this is what to call for a cast."""
        return self

    def __call__(self, value: Any = 0, imag: Any = None) -> Any:
        type = self._type
        if imag is None:
            parts = parts_as(value, type)
        elif type.kind is Kind.COMPLEX:
            parts = parts_as(value, type.component) + parts_as(imag, type.component)
        else:
            raise Mistake(f"{self!r} takes one value", "Only complex dtypes take two.")
        return loaded(parts)

    def __repr__(self) -> str:
        return f"om.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return find_dtype(other) is self

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __or__(self, other: None) -> Any:
        return Union[self, NoneType] if other is None else NotImplemented  # noqa: UP007

    def __reduce__(self) -> tuple[Any, ...]:
        return find_dtype, (self.name,)


DTYPES = {type: DType(type) for type in TYPES}
_BY_NAME = {dtype.name: dtype for dtype in DTYPES.values()}
NUMBER_DTYPES.update(DTYPES)


def loaded(parts: list[ir.Expr]) -> Number:
    """A stored value, widened to the type in which it computes."""
    return Number([ir.cast(part, part.type.computed_as) for part in parts])


def find_dtype(given: Any) -> DType | None:
    if isinstance(given, DType):
        return given
    if isinstance(given, str):
        return _BY_NAME.get(given)
    if isinstance(given, np.dtype | type):
        try:
            return _BY_NAME.get(np.dtype(given).name)
        except TypeError:
            return None
    if is_framework_dtype(given):
        return _BY_NAME.get(str(given).removeprefix("torch.").lower())
    return None


def is_framework_dtype(given: Any) -> bool:
    """PyTorch and MindSpore have dtypes of their own."""
    torch, mindspore = sys.modules.get("torch"), sys.modules.get("mindspore")
    return isinstance(given, (getattr(torch, "dtype", ()), getattr(mindspore, "Type", ())))


def element_type(given: Any) -> Type:
    dtype = find_dtype(given)
    if dtype is None and isinstance(given, str) and follows_numpy():  # such as "f8" or "int"
        dtype = find_dtype(np.dtype(given))
    if dtype is None:
        raise Mistake(
            f"expected a dtype, but this is {describe(given)}",
            "Use one such as om.float32, or a tensor's .dtype.",
        )
    return dtype._type


def compute_dtype(dtype: Any) -> DType:
    """The dtype in which elements of `dtype` compute: int32 or float32 for the narrow ones."""
    return DTYPES[element_type(dtype).computed_as]


def result_type(*dtypes: Any) -> DType:
    """The dtype that NumPy gives for arithmetic on arrays of these dtypes."""
    types = set(map(element_type, dtypes))
    if not types:
        raise Mistake("om.result_type takes at least one dtype", "Give it tensors' .dtype.")
    # NumPy does not know bfloat16, which acts as float16 does, except that neither holds the other.
    stand_in = F32 if F16 in types else F16
    found = element_type(
        np.result_type(*(numpy_dtype(stand_in if t is BF16 else t) for t in types))
    )
    return DTYPES[BF16 if found is F16 and BF16 in types else found]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    min: float
    max: float
    tiny: float
    smallest_normal: float
    smallest_subnormal: float


class IntegerInfo(NamedTuple):
    bits: int
    min: int
    max: int


def finfo(dtype: Any) -> FloatInfo:
    """The limits of a floating-point dtype, as Python floats."""
    type = element_type(dtype).component
    if not type.is_float:
        raise Mistake(f"om.finfo takes a floating-point dtype, not {type}", "Use om.iinfo.")
    eps, tiny = 2.0 ** (1 - type.precision), 2.0 ** (1 - type.max_exponent)
    largest = (2 - eps) * 2.0**type.max_exponent
    return FloatInfo(type.bits, eps, -largest, largest, tiny, tiny, tiny * eps)


def iinfo(dtype: Any) -> IntegerInfo:
    """The limits of an integer dtype, as Python ints."""
    type = element_type(dtype)
    if not type.is_int:
        raise Mistake(f"om.iinfo takes an integer dtype, not {type}", "For floats, use om.finfo.")
    return IntegerInfo(type.bits, type.lowest, type.highest)
