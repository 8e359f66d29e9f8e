"""The rules on axes and dtypes that the library's operators share. They run while compiling."""

from __future__ import annotations

from typing import Any

import opsmith as om

Shape = tuple[Any, ...]


def axis_of(x: Any, dim: int, extra: int = 0) -> int:
    """`dim` counted from the front. `extra` lets a tensor of rank 0 pass for one of rank 1."""
    rank = max(x.ndim, extra)
    if not -rank <= dim < rank:
        raise ValueError(f"dim {dim} is out of range for shape {x.shape}")
    return dim % rank


def lines_of(x: Any, dim: int) -> Any:
    """A view with axis `dim` last."""
    axis = axis_of(x, dim, extra=1)
    return om.moveaxis(x, axis, -1) if x.ndim else x[None]


def with_size(shape: Shape, axis: int, size: Any) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def floating(dtype: om.DType) -> om.DType:
    """As in NumPy, the mean or the quotient of integers is float64."""
    return dtype if dtype.kind in "fc" else om.float64


def require_kind(name: str, dtype: om.DType, kinds: str) -> None:
    if dtype.kind not in kinds:
        raise TypeError(f"{name} does not take {dtype}")


def broadcasts(shape: Shape, other: Shape, both_ways: bool = True) -> Any:
    pairs = zip(shape[::-1], other[::-1], strict=False)
    fits = [(m == n) | (m == 1) | ((n == 1) & both_ways) for m, n in pairs]
    return all([both_ways or len(shape) <= len(other), *fits])


def require_batches(name: str, *tensors: Any) -> None:
    if not all([broadcasts(a.shape[:-2], b.shape[:-2]) for a in tensors for b in tensors]):
        raise ValueError(f"{name} cannot broadcast the batches of {[x.shape for x in tensors]}")


def computed(dtype: om.DType, value: Any) -> Any:
    """`value` in the type in which results of `dtype` are computed."""
    return om.compute_dtype(dtype)(value)
