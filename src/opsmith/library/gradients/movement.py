"""Gradients of the operators that move elements."""

from __future__ import annotations

from typing import Any

import opsmith as om

from ..movement import concatenate, from_front, gather, reshape, scatter_add, take, transpose
from ..ordering import sort
from ..rules import axis_of, with_size
from ..topk import topk
from .fitting import as_element, reshaped

reshape.backward(lambda grad, x, _: reshaped(grad, x))


@transpose.backward
def _(grad: Any, x: Any, axes: tuple[int, ...] | None) -> Any:
    order = axes and [axis_of(x, axis) for axis in axes]
    return transpose(grad, tuple(map(order.index, range(x.ndim))) if order else None)


@om.op(name="part_gradient")
def _part(
    grad: om.Tensor, tensors: list[om.Tensor], dim: om.Const[int], position: om.Const[int]
) -> Any:
    axis, out = axis_of(grad, dim), om.empty_like(tensors[position])
    start = sum([x.shape[axis] for x in tensors[:position]])
    for i in om.foreach(out.shape):
        out[i] = as_element(out.dtype, grad[with_size(i, axis, start + i[axis])])
    return out


@om.op(name="zeros_gradient")
def _zeros(like: om.Tensor) -> Any:
    return om.zeros_like(like)


@_part.backward
def _(outer: Any, _: Any, tensors: list[Any], dim: int, position: int) -> Any:
    parts = [outer if k == position else _zeros(x) for k, x in enumerate(tensors)]
    return concatenate(parts, dim), None


@om.op(name="corner_gradient")
def _corner(x: om.Tensor, like: om.Tensor) -> Any:
    """x cut, or padded with zeros, to the shape of `like`."""
    out = om.zeros_like(like)
    for i in om.foreach(tuple([min(n, m) for n, m in zip(x.shape, like.shape, strict=True)])):
        out[i] = x[i]
    return out


@om.op(name="take_gradient")
def _put(grad: om.Tensor, like: om.Tensor, index: om.Tensor, dim: om.Const[int]) -> Any:
    """Slices are added in order, in the type that they compute in."""
    axis, sums = axis_of(like, dim), om.zeros_like(like, om.compute_dtype(like.dtype))
    before, after = like.shape[:axis], like.shape[axis + 1 :]
    positions, terms = (
        om.reshape(index, index.size),
        om.reshape(grad, (*before, index.size, *after)),
    )
    for i in om.foreach((*before, *(after if om.target == "gpu" else ()))):
        rest = after[len(i) - axis :]
        for k in range(index.size):
            at = from_front(positions[k], like.shape[axis])
            for j in om.foreach(rest):
                sums[*i[:axis], at, *i[axis:], *j] += terms[*i[:axis], k, *i[axis:], *j]
    if sums.dtype == like.dtype:
        return sums
    out = om.empty_like(like)
    for i in om.foreach(out.shape):
        out[i] = sums[i]
    return out


_zeros.backward(lambda *_: None)
_corner.backward(lambda grad, x, _: (_corner(grad, x), None))
_put.backward(lambda grad, _, like, index, dim: (take(grad, index, dim), None, None))
take.backward(lambda grad, x, index, dim: (_put(grad, x, index, dim), None))
gather.backward(lambda grad, x, dim, index: (scatter_add(_zeros(x), dim, index, grad), None))


@concatenate.backward
def _(grad: Any, tensors: list[Any], dim: int) -> Any:
    return ([_part(grad, tensors, dim, k) for k in range(len(tensors))],)


@scatter_add.backward
def _(grad: Any, _: Any, dim: int, index: Any, source: Any) -> Any:
    return grad, None, _corner(gather(grad, dim, index), source)


@sort.backward
def _(grad: Any, _: Any, x: Any, dim: int, descending: bool, *, outputs: Any) -> Any:
    return scatter_add(_zeros(x), dim, outputs[1], grad) if x.ndim else grad


@topk.backward
def _(grad: Any, _: Any, x: Any, k: int, dim: int, largest: bool, *, outputs: Any) -> Any:
    return scatter_add(_zeros(x), dim, outputs[1], grad)
