"""Attention's gradient. It holds the scores of only one block of queries at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

import opsmith as om

from ..attention import attention
from .fitting import rule_of

_QUERIES = 64  # in a block


def _flipped(x: Any) -> Any:
    return om.moveaxis(x, -1, -2)


def _summed_to(total: Any, like: Any) -> Any:
    """Over the batch axes along which `like` was broadcast."""
    out = om.zeros_like(like, total.dtype)
    shape = (1,) * (total.ndim - like.ndim) + like.shape
    sums = om.reshape(out, shape)
    for *batch, i, j in om.foreach(total.shape):
        own = [om.where(n == 1, 0, k) for k, n in zip(batch, shape[:-2], strict=True)]
        sums[*own, i, j] += total[*batch, i, j]
    return out.astype(like.dtype, copy=False)


@om.op(name="attention_gradient")
def _through_attention(
    grad: om.Tensor,
    q: om.Tensor,
    k: om.Tensor,
    v: om.Tensor,
    causal: om.Const[bool],
    scale: float | None,
) -> Any:
    wide, batch = om.compute_dtype(grad.dtype), grad.shape[:-2]
    factor = wide(1 / om.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    queries, keys, values = [om.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (q, k, v)]
    of_q, of_k, of_v = [om.zeros(x.shape, wide) for x in (queries, keys, values)]
    for first in range(0, q.shape[-2] if k.shape[-2] else 0, _QUERIES):
        rows = ..., slice(first, first + _QUERIES), slice(None)
        seen = ..., slice(0, first + _QUERIES if causal else k.shape[-2]), slice(None)
        own, incoming = queries[rows].astype(wide) * factor, grad[rows].astype(wide)
        scores = own @ _flipped(keys[seen]).astype(wide)
        if causal:
            places = first + np.arange(scores.shape[-2])[:, None]
            scores = np.where(np.arange(scores.shape[-1]) <= places, scores, -om.inf)
        weights = np.exp(scores - om.stop_gradient(scores.max(-1, keepdims=True)))
        weights /= weights.sum(-1, keepdims=True)
        of_scores = incoming @ _flipped(values[seen]).astype(wide)
        of_scores -= (weights * of_scores).sum(-1, keepdims=True)
        of_scores *= weights
        of_q[rows] = of_scores @ keys[seen].astype(wide) * factor
        of_k[seen] += _flipped(of_scores) @ own
        of_v[seen] += _flipped(weights) @ incoming
    return _summed_to(of_q, q), _summed_to(of_k, k), _summed_to(of_v, v)


@rule_of(attention, serves_callers=True)
def _(grad: Any, q: Any, k: Any, v: Any, causal: bool, scale: float | None) -> Any:
    return _through_attention(grad, q, k, v, causal, scale)
