"""Gradients of the convolutions and the pools. An element gathers from its windows."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from ..rules import computed
from ..windows import (
    Sizes,
    avg_pool2d,
    channels_first,
    conv1d,
    conv2d,
    max_pool2d,
    pool_window,
    tap_at,
    window_axes,
)
from .fitting import as_element, conjugate, fitted, summed


def _window_with(axes: Any, element: Any, tap: Any, results: Any) -> Any:
    """The window that has the element at this tap, and whether there is one."""
    spans = [i + p - t * d for (_, _, p, d), i, t in zip(axes, element, tap, strict=True)]
    at = [span // axis[1] for span, axis in zip(spans, axes, strict=True)]
    exists = [span % axis[1] == 0 for span, axis in zip(spans, axes, strict=True)]
    return at, all([*exists, *[0 <= i < n for i, n in zip(at, results, strict=True)]])


@om.op(name="convolution_gradient")
def _of_input(
    grad: om.Tensor,
    weight: om.Tensor,
    like: om.Tensor,
    stride: om.Const[Sizes],
    padding: om.Const[Sizes],
    dilation: om.Const[Sizes],
    groups: om.Const[int],
    channels_last: om.Const[bool],
) -> Any:
    dtype, out = om.result_type(grad.dtype, weight.dtype), om.empty_like(like)
    g, x = channels_first(grad, channels_last), channels_first(out, channels_last)
    (batch, _, *sizes), (filters, each, *taps) = x.shape, weight.shape
    axes, results = window_axes("conv", tuple(sizes), tuple(taps), stride, padding, dilation)
    share = filters // groups

    def term(n: Any, o: Any, c: Any, element: Any, tap: Any) -> Any:
        at, exists = _window_with(axes, element, tap, results)
        factor = computed(dtype, g[n, o, *at]) if exists else computed(dtype, 0)
        return factor * computed(dtype, weight[o, c, *tap])

    for group, n, c, *element in om.foreach((groups, batch, each, *sizes)):
        first = group * share
        total = om.sum(term(n, first + k, c, element, t) for k, *t in om.foreach((share, *taps)))
        x[n, group * each + c, *element] = as_element(out.dtype, total)
    return out


@om.op(name="filters_gradient")
def _of_weight(
    grad: om.Tensor,
    x: om.Tensor,
    like: om.Tensor,
    stride: om.Const[Sizes],
    padding: om.Const[Sizes],
    dilation: om.Const[Sizes],
    groups: om.Const[int],
    channels_last: om.Const[bool],
) -> Any:
    dtype, out = om.result_type(grad.dtype, x.dtype), om.empty_like(like)
    g, x = channels_first(grad, channels_last), channels_first(x, channels_last)
    (batch, _, *sizes), (filters, each, *taps) = x.shape, like.shape
    axes, results = window_axes("conv", tuple(sizes), tuple(taps), stride, padding, dilation)
    share, windows = filters // groups, (batch, *results)

    def term(n: Any, o: Any, c: Any, position: Any, tap: Any) -> Any:
        at, is_inside = tap_at(axes, position, tap)
        pixel = computed(dtype, x[n, c, *at]) if is_inside else computed(dtype, 0)
        return computed(dtype, g[n, o, *position]) * pixel

    for group, k, c, *tap in om.foreach((groups, share, each, *taps)):
        o, channel = group * share + k, group * each + c
        total = om.sum(term(n, o, channel, at, tap) for n, *at in om.foreach(windows))
        out[o, c, *tap] = as_element(out.dtype, total)
    return out


def _convolved(x: Any, weight: Any, options: Any, like: Any) -> Any:
    return fitted((conv1d if x.ndim == 3 else conv2d)(x, weight, None, *options), like)


def _of_convolution(grad: Any, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    of_x = _of_input(grad, conjugate(weight), x, *options)
    of_weight = _of_weight(grad, conjugate(x), weight, *options)
    others = tuple(axis for axis in range(x.ndim) if axis != (x.ndim - 1 if options[-1] else 1))
    of_bias = None if bias is None else fitted(summed(grad, bias, others, False), bias)
    return fitted(of_x, x), fitted(of_weight, weight), of_bias


conv1d.backward(_of_convolution)
conv2d.backward(_of_convolution)


@_of_input.backward
def _(outer: Any, grad: Any, weight: Any, _: Any, *options: Any) -> Any:
    of_weight = _of_weight(conjugate(grad), outer, weight, *options)
    return _convolved(outer, conjugate(weight), options, grad), of_weight, None


@_of_weight.backward
def _(outer: Any, grad: Any, x: Any, _: Any, *options: Any) -> Any:
    of_x = _of_input(conjugate(grad), outer, x, *options)
    return _convolved(conjugate(x), outer, options, grad), of_x, None


@om.op(name="peaks_gradient")
def _peaks(
    x: om.Tensor,
    like: om.Tensor,
    kernel_size: om.Const[Sizes],
    stride: om.Const[Sizes | None],
    padding: om.Const[Sizes],
    channels_last: om.Const[bool],
) -> Any:
    """The number of each window's first tap that has its maximum."""
    x, out = channels_first(x, channels_last), om.empty_like(like, om.int32)
    taps, axes, _ = pool_window("max_pool2d", x, kernel_size, stride, padding)
    peaks = channels_first(out, channels_last)
    for n, c, *position in om.foreach(peaks.shape):
        best, chosen = computed(x.dtype, 0), -1
        for r in range(taps[0]):
            for s in range(taps[1]):
                at, is_inside = tap_at(axes, position, (r, s))
                if is_inside and (chosen < 0 or not (x[n, c, *at] <= best or om.isnan(best))):
                    best, chosen = computed(x.dtype, x[n, c, *at]), r * taps[1] + s
        peaks[n, c, *position] = chosen
    return out


