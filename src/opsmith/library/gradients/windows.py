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


def _meeting(axis: Any, step: Any, phase: Any, back: Any) -> Any:
    """One of an element's windows along an axis, its tap there, and whether a tap falls on it."""
    _, stride, _, dilation = axis
    if stride == 1:
        return step - back * dilation, back, True
    offset = back * stride + phase
    return step - back, offset // dilation, offset % dilation == 0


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
    taps = [om.static(n) for n in taps]
    axes = window_axes("conv", tuple(sizes), tuple(taps), stride, padding, dilation)[0]
    share, results = filters // groups, g.shape[2:]
    # Along a padded axis, element `stride * step + phase` meets only every stride-th offset.
    steps, phases = [om.ceildiv(n + p, s) for n, s, p, _ in axes], [s for _, s, _, _ in axes]
    reaches = [
        k if s == 1 else om.ceildiv(d * (k - 1) + 1, s)
        for (_, s, _, d), k in zip(axes, taps, strict=True)
    ]

    def term(n: Any, o: Any, c: Any, step: Any, phase: Any, back: Any) -> Any:
        at, tap, hits = zip(
            *[_meeting(*each) for each in zip(axes, step, phase, back, strict=True)], strict=True
        )
        exists = all(
            [hits[k] and 0 <= at[k] < results[k] and tap[k] < taps[k] for k in range(len(axes))]
        )
        return computed(dtype, g[n, o, *at]) * computed(dtype, weight[o, c, *tap]) if exists else 0

    for group, n, c, *index in om.foreach((groups, batch, each, *phases, *steps)):
        phase, step = index[: len(axes)], index[len(axes) :]
        terms = om.foreach((share, *reaches))
        total = om.sum(term(n, group * share + k, c, step, phase, back) for k, *back in terms)
        element = [i * s + r - p for (_, s, p, _), i, r in zip(axes, step, phase, strict=True)]
        if all([0 <= i < size for i, size in zip(element, sizes, strict=True)]):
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
    taps = [om.static(n) for n in taps]
    axes, results = window_axes("conv", tuple(sizes), tuple(taps), stride, padding, dilation)
    share, windows = filters // groups, (batch, *results)

    def term(n: Any, o: Any, c: Any, position: Any, tap: Any) -> Any:
        at, is_inside = tap_at(axes, position, tap)
        return (
            computed(dtype, g[n, o, *position]) * computed(dtype, x[n, c, *at]) if is_inside else 0
        )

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

    def term(n: Any, c: Any, element: Any, back: Any) -> Any:
        """From a window that is so many before the last that starts at or before the element."""
        at = [(i + p) // s - b for (_, s, p, _), i, b in zip(axes, element, back, strict=True)]
        tap = [(i + p) % s + b * s for (_, s, p, _), i, b in zip(axes, element, back, strict=True)]
        counts = all([0 <= at[k] < results[k] and tap[k] < taps[k] for k in (0, 1)])
        if peaks is not None and counts:
            counts = channels_first(peaks, channels_last)[n, c, *at] == tap[0] * taps[1] + tap[1]
        return computed(g.dtype, g[n, c, *at]) if counts else computed(g.dtype, 0)

    reaches = tuple([om.ceildiv(k, axis[1]) for k, axis in zip(taps, axes, strict=True)])
    for n, c, *element in om.foreach(x.shape):
        total = om.sum(term(n, c, element, back) for back in om.foreach(reaches))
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
