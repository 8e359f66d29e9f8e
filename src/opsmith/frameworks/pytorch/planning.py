"""What a call would give, for tensors that may have no data and sizes that may be symbols."""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations
from typing import Any

import numpy as np
import torch

from ...compiler import driver
from ...graph.calls import flattened, mapped
from ...ir.types import TYPES
from ...language.dtypes import element_type
from ...runtime import torch_memory
from ...runtime.borrowed import UnusableError
from ...runtime.devices import gpu_target
from ...runtime.interop import is_tensor, is_tensor_like, shown, to_torch
from ...runtime.operands import Operands, without_data
from ...runtime.operator import Operator, Outline
from ...runtime.python_operator import PythonOperator
from ...runtime.tensor_type import TensorType
from ..arguments import Values, as_call, dtype_of, each_tensor, tensors_in
from ..shapes import Sized, concrete, ruled_types, traced_types

_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
_LIKELY_SIZE = 64
ANY_SIZE = -1  # one that only the run will tell


def require_tensors(name: str, tensors: list[Any]) -> None:
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            kind = type(tensor)
            given = f"{kind.__module__}.{kind.__name__}" if is_tensor(tensor) else shown(tensor)
            if isinstance(tensor, int | float):
                given += f". Annotate a parameter that takes a number as `{kind.__name__}`"
            raise TypeError(f"{name}: expected a torch.Tensor, got {given}")
        if tensor.is_nested:
            raise TypeError(f"{name}: operators do not take nested tensors")


def with_arrays_copied(operator: Operator, values: Values) -> Values:
    """A NumPy array, or anything that gives one, becomes a tensor where it is only read."""

    def copied(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray | np.generic) or (
            is_tensor_like(value) and not is_tensor(value)
        )
        if not is_array:
            return value
        return to_torch(Operands(operator.name, runs=True).add("a tensor", value, False).own)

    return [
        mapped(value, copied)
        if parameter.kind.startswith("tensor") and not parameter.mutable
        else value
        for parameter, value in zip(operator._declared, values, strict=True)
    ]


def require_memory(operator: Operator, tensors: list[Any]) -> None:
    """PyTorch's own operators may crash on a tensor whose storage has been freed."""
    try:
        for tensor in tensors:
            if not torch_memory.oddity(tensor):
                torch_memory.require_storage(tensor)
    except UnusableError as error:
        raise error.kind(f"{operator.name}: a tensor {error.problem}") from None


def device_of(operator: Operator, values: Values) -> Any:
    devices = [tensor.device for tensor in tensors_in(operator, values)]
    return next((d for d in devices if d.type != "cpu"), torch.device("cpu"))


def _example(number: Any) -> Any:
    """The value that a symbol has in the call that is being traced, if it has one."""
    if not isinstance(number, _SYMBOLS):
        return number
    return _LIKELY_SIZE if number.node.hint is None else number.node.hint


def outline_of(
    operator: Operator, values: Values, number: Callable[[Any], Any] = _example
) -> Outline:
    device = device_of(operator, values)
    typed = each_tensor(
        operator, values, lambda t: TensorType(dtype_of(operator, t.dtype), map(number, t.shape))
    )
    args, keywords = as_call(operator, [mapped(value, number) for value in typed])
    return operator._outline(
        args, keywords | ({"device": str(device)} if device.type == "cuda" else {})
    )


def result_types(
    operator: Operator, rule: Callable[..., Any] | None, values: Values
) -> list[Sized]:
    """Where they cannot be had for any sizes, the program is made for the sizes in hand."""
    numbers = [*flattened(values), *(n for t in tensors_in(operator, values) for n in t.shape)]
    if any(isinstance(number, _SYMBOLS) for number in numbers):
        sized = each_tensor(
            operator, values, lambda t: Sized(dtype_of(operator, t.dtype), tuple(t.shape))
        )
        found = None
        if isinstance(operator, PythonOperator):
            device = device_of(operator, values)
            gpu = gpu_target(str(device)) if device.type == "cuda" else None
            found = traced_types(operator, gpu.processor if gpu else driver.host_processor(), sized)
        elif rule:
            found = ruled_types(operator, rule, sized)
        if found is not None:
            if all(n.node.hint is not None for n in numbers if isinstance(n, _SYMBOLS)):
                _confirm(operator, found, outline_of(operator, values).types)
            return found
    return [Sized(own.dtype, own.shape) for own in outline_of(operator, values, concrete).types]


def result_orders(operator: Operator, values: Values) -> list[tuple[int, ...]]:
    """The order of each result's axes in memory, unless all results are certainly contiguous."""
    if not isinstance(operator, PythonOperator) or device_of(operator, values).type == "cuda":
        return []

    def stand_in(tensor: Any) -> Any:
        type = TensorType(dtype_of(operator, tensor.dtype), map(_example, tensor.shape))
        return without_data(type, list(map(_example, tensor.stride())))

    described = each_tensor(operator, values, stand_in)
    if all(array.flags.c_contiguous for array in tensors_in(operator, described)):
        return []
    args, keywords = as_call(operator, [mapped(value, _example) for value in described])
    program = operator._specialise(operator._arguments(args, keywords, runs=False)).program
    for tensor in tensors_in(operator, values) if program.static_leaves else ():
        known = (
            n for n in tensor.stride() if not isinstance(n, _SYMBOLS) or n.node.hint is not None
        )
        for a, b in permutations(known, 2):
            bool(a > b)  # This guards the program on the order of the strides.
    return [buffer.order for buffer, _ in program.outputs]


def _confirm(operator: Operator, found: list[Sized], planned: list[TensorType]) -> None:
    examples = [TensorType(own.dtype, map(_example, own.shape)) for own in found]
    if as_numbers(operator, examples) != as_numbers(operator, planned):
        raise ValueError(f"{operator.name}: infer= gives {examples}, but its plan gives {planned}")


def as_numbers(operator: Operator, results: list[Any]) -> list[Any]:
    """Their dtypes and shapes. In a program, these keep PyTorch's caches from serving an operator
    that has been edited."""
    numbers: list[Any] = []
    for result in results:
        dtype = element_type(dtype_of(operator, result.dtype))
        numbers += TYPES.index(dtype), len(result.shape)
        numbers += (ANY_SIZE if isinstance(size, str) else size for size in result.shape)
    return numbers


def _agree(traced: list[int], now: list[int]) -> bool:
    return len(traced) == len(now) and all(
        a in (b, ANY_SIZE) for a, b in zip(traced, now, strict=True)
    )


def as_traced(operator: Operator, results: list[Any], numbers: list[int] | None) -> list[Any]:
    """Compiled code reads the results without looking at their types."""
    if numbers is not None and not _agree(numbers, as_numbers(operator, results)):
        found = [TensorType(dtype_of(operator, own.dtype), own.shape) for own in results]
        raise RuntimeError(
            f"{operator.name} now gives {found}, which it did not when this program was traced. "
            "Export it again, or call torch.compiler.reset()"
        )
    return results
