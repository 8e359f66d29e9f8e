"""Convolutions and pooling, as plain loops over a window. Their arguments are PyTorch's."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from .rules import computed, floating, require_kind

Sizes = int | tuple[int, ...]  # one for all of the window's axes, or one for each


def _each_axis(name: str, what: str, given: Sizes, rank: int, least: int) -> tuple[int, ...]:
    sizes = given if isinstance(given, tuple) else (given,)
    sizes = sizes * rank if len(sizes) == 1 else sizes
    if len(sizes) != rank or not all([isinstance(n, int) and n >= least for n in sizes]):
        raise ValueError(
            f"{name} takes a {what} of at least {least}, for all axes or for each, not {given}"
        )
    return sizes


def window_axes(
    name: str, sizes: Any, taps: Any, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Any:
    """Each axis's size, stride, padding and dilation, and then the result's sizes."""
    strides = _each_axis(name, "stride", stride, len(sizes), 1)
    paddings = _each_axis(name, "padding", padding, len(sizes), 0)
    dilations = _each_axis(name, "dilation", dilation, len(sizes), 1)
    axes = list(zip(sizes, strides, paddings, dilations, strict=True))
    results = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1 for (n, s, p, d), k in zip(axes, taps, strict=True)
    ]
    if min(*results, *taps) < 1:
        raise ValueError(f"{name} cannot fit a window of {taps} in {sizes}, with that padding")
    return axes, results


def tap_at(axes: Any, position: Any, tap: Any) -> Any:
    """The indices that it reads, and whether those are clear of the padding."""
    at = [i * s + t * d - p for (_, s, p, d), i, t in zip(axes, position, tap, strict=True)]
    return at, all([0 <= i < axis[0] for i, axis in zip(at, axes, strict=True) if axis[2]])


def channels_first(x: Any, channels_last: bool) -> Any:
    return om.moveaxis(x, -1, 1) if channels_last else x


def _result(shape: Any, dtype: om.DType, channels_last: bool) -> Any:
    return om.empty((shape[0], *shape[2:], shape[1]) if channels_last else shape, dtype)


def _convolve(name: str, rank: int, x: Any, weight: Any, bias: Any, options: Any) -> Any:
    stride, padding, dilation, groups, channels_last = options
    dtype = om.result_type(*[t.dtype for t in (x, weight, bias) if t is not None])
    require_kind(name, dtype, "fciu")
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise ValueError(
            f"{name} takes tensors of rank {rank + 2}, not {x.shape} and {weight.shape}"
        )
    x = channels_first(x, channels_last)
    (batch, channels, *sizes), (filters, each, *taps) = x.shape, weight.shape
    if groups < 1 or filters % max(groups, 1) or channels != each * groups:
        raise ValueError(
            f"{name} cannot apply {weight.shape} to {channels} channels in {groups} groups"
        )
    if bias is not None and (bias.ndim != 1 or bias.size != filters):
        raise ValueError(f"{name} needs a bias of shape ({filters},), not {bias.shape}")
    taps, share = [om.static(n) for n in taps], filters // groups
    if groups > 1:  # A depthwise convolution needs other code than one of wide groups.
        each, share = om.static(each), om.static(share)
    axes, results = window_axes(name, tuple(sizes), tuple(taps), stride, padding, dilation)
    out = _result((batch, filters, *results), dtype, channels_last)
    y = channels_first(out, channels_last)

    def term(n: Any, o: Any, group: Any, position: Any, index: Any) -> Any:
        c, *tap = (index[-1], *index[:-1]) if channels_last else index
        at, is_inside = tap_at(axes, position, tap)
        pixel = computed(dtype, x[n, group * each + c, *at]) if is_inside else computed(dtype, 0)
        return pixel * computed(dtype, weight[o, c, *tap])

    window = (*taps, each) if channels_last else (each, *taps)
    for group, n, k, *position in om.foreach((groups, batch, share, *results)):
        o = group * share + k
        total = om.sum(term(n, o, group, position, index) for index in om.foreach(window))
        y[n, o, *position] = dtype(total if bias is None else total + bias[o])
    return out


@om.op
def conv1d(
    x: om.Tensor,
    weight: om.Tensor,
    bias: om.Tensor | None = None,
    stride: om.Const[Sizes] = 1,
    padding: om.Const[Sizes] = 0,
    dilation: om.Const[Sizes] = 1,
    groups: om.Const[int] = 1,
    channels_last: om.Const[bool] = False,
) -> Any:
    """x is (batch, channels, length), and the weight (filters, channels / groups, taps)."""
    return _convolve(
        "conv1d", 1, x, weight, bias, (stride, padding, dilation, groups, channels_last)
    )


@om.op
def conv2d(
    x: om.Tensor,
    weight: om.Tensor,
    bias: om.Tensor | None = None,
    stride: om.Const[Sizes] = 1,
    padding: om.Const[Sizes] = 0,
    dilation: om.Const[Sizes] = 1,
    groups: om.Const[int] = 1,
    channels_last: om.Const[bool] = False,
) -> Any:
    """x is (batch, channels, height, width), and the weight (filters, channels / groups, *taps)."""
    return _convolve(
        "conv2d", 2, x, weight, bias, (stride, padding, dilation, groups, channels_last)
    )


def pool_window(name: str, x: Any, kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> Any:
    """Its taps, and then what `window_axes` gives."""
    taps = _each_axis(name, "kernel_size", kernel_size, 2, 1)
    axes, results = window_axes(
        name, x.shape[2:], taps, taps if stride is None else stride, padding, 1
    )
    if any([2 * axis[2] > k for axis, k in zip(axes, taps, strict=True)]):
        raise ValueError(f"{name} takes a padding of at most half the window, not {padding}")
    return taps, axes, results


def _pool(name: str, x: Any, options: Any, dtype: om.DType, outside: Any, combine: Any) -> Any:
    *window, channels_last = options
    if x.ndim != 4:
        raise ValueError(f"{name} takes a tensor of rank 4, not {x.shape}")
    x = channels_first(x, channels_last)
    taps, axes, results = pool_window(name, x, *window)
    out = _result((*x.shape[:2], *results), dtype, channels_last)

    def term(n: Any, c: Any, position: Any, tap: Any) -> Any:
        at, is_inside = tap_at(axes, position, tap)
        return computed(dtype, x[n, c, *at]) if is_inside else computed(dtype, outside)

    for index in om.foreach(out.shape):
        n, c, *position = (index[0], index[3], *index[1:3]) if channels_last else index
        out[index] = dtype(combine((term(n, c, position, t) for t in om.foreach(taps)), taps))
    return out


@om.op
def max_pool2d(
    x: om.Tensor,
    kernel_size: om.Const[Sizes],
    stride: om.Const[Sizes | None] = None,
    padding: om.Const[Sizes] = 0,
    channels_last: om.Const[bool] = False,
) -> Any:
    """The largest element of each window. The stride is by default the window's size."""
    require_kind("max_pool2d", x.dtype, "fiu")
    bits = 8 * x.dtype.itemsize
    lowest = -math.inf if x.dtype.kind == "f" else 0 if x.dtype.kind == "u" else -(1 << bits - 1)
    options = kernel_size, stride, padding, channels_last
    return _pool("max_pool2d", x, options, x.dtype, lowest, lambda terms, _: om.max(terms))


@om.op
def avg_pool2d(
    x: om.Tensor,
    kernel_size: om.Const[Sizes],
    stride: om.Const[Sizes | None] = None,
    padding: om.Const[Sizes] = 0,
    channels_last: om.Const[bool] = False,
) -> Any:
    """The mean of each window, in which padding counts as zeros."""
    options, dtype = (kernel_size, stride, padding, channels_last), floating(x.dtype)
    return _pool(
        "avg_pool2d", x, options, dtype, 0, lambda terms, taps: om.sum(terms) / math.prod(taps)
    )
