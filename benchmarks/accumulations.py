"""Accumulations, written the obvious way, against hand-made private tables and PyTorch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import torch

import opsmith as om
from benchmarks.comparison import Call, Comparison, against_fastest, aligned

_generator = np.random.default_rng(0)


@om.op
def histogram(x: om.Tensor, bins: int):
    counts = om.zeros(bins, om.int64)
    for i in om.foreach(x.size):
        counts[int(x[i] * bins)] += 1
    return counts


@om.op
def embedding_gradient(grad: om.Tensor, ids: om.Tensor, rows: int):
    out = om.zeros((rows, grad.shape[1]), grad.dtype)
    for t, d in om.foreach(grad.shape):
        out[ids[t], d] += grad[t, d]
    return out


@om.op
def scale_gradients(grad: om.Tensor, x: om.Tensor, w: om.Tensor):
    dx, dw = om.empty_like(x), om.zeros_like(w)
    for r, k in om.foreach(x.shape):
        dx[r, k] = grad[r, k] * w[k]
        dw[k] += grad[r, k] * x[r, k]
    return dx, dw


@numba.njit(parallel=True)
def _histogram_in_tables(x, bins, tables):
    parts = np.empty((tables, bins + 16), np.int64)
    for c in numba.prange(tables):
        parts[c] = 0
        for value in x[c * x.size // tables : (c + 1) * x.size // tables]:
            parts[c, np.uint64(value * bins)] += 1
    for k in numba.prange(bins):
        for c in range(1, tables):
            parts[0, k] += parts[c, k]
    return parts[0, :bins]


@numba.njit(parallel=True, fastmath=True)
def _scale_gradients_in_tables(grad, x, w, tables):
    dx, parts = np.empty_like(x), np.zeros((tables, w.size), w.dtype)
    for c in numba.prange(tables):
        for r in range(c * len(x) // tables, (c + 1) * len(x) // tables):
            for k in range(w.size):
                dx[r, k] = grad[r, k] * w[k]
                parts[c, k] += grad[r, k] * x[r, k]
    return dx, parts.sum(0)


def _row(title: str, ours: Call, peers: dict[str, Call]) -> Comparison:
    def last(result: Any) -> Any:
        return np.asarray(result[-1] if isinstance(result, tuple) else result)

    for peer in peers.values():
        expected = last(peer())
        assert np.abs(last(ours()) - expected).max() <= 1e-5 * np.abs(expected).max(), title
    own, theirs, name = against_fastest(ours, peers)
    return Comparison(f"{title} ({name})", own, theirs, 1.1)


def against_experts() -> Iterator[Comparison]:
    x, threads = _generator.random(4_000_000), numba.get_num_threads()
    for bins in 2, 256, 10_000, 100_000, 1_000_000, 10_000_000:
        peers: dict[str, Call] = {
            name: partial(_histogram_in_tables, x, bins, tables)
            for name, tables in (("Numba, private tables", threads), ("Numba, one table", 1))
        }
        yield _row(f"histogram, 4M values in {bins:,} bins", partial(histogram, x, bins), peers)
    random = partial(_generator.standard_normal, dtype=np.float32)
    for rows, width in (30_000, 768), (100, 256):
        grad, ids = aligned(random((8192, width))), _generator.integers(0, rows, 8192)
        tensors = torch.from_numpy(grad), torch.from_numpy(ids)
        peer = partial(torch.ops.aten.embedding_dense_backward, *tensors, rows, -1, False)
        title = f"an embedding's gradient, 8,192 x {width} into {rows:,} rows"
        yield _row(title, partial(embedding_gradient, grad, ids, rows), {"PyTorch": peer})
    arguments = [aligned(random(shape)) for shape in ((2048, 1024), (2048, 1024), 1024)]
    peer = partial(_scale_gradients_in_tables, *arguments, threads)
    ours = partial(scale_gradients, *arguments)
    yield _row("both gradients of a scale, 2048 x 1024", ours, {"Numba, private tables": peer})
