"""NumPy arrays on memory that something else owns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.evaluate import numpy_dtype
from ..ir.types import MAX_RANK, Type

Array = np.ndarray[Any, Any]


class UnusableError(Exception):
    """Says what a tensor is that cannot be used. The caller knows which argument it was."""

    def __init__(self, kind: type[Exception], problem: str) -> None:
        self.kind, self.problem = kind, problem


@dataclass
class Borrowed:
    """Where a tensor's elements are, for as long as `owner` lives."""

    owner: Any
    address: int
    type: Type
    shape: Sequence[int]
    strides: Sequence[int]  # in elements
    is_writable: bool

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            problem = f"may have {MAX_RANK} axes, got shape {tuple(self.shape)}"
            raise UnusableError(ValueError, problem)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        size = self.type.size
        return {
            "data": (self.address or size, not self.is_writable),
            "shape": tuple(self.shape),
            "strides": tuple(size * stride for stride in self.strides),
            "typestr": f"|V{size}",
            "descr": [("", f"|V{size}")],  # without which NumPy 2.1.0 crashes
        }

    def as_array(self) -> Array:
        return np.asarray(self).view(numpy_dtype(self.type))


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape))]


def read_only(array: Array) -> Array:
    """For a copy, to which a write would be lost."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
