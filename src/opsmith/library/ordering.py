"""Sorting, and two uses of it: suppressing overlapping boxes, and sampling tokens."""

from __future__ import annotations

from typing import Any

import numpy as np

import opsmith as om

from .rules import axis_of, lines_of, require_kind


def _order(lines: Any, descending: bool) -> Any:
    """Along the last axis. Equal elements keep their order either way."""
    if descending:
        return lines.shape[-1] - 1 - np.argsort(lines[..., ::-1])[..., ::-1]
    return np.argsort(lines)


def _restored(lines: Any, x: Any, dim: int) -> Any:
    return om.moveaxis(lines, -1, axis_of(x, dim)).copy() if x.ndim else lines[0]


@om.op
def argsort(x: om.Tensor, dim: om.Const[int] = -1, descending: om.Const[bool] = False) -> Any:
    """The positions that sort an axis. Ties keep their order, and NaN is the largest."""
    require_kind("argsort", x.dtype, "biuf")
    return np.asarray(_restored(_order(lines_of(x, dim), descending), x, dim))


@om.op
def sort(x: om.Tensor, dim: om.Const[int] = -1, descending: om.Const[bool] = False) -> Any:
    """The elements sorted along an axis, and the positions that they had, as `argsort` gives."""
    require_kind("sort", x.dtype, "biuf")
    lines = lines_of(x, dim)
    order = _order(lines, descending)
    values = np.take_along_axis(lines, order, -1)
    return np.asarray(_restored(values, x, dim), x.dtype), np.asarray(_restored(order, x, dim))


@om.op
def nms(boxes: om.Tensor, scores: om.Tensor, threshold: float) -> Any:
    """Non-maximum suppression: the positions of the boxes that are kept, best first.

    A box is dropped if it overlaps a kept box with a higher score.
    A box is (x1, y1, x2, y2). Two overlap if intersection over union exceeds `threshold`.
    """
    require_kind("nms", boxes.dtype, "f")
    require_kind("nms", scores.dtype, "iuf")
    if scores.ndim != 1 or boxes.shape != (scores.size, 4):
        raise ValueError(f"nms takes shapes (n, 4) and (n,), not {boxes.shape} and {scores.shape}")
    order = _order(scores, descending=True)
    x1, y1, x2, y2 = boxes.T[:, order].astype(om.compute_dtype(boxes.dtype))
    areas, is_kept = (x2 - x1) * (y2 - y1), np.ones(order.size, bool)
    for i in range(order.size):
        if is_kept[i]:
            rest = slice(i + 1, None)
            width = np.maximum(np.minimum(x2[i], x2[rest]) - np.maximum(x1[i], x1[rest]), 0)
            height = np.maximum(np.minimum(y2[i], y2[rest]) - np.maximum(y1[i], y1[rest]), 0)
            shared = width * height
            is_kept[rest] &= ~(shared / (areas[i] + areas[rest] - shared) > threshold)
    return order[is_kept]


@om.op
def sample(
    logits: om.Tensor,
    uniform: om.Tensor,
    top_k: int = 0,
    top_p: float = 1.0,
    temperature: float = 1.0,
) -> Any:
    """A position along the last axis, drawn from the softmax of `logits / temperature`.

    Only the `top_k` most likely take part, or all if that is 0, and of those the fewest whose share
    reaches `top_p`. `uniform` has a random number from 0 up to 1 for each line.
    """
    require_kind("sample", logits.dtype, "f")
    require_kind("sample", uniform.dtype, "f")
    if not logits.ndim or uniform.shape != logits.shape[:-1] or logits.shape[-1] == 0:
        raise ValueError(f"cannot sample logits of shape {logits.shape} with {uniform.shape}")
    if not (top_k >= 0 and 0 < top_p <= 1 and temperature > 0):
        raise ValueError(f"cannot sample with {top_k=}, {top_p=} and {temperature=}")
    if not np.all(np.greater_equal(uniform, 0) & np.less(uniform, 1)):
        raise ValueError("sample takes uniform numbers from 0 up to 1")
    if not np.all(np.isfinite(logits.max(-1))):
        raise ValueError("each line of logits needs a finite maximum, and no NaN")
    costs = -logits.astype(om.compute_dtype(logits.dtype))
    count = min(top_k, costs.shape[-1]) if top_k else costs.shape[-1]
    best = np.sort(np.argpartition(costs, count - 1)[..., :count])
    best = np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, -1)), -1)
    costs = np.take_along_axis(costs, best, -1)
    weights = np.exp((costs[..., :1] - costs) / temperature)
    totals = np.cumsum(weights, -1, np.float64)
    last = (totals < top_p * totals[..., -1:]).sum(-1, keepdims=True)
    drawn = uniform[..., None] * np.take_along_axis(totals, last, -1)
    chosen = np.minimum((totals <= drawn).sum(-1, keepdims=True), last)
    return np.take_along_axis(best, chosen, -1)[..., 0]