@om.op(name="pool_gradient")
def _unpooled(
    grad: om.Tensor,
    peaks: om.Tensor | None,
    like: om.Tensor,
    kernel_size: om.Const[Sizes],
    stride: om.Const[Sizes | None],
    padding: om.Const[Sizes],
    channels_last: om.Const[bool],
) -> Any:
    """Each window's gradient goes to its peak, or with no `peaks` is shared among its taps."""
    out = om.empty_like(like, grad.dtype)
    g, x = channels_first(grad, channels_last), channels_first(out, channels_last)
    taps, axes, results = pool_window("pool", x, kernel_size, stride, padding)

    def term(n: Any, c: Any, element: Any, tap: Any) -> Any:
        at, counts = _window_with(axes, element, tap, results)
        if peaks is not None and counts:
            counts = channels_first(peaks, channels_last)[n, c, *at] == tap[0] * taps[1] + tap[1]
        return computed(g.dtype, g[n, c, *at]) if counts else computed(g.dtype, 0)

    for n, c, *element in om.foreach(x.shape):
        total = om.sum(term(n, c, element, tap) for tap in om.foreach(taps))
        x[n, c, *element] = total / math.prod(taps) if peaks is None else total
    return out


@om.op(name="picked_gradient")
def _picked(
    x: om.Tensor,
    peaks: om.Tensor,
    kernel_size: om.Const[Sizes],
    stride: om.Const[Sizes | None],
    padding: om.Const[Sizes],
    channels_last: om.Const[bool],
) -> Any:
    out = om.empty_like(peaks, x.dtype)
    x, y, numbers = [channels_first(t, channels_last) for t in (x, out, peaks)]
    taps, axes, _ = pool_window("max_pool2d", x, kernel_size, stride, padding)
    for n, c, *position in om.foreach(y.shape):
        at = tap_at(axes, position, divmod(numbers[n, c, *position], taps[1]))[0]
        y[n, c, *position] = x[n, c, *at]
    return out


@max_pool2d.backward
def _(grad: Any, x: Any, *options: Any) -> Any:
    return fitted(_unpooled(grad, _peaks(x, grad, *options), x, *options), x)


@_unpooled.backward
def _(outer: Any, _: Any, peaks: Any, __: Any, *options: Any) -> Any:
    pooled = avg_pool2d(outer, *options) if peaks is None else _picked(outer, peaks, *options)
    return pooled, None, None


avg_pool2d.backward(lambda grad, x, *options: fitted(_unpooled(grad, None, x, *options), x))
_picked.backward(lambda grad, x, peaks, *options: (_unpooled(grad, peaks, x, *options), None))
