"""Gradients of the pools. An element gathers from its windows."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from ..rules import computed
from ..windows import Sizes, avg_pool2d, channels_first, max_pool2d, pool_window, tap_at
from .fitting import rule_of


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


# The first of equal elements gets the gradient, as in PyTorch. The body would share it among them.
@rule_of(max_pool2d, serves_callers=True)
def _(grad: Any, x: Any, *options: Any) -> Any:
    return _unpooled(grad, _peaks(x, grad, *options), x, *options)


rule_of(avg_pool2d)(lambda grad, x, *options: _unpooled(grad, None, x, *options))
