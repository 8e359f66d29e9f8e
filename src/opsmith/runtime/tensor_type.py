"""`om.TensorType`: a tensor without its data."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..language.dtypes import DType, find_dtype


@dataclass(frozen=True, init=False, repr=False)
class TensorType:
    """A dtype and a shape. `op.infer` gives these, and takes them in place of tensors."""

    __module__ = "opsmith"

    dtype: DType
    shape: tuple[int, ...]

    def __init__(self, dtype: Any, shape: Iterable[int]) -> None:
        found = find_dtype(dtype)
        if found is None:
            raise TypeError(f"TensorType: expected a dtype such as om.float32, got {dtype!r}")
        try:
            sizes = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(f"TensorType: expected a sequence of sizes, got {shape!r}") from None
        if min(sizes, default=0) < 0:
            raise ValueError(f"TensorType: shape {sizes} has a negative size")
        object.__setattr__(self, "dtype", found)
        object.__setattr__(self, "shape", sizes)

    def __repr__(self) -> str:
        return f"om.TensorType({self.dtype!r}, {self.shape})"
