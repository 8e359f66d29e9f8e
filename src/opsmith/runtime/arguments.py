"""Checks and converts a call's arguments. The native fast path takes those that need neither."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..frontend.definition import Definition, Parameter, const_value
from ..frontend.specialise import TensorArgument
from ..ir.types import MAX_RANK, MAX_SIZE, Kind
from ..language.dtypes import element_type, find_dtype
from . import interop
from .interop import Array, UnusableError
from .overlap import overlaps, overlaps_itself
from .tensor_type import TensorType

_NUMBERS = {
    Kind.BOOL: (bool, np.bool_),
    Kind.INT: (numbers.Integral, np.bool_),
    Kind.FLOAT: (numbers.Real, np.bool_),
    Kind.COMPLEX: (numbers.Complex, np.bool_),
}


def _shown(value: Any) -> str:
    if isinstance(value, TensorType):
        return repr(value)
    if hasattr(value, "shape") and hasattr(value, "dtype") and value.shape:
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"{type(value).__name__} {reprlib.repr(value)}"


class Arguments:
    """`values` follow the parameters. Tensors are aligned NumPy arrays; numbers are Python's."""

    def __init__(
        self, definition: Definition, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool
    ) -> None:
        self.definition, self.runs = definition, runs
        self.first_tensor: Any = None
        self._written: list[tuple[Any, Array, Array]] = []  # as given, as an array, and as passed
        keywords = dict(keywords)
        self.given_out = keywords.pop("out", None)
        self._check_placement(keywords.pop("device", None), keywords.pop("stream", None))
        parameters = definition.parameters
        try:
            bound = definition.signature.bind(*args, **keywords)
        except TypeError as error:
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"{definition.name}({names}): {error}") from None
        self.values = [self._value(p, bound.arguments.get(p.name, p.default)) for p in parameters]
        self.outs: list[Array] | None = None
        if self.given_out is not None:
            many = isinstance(self.given_out, tuple | list)
            self.outs = [
                self._array("out=", o, True) for o in (self.given_out if many else [self.given_out])
            ]

    def _check_placement(self, device: Any, stream: Any) -> None:
        name = self.definition.name
        if device is not None and str(device).lower() not in ("cpu", "auto"):
            raise ValueError(f'{name}: device= must be "cpu" or "auto", got {device!r}')
        if stream is not None:
            raise TypeError(f"{name}: stream= must be None, got {_shown(stream)}")

    def _error(self, kind: type[Exception], label: str, problem: str) -> Exception:
        return kind(f"{self.definition.name}: {label} {problem}")

    def _value(self, parameter: Parameter, value: Any) -> Any:
        label = f"`{parameter.name}`"
        if value is None and parameter.optional:
            return None
        if parameter.kind == "tensor":
            return self._array(label, value, parameter.mutable)
        if parameter.kind == "tensors" and isinstance(value, tuple | list):
            return [
                self._array(f"`{parameter.name}[{k}]`", v, parameter.mutable)
                for k, v in enumerate(value)
            ]
        if parameter.kind == "scalar" and type(value).__name__ == "bfloat16":
            value = float(value)
        if parameter.kind == "scalar" and isinstance(value, _NUMBERS[parameter.type.kind]):
            return self._number(label, parameter, value)
        try:
            if parameter.kind == "const":
                return const_value(value, parameter.expected)
        except TypeError:
            pass
        raise self._error(TypeError, label, f"must be {parameter.description}, got {_shown(value)}")

    def _number(self, label: str, parameter: Parameter, value: Any) -> Any:
        type = parameter.type
        try:
            number: Any = (bool, int, float, complex)[type.kind](value)
            if not type.is_int or type.lowest <= number <= type.highest:
                return number
        except OverflowError:
            pass
        shown = value if abs(value) < 1 << 200 else "a huge number"
        raise self._error(ValueError, label, f"must fit in {type}, got {shown}")

    def _array(self, label: str, tensor: Any, written: bool) -> Array:
        if isinstance(tensor, TensorType) and not self.runs:
            return _without_data(tensor)
        if not interop.is_tensor(tensor):
            expected = "a tensor (a NumPy array or a DLPack tensor)"
            raise self._error(TypeError, label, f"must be {expected}, got {_shown(tensor)}")
        try:
            array = interop.as_array(tensor, written)
        except UnusableError as error:
            raise self._error(error.kind, label, error.problem) from None
        if find_dtype(array.dtype) is None or not array.dtype.isnative:
            problem = (
                f"has dtype {array.dtype}, which operators do not take; convert it with astype"
            )
            raise self._error(TypeError, label, problem)
        if array.ndim > MAX_RANK or max(array.shape, default=0) > MAX_SIZE:
            problem = f"may have {MAX_RANK} axes of up to 2**48 elements, got shape {array.shape}"
            raise self._error(ValueError, label, problem)
        if written and not array.flags.writeable:
            raise self._error(ValueError, label, "must be writable, got a read-only tensor")
        if self.first_tensor is None and label != "out=":
            self.first_tensor = tensor
        passed = array if _is_aligned(array) else array.copy()
        if written:
            self._written.append((tensor, array, passed))
        return passed

    def tensors(self) -> Iterator[tuple[str, Array, bool]]:
        """Each one's label, and whether it is written."""
        for parameter, value in zip(self.definition.parameters, self.values, strict=True):
            if parameter.kind == "tensor" and value is not None:
                yield f"`{parameter.name}`", value, parameter.mutable
            elif parameter.kind == "tensors":
                for k, array in enumerate(value or ()):
                    yield f"`{parameter.name}[{k}]`", array, parameter.mutable
        for k, out in enumerate(self.outs or ()):
            yield "out=" if len(self.outs or ()) == 1 else f"out[{k}]", out, True

    @property
    def was_realigned(self) -> bool:
        return any(array is not passed for _, array, passed in self._written)

    def separate(self) -> None:
        """Refuse written tensors that overlap, and copy the inputs that overlap one."""
        labels = [label for label, _, written in self.tensors() if written]
        targets = [array for _, array, _ in self._written]
        for position, (label, target) in enumerate(zip(labels, targets, strict=True)):
            if overlaps_itself(target):
                layout = f"shape {target.shape}, byte strides {target.strides}"
                raise self._error(ValueError, label, f"is written, but overlaps itself: {layout}")
            for other_label, other in zip(labels[:position], targets, strict=False):
                if overlaps(target, other):
                    raise self._error(
                        ValueError, label, f"and {other_label} are both written, but overlap"
                    )

        def apart(array: Array) -> Array:
            return array.copy() if any(overlaps(array, target) for target in targets) else array

        for position, parameter in enumerate(self.definition.parameters):
            value = self.values[position]
            if parameter.kind.startswith("tensor") and not parameter.mutable and value is not None:
                self.values[position] = (
                    list(map(apart, value)) if isinstance(value, list) else apart(value)
                )

    def described(self) -> tuple[list[Any], list[TensorArgument] | None]:
        """The values and the outs, as the frontend takes them."""
        values = list(self.values)
        for position, parameter in enumerate(self.definition.parameters):
            value = values[position]
            if parameter.kind.startswith("tensor") and value is not None:
                values[position] = (
                    list(map(_described, value)) if isinstance(value, list) else _described(value)
                )
        return values, None if self.outs is None else list(map(_described, self.outs))

    @property
    def native_outs(self) -> Any:
        if self.outs is None:
            return None
        return tuple(self.outs) if isinstance(self.given_out, tuple | list) else self.outs[0]

    def mark_written(self) -> None:
        for tensor, _, _ in self._written:
            interop.mark_written(tensor)

    def deliver(self, result: Any) -> Any:
        """The call's result, in the caller's kind of tensor."""
        for _, array, passed in self._written:
            if array is not passed:
                array[...] = passed
        if self.given_out is not None:
            return self.given_out
        if isinstance(result, tuple):
            return tuple(interop.like(self.first_tensor, array) for array in result)
        return None if result is None else interop.like(self.first_tensor, result)


def _is_aligned(array: Array) -> bool:
    between = any(
        n > 1 and s % array.itemsize for n, s in zip(array.shape, array.strides, strict=True)
    )
    return bool(array.flags.aligned and (array.flags.c_contiguous or not between))


def _described(array: Array) -> TensorArgument:
    """The layout class must be the one that native/python/arrays.cpp finds."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    fixed = None if array.flags.c_contiguous else tuple(s if abs(s) <= 1 else None for s in strides)
    return TensorArgument(element_type(array.dtype), array.shape, strides, fixed)


def _without_data(tensor: TensorType) -> Array:
    """A contiguous array that nothing may read."""
    strides = [tensor.dtype.itemsize]
    for size in tensor.shape[:0:-1]:
        strides.insert(0, strides[0] * max(size, 1))
    cell = np.empty(1, f"V{tensor.dtype.itemsize}")
    return as_strided(cell, tensor.shape, strides[: len(tensor.shape)]).view(tensor.dtype.dtype)
