"""Casts an operator's inputs in an autocast region, once `register_autocast` has asked for it."""

from __future__ import annotations

import operator as python
from typing import Any

import torch

from .. import arguments
from ..arguments import Values
from .autograd import LIBRARY
from .kernels import Kernels


def cast(kernels: Kernels, values: Values) -> Values:
    """A tensor that is updated keeps its dtype, since a write to a copy would be lost."""
    operator, casts = kernels.operator, kernels.overrides.casts

    def converted(tensor: Any) -> Any:
        kind = tensor.device.type
        is_eligible = tensor.is_floating_point() and tensor.dtype is not torch.float64
        is_wanted = kind in casts and torch.is_autocast_enabled(kind)
        return tensor.to(casts[kind]) if is_eligible and is_wanted else tensor

    changed = arguments.each_tensor(operator, values, converted)
    for k, parameter in enumerate(operator._declared):
        changed[k] = values[k] if parameter.mutable else changed[k]
    if not any(parameter.kind == "foreign" for parameter in operator._declared):
        return changed
    pairs = zip(*(arguments.tensors_in(operator, own) for own in (values, changed)), strict=True)
    access = kernels.outline(changed).access
    kept = (
        old if is_written else new for (old, new), is_written in zip(pairs, access, strict=True)
    )
    return arguments.with_tensors(operator, values, kept)


def add_kernel(device_type: str, kernels: Kernels, op: Any, _: int | None) -> None:
    """For the calls that name the overload itself, such as those of an exported program."""
    key = f"Autocast{torch._C._dispatch_key_for_device(device_type)}"
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))

    def kernel(*args: Any, **traced: Any) -> Any:
        packed = kernels.schema.filled(args)
        before = arguments.tensors_in(kernels.operator, packed)
        after = arguments.tensors_in(
            kernels.operator, cast(kernels, kernels.schema.unpacked(packed))
        )
        is_as_traced = all(map(python.is_, before, after))
        with torch._C._ExcludeDispatchKeyGuard(keys):
            changed = arguments.with_tensors(kernels.operator, packed, after)
            return op(*changed, **(traced if is_as_traced else {}))

    LIBRARY.impl(op, kernel, key)
