"""Attention on CUDA's tensor cores, for 16-bit floats.

A block takes 64 queries, a warp 16 of them, and the keys come 64 at a time. A thread has two rows
of each product, and in each group of 8 columns two adjacent ones: those are its four sums.
The values arrive in shared memory while it scores the keys, and the next keys while it weighs them.
"""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from ..language import warps
from .blocks import unravelled

_TILE, _THREADS, _MOST_FEATURES = 64, 128, 128
_SQUARE, _CHUNK = 16, 8  # Padding rows by a chunk spreads a square over the banks of memory.

Sums = list[list[Any]]


def _padded(features: Any) -> Any:
    return max(om.ceildiv(om.static(features), _SQUARE), 1) * _SQUARE


def _request(tile: Any, source: Any, first: Any) -> None:
    """Starts to copy rows from `first` on. What lies past an edge becomes zero."""
    chunks = tile.shape[1] // _CHUNK - 1
    for turn in range(_TILE * chunks // _THREADS):
        position = turn * _THREADS + om.thread_idx.x
        row, column = min(position // chunks, _TILE - 1), position % chunks * _CHUNK
        has_row = first + row < source.shape[0]
        if has_row and column + _CHUNK <= source.shape[1]:
            for k in om.foreach(_CHUNK):
                tile[row, column + k] = source[first + row, column + k]
        else:
            for k in om.foreach(_CHUNK):
                exists = has_row & (column + k < source.shape[1])
                tile[row, column + k] = source[first + row, column + k] if exists else 0
    warps.commit_copies()


def _arrive() -> None:
    warps.wait_for_copies()
    om.barrier()


def _square(tile: Any, top: Any, left: int, is_transposed: bool = False) -> list[Any]:
    """Its four quarters, down and then across."""
    lane = om.thread_idx.x % 32
    return warps.fragments(tile, top + lane % 16, left + lane // 16 * 8, is_transposed)


def _square_across(tile: Any, top: int, left: int) -> list[Any]:
    """Its four quarters, across and then down."""
    lane = om.thread_idx.x % 32
    return warps.fragments(tile, top + lane % 8 + lane // 16 * 8, left + lane // 8 % 2 * 8)


def _scores(queries: Sums, keys: Any) -> Sums:
    sums: Sums = [[om.float32(0)] * 4] * (_TILE // 8)
    for step, left in enumerate(queries):
        squares = [_square_across(keys, top, step * _SQUARE) for top in range(0, _TILE, _SQUARE)]
        rights = [square[k : k + 2] for square in squares for k in (0, 2)]
        pairs = zip(rights, sums, strict=True)
        sums = [warps.multiply(keys.dtype, left, right, own) for right, own in pairs]
    return sums


def _add_weighted(sums: Sums, weights: Sums, values: Any) -> Sums:
    """Two groups of weights are already laid out as the left operand must be."""
    for step in om.unroll(_TILE // _SQUARE):
        groups = weights[2 * step : 2 * step + 2]
        left = [warps.pack(values.dtype, *own[k : k + 2]) for own in groups for k in (0, 2)]
        lefts = range(0, 8 * len(sums), _SQUARE)
        squares = [_square(values, step * _SQUARE, at, is_transposed=True) for at in lefts]
        rights = [square[k : k + 2] for square in squares for k in (0, 2)]
        pairs = zip(rights, sums, strict=True)
        sums = [warps.multiply(values.dtype, left, right, own) for right, own in pairs]
    return sums


def _of_row(sums: Sums, half: int) -> list[Any]:
    return [x for own in sums for x in own[2 * half : 2 * half + 2]]


def _across_row(combine: Any, value: Any) -> Any:
    value = combine(value, warps.exchange(value, 1))
    return combine(value, warps.exchange(value, 2))


def _by_row(function: Any, sums: Sums, values: list[Any]) -> Sums:
    return [[function(x, values[k // 2]) for k, x in enumerate(own)] for own in sums]


def _one_by_one(query: Any, k: Any, column: Any, factor: Any) -> Any:
    """One result, from only the keys that it has a value for. NaN would stay so."""
    top, total, result = om.float32(-om.inf), om.float32(0), om.float32(0)
    for key in range(min(k.shape[0], column.size)):
        features = om.foreach(min(query.size, k.shape[1]))
        score = om.sum(query[d] * k[key, d] for d in features) * factor
        shift = om.maximum(om.maximum(top, score), om.finfo(om.float32).min)
        fade, weight = om.exp2(top - shift), om.exp2(score - shift)
        top, total, result = shift, total * fade + weight, result * fade + weight * column[key]
        if result != result:
            break
    return result / total


def _attend(q: Any, k: Any, v: Any, out: Any, first: Any, factor: Any, causal: bool) -> None:
    depth, breadth, thread = _padded(q.shape[1]), _padded(v.shape[1]), om.thread_idx.x
    keys = om.shared((_TILE, depth + _CHUNK), out.dtype)
    values = om.shared((_TILE, breadth + _CHUNK), out.dtype)
    rows = [thread // 32 * _SQUARE + thread % 32 // 4 + half for half in (0, 8)]
    _request(keys, q, first)
    _arrive()
    queries = [_square(keys, thread // 32 * _SQUARE, at) for at in range(0, depth, _SQUARE)]
    om.barrier()
    _request(keys, k, 0)

    sums = [[om.float32(0)] * 4] * (breadth // 8)
    tops, totals = [om.float32(-om.inf)] * 2, [om.float32(0)] * 2
    ends = [min(k.shape[0], first + row + 1) if causal else k.shape[0] for row in rows]
    for start in range(0, min(k.shape[0], first + _TILE) if causal else k.shape[0], _TILE):
        _arrive()
        _request(values, v, start)
        scores = [[x * factor for x in own] for own in _scores(queries, keys)]
        _arrive()
        _request(keys, k, start + _TILE)
        if start + _TILE > min(ends):
            seen = [om.int32(min(end - start, _TILE)) - om.int32(thread % 4 * 2) for end in ends]
            scores = [
                [om.where(8 * n + j % 2 < seen[j // 2], x, -om.inf) for j, x in enumerate(own)]
                for n, own in enumerate(scores)
            ]
        higher = [_across_row(max, max(tops[h], *_of_row(scores, h))) for h in (0, 1)]
        shifts = [om.where(top > -om.inf, top, 0) for top in higher]
        fades = [om.exp2(top - shift) for top, shift in zip(tops, shifts, strict=True)]
        weights = _by_row(lambda x, shift: om.exp2(x - shift), scores, shifts)
        totals = [totals[h] * fades[h] + om.sum(_of_row(weights, h)) for h in (0, 1)]
        tops = higher
        sums = _add_weighted(_by_row(lambda x, fade: x * fade, sums, fades), weights, values)

    _arrive()
    wholes = [_across_row(lambda a, b: a + b, total) for total in totals]
    scales = [om.where(k.shape[0] > 0, 1 / whole, 0) for whole in wholes]
    for n, own in enumerate(_by_row(lambda x, scale: x * scale, sums, scales)):
        for j, x in enumerate(own):
            values[rows[j // 2], 8 * n + thread % 4 * 2 + j % 2] = x
    om.barrier()
    for position in range(thread, _TILE * breadth, _THREADS):
        row, d = min(position // breadth, _TILE - 1), position % breadth
        if first + row < min(out.shape[0], q.shape[0]) and d < min(out.shape[1], v.shape[1]):
            result = values[row, d]
            if result != result:  # A weight that is masked or rounded to 0 makes NaN of infinity.
                column = v[: first + row + 1, d] if causal else v[:, d]
                result = _one_by_one(q[first + row], k, column, factor)
            out[first + row, d] = result


def _tiles(out: Any) -> tuple[Any, ...]:
    return (*out.shape[:-2], om.ceildiv(out.shape[-2], _TILE))


@om.kernel
def _kernel(
    q: om.Tensor,
    k: om.Tensor,
    v: om.Tensor,
    out: om.MutableTensor,
    scale: float,
    causal: om.Const[bool],
) -> None:
    *i, tile = unravelled(om.block_idx.x, _tiles(out))
    factor = om.float32(scale * math.log2(math.e))
    _attend(q[*i, :], k[*i, :], v[*i, :], out[*i, :], tile * _TILE, factor, causal)


def suits_tensor_cores(q: Any, k: Any, v: Any, head: int) -> bool:
    is_narrow = q.dtype == k.dtype == v.dtype and q.dtype.itemsize == 2
    return warps.has_tensor_cores() and is_narrow and head <= _MOST_FEATURES


def attend_on_tensor_cores(q: Any, k: Any, v: Any, out: Any, scale: Any, causal: bool) -> None:
    _kernel[math.prod(_tiles(out)), _THREADS](q, k, v, out, scale, causal)
