"""What a launch does about overlap, for calls that reach it as copies or item by item."""

from __future__ import annotations

from itertools import combinations
from operator import index
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from ...runtime.operator import Operator
from ...runtime.overlap import overlaps, overlaps_itself

_ORIGIN = np.empty(1, np.uint8)


def _unwrapped(tensor: Any) -> Any:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def _share_storage(*pair: Any) -> bool:
    first, second = (own if own._base is None else own._base for own in pair)
    return first is second or bool(torch._C._is_alias_of(*map(_unwrapped, pair)))


def _addresses(tensor: Any) -> Any:
    """A symbol counts as its value in the traced call, and is not fixed to it."""
    own = _unwrapped(tensor)
    numbers = own.storage_offset(), *own.stride(), *own.shape
    offset, *rest = (n.node.hint if isinstance(n, torch.SymInt) else index(n) for n in numbers)
    if None in (offset, *rest):
        return _ORIGIN[:0]
    start = as_strided(_ORIGIN, [2], [offset * own.itemsize])[1:]
    strides = [stride * own.itemsize for stride in rest[: own.ndim]]
    return as_strided(start, [*rest[own.ndim :], own.itemsize], [*strides, 1])


def refuse_overlap(operator: Operator, updated: list[Any]) -> None:
    if any(overlaps_itself(_addresses(tensor)) for tensor in updated):
        raise ValueError(f"{operator.name}: a tensor is written, but overlaps itself")
    for pair in combinations(updated, 2):
        if _share_storage(*pair) and overlaps(*map(_addresses, pair)):
            raise ValueError(f"{operator.name}: two tensors are both written, but overlap")


def apart_from(updated: list[Any], value: Any) -> Any:
    """A copy, if it is a tensor that their update may change."""
    is_tensor = isinstance(value, torch.Tensor)
    return value.clone() if is_tensor and any(_share_storage(value, t) for t in updated) else value
