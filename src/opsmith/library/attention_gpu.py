"""Attention's kernel. A block takes a tile of the result, and the keys a tile at a time."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from . import blocks


def _largest(scores: Any, row: Any, top: Any) -> Any:
    for key in range(scores.shape[0]):
        top = scores[row, key] if scores[row, key] > top else top  # a NaN still reaches the total
    return top


def _scaled(sums: blocks.Sums, factors: list[Any]) -> blocks.Sums:
    return [[x * factor for x in row] for row, factor in zip(sums, factors, strict=True)]


def _attend(q: Any, k: Any, v: Any, out: Any, first: Any, scale: Any, causal: bool) -> None:
    dtype = om.compute_dtype(out.dtype)
    side, (rows, columns) = blocks.tile_side(dtype), blocks.own_places(dtype)
    strips, weights = blocks.shared_strips(dtype), om.shared((side, side + 1), dtype)
    sums, tops, totals = blocks.no_sums(dtype), [dtype(-om.inf)] * len(rows), [dtype(0)] * len(rows)
    for start in range(0, min(k.shape[0], first + side) if causal else k.shape[0], side):
        keys, values = om.moveaxis(k[start : start + side], 0, 1), v[start : start + side]
        products = blocks.add_product(blocks.no_sums(dtype), q, keys, strips)

        def sees(row: Any, key: Any, start: Any = start) -> Any:
            return (start + key < k.shape[0]) & (start + key <= first + row if causal else True)

        scores = [
            [om.where(sees(row, c), x * scale, -om.inf) for c, x in zip(columns, line, strict=True)]
            for row, line in zip(rows, products, strict=True)
        ]
        om.barrier()
        blocks.store_tile(weights, scores, dtype)
        om.barrier()
        higher = [_largest(weights, row, top) for row, top in zip(rows, tops, strict=True)]
        shifts = [top if top > -om.inf else dtype(0) for top in higher]
        fades = [om.exp(top - shift) for top, shift in zip(tops, shifts, strict=True)]
        own = [[om.exp(x - by) for x in line] for line, by in zip(scores, shifts, strict=True)]
        totals = [t * fade + sum(line) for t, fade, line in zip(totals, fades, own, strict=True)]
        om.barrier()
        blocks.store_tile(weights, own, dtype)
        sums, tops, seen = _scaled(sums, fades), higher, weights[:, : values.shape[0]]
        if causal and start == first:  # a weight of 0 would not hide a value that is NaN
            sums = blocks.add_product(sums, seen, values, strips, sees)
        else:
            sums = blocks.add_product(sums, seen, values, strips)

    om.barrier()
    for row, total in zip(rows, totals, strict=True):
        weights[row, om.thread_idx.x] = total
    om.barrier()
    totals = [om.sum(weights[row, x] for x in range(blocks.SIDE)) for row in rows]
    results = [
        [x / total if k.shape[0] else dtype(0) for x in line]
        for line, total in zip(sums, totals, strict=True)
    ]
    blocks.store_tile(out, results, dtype)


def _tiles(out: Any) -> tuple[Any, ...]:
    side = blocks.tile_side(om.compute_dtype(out.dtype))
    return (*out.shape[:-2], *[om.ceildiv(size, side) for size in out.shape[-2:]])


@om.kernel
def _kernel(
    q: om.Tensor,
    k: om.Tensor,
    v: om.Tensor,
    out: om.MutableTensor,
    scale: float,
    causal: om.Const[bool],
) -> None:
    side = blocks.tile_side(om.compute_dtype(out.dtype))
    *i, down, across = blocks.unravelled(om.block_idx.x, _tiles(out))
    top, left = down * side, across * side
    _attend(q[*i, top:], k[*i, :], v[*i, :, left:], out[*i, top:, left:], top, scale, causal)


def attend_on_gpu(q: Any, k: Any, v: Any, out: Any, scale: Any, causal: bool) -> None:
    _kernel[math.prod(_tiles(out)), (blocks.SIDE, blocks.SIDE)](q, k, v, out, scale, causal)
