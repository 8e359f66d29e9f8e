"""The matrix product.

On a CPU, the right matrix is packed once, into panels as wide as a tile. Each thread then takes a
block of the result. It packs a block of the left matrix, which stays in its L2 cache, and
multiplies that by one panel at a time, which stays in its L1 cache. On a GPU, a block takes a tile.
"""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from . import blocks
from .rules import computed, require_batches
from .tiles import tile_product, tile_shape, tile_vectors

_BLOCK_ROWS, _BLOCK_COLUMNS = 132, 1024
_DEPTH_BYTES = 1024  # of each row of the left block


def _packed(b: Any, dtype: om.DType) -> Any:
    *batch, depth, columns = b.shape
    width = tile_shape(dtype)[1]
    panels = om.empty((*batch, om.ceildiv(columns, width), depth, width), dtype)
    for *i, stretch in om.foreach(
        (*batch, om.ceildiv(depth, 16))
    ):  # whole rows, for the prefetcher
        for panel in range(panels.shape[-3]):
            for k in range(stretch * 16, min(stretch * 16 + 16, depth)):
                for j in om.foreach(width):
                    column = panel * width + j
                    panels[*i, panel, k, j] = (
                        dtype(b[*i, k, column]) if column < columns else dtype(0)
                    )
    return panels


def _add_tile(c: Any, top: Any, left: Any, sums: list[list[Any]], is_first: Any) -> None:
    height, width = tile_shape(c.dtype)
    if top + height <= c.shape[0] and left + width <= c.shape[1]:
        for row, column, x in tile_vectors(sums):
            at = top + row, left + column
            om.simd.store(c, at, x if is_first else om.simd.load(c, at, x.lanes) + x)
        return
    tile = om.local((height, width), c.dtype)
    for row, column, x in tile_vectors(sums):
        om.simd.store(tile, (row, column), x)
    edge = c[top : top + height, left : left + width]
    for i in om.foreach(edge.shape):
        edge[i] = tile[i] if is_first else edge[i] + tile[i]


def _multiply_block(a: Any, panels: Any, c: Any) -> None:
    height, width = tile_shape(c.dtype)
    block = om.local((_BLOCK_ROWS, _DEPTH_BYTES // c.dtype.itemsize), c.dtype)
    for start in range(0, max(a.shape[1], 1), block.shape[1]):
        depth = min(a.shape[1] - start, block.shape[1])
        for row, k in om.foreach((a.shape[0], depth)):
            block[row, k] = a[row, start + k]
        for left in range(0, c.shape[1], width):
            panel = panels[left // width, start:]
            for top in range(0, c.shape[0], height):
                sums = tile_product(block, top, panel, depth)
                _add_tile(c, top, left, sums, start == 0)


def _matrices(a: Any, b: Any, c: Any) -> None:
    *batch, rows, columns = c.shape
    panels = _packed(b, c.dtype)
    panels = om.broadcast_to(panels, (*batch, *panels.shape[-3:]))
    lefts = om.broadcast_to(a, (*batch, *a.shape[-2:]))
    height, width = tile_shape(c.dtype)
    # A power of two of equal blocks shares out evenly.
    count = 1
    while count * _BLOCK_ROWS < rows or (
        count * math.prod(batch) < 4 and count * height * 4 < rows
    ):
        count *= 2
    tiles = om.ceildiv(rows, height)
    for *i, across, down in om.foreach((*batch, om.ceildiv(columns, _BLOCK_COLUMNS), count)):
        top, bottom = [tiles * edge // count * height for edge in (down, down + 1)]
        left = across * _BLOCK_COLUMNS
        _multiply_block(
            lefts[*i, top:bottom],
            panels[*i, left // width :],
            c[*i, top:bottom, left : left + _BLOCK_COLUMNS],
        )


def _tiles(c: Any, dtype: om.DType) -> tuple[Any, ...]:
    return (*c.shape[:-2], *[om.ceildiv(size, blocks.tile_side(dtype)) for size in c.shape[-2:]])


@om.kernel
def _multiply_tiles(
    a: om.Tensor, b: om.Tensor, c: om.MutableTensor, dtype: om.Const[om.DType]
) -> None:
    *i, down, across = blocks.unravelled(om.block_idx.x, _tiles(c, dtype))
    top, left = down * blocks.tile_side(dtype), across * blocks.tile_side(dtype)
    strips = blocks.shared_strips(dtype)
    sums = blocks.add_product(blocks.no_sums(dtype), a[*i, top:], b[*i, :, left:], strips)
    blocks.store_tile(c[*i, top:, left:], sums, dtype)


def _matrix_by_vector(matrix: Any, vector: Any, dtype: om.DType) -> Any:
    out = om.empty(matrix.shape[:-1], dtype)
    for i in om.foreach(out.shape):
        row = matrix[*i, :]
        out[i] = dtype(
            om.sum(
                computed(dtype, row[k]) * computed(dtype, vector[k]) for k in om.foreach(row.size)
            )
        )
    return out


@om.op
def matmul(a: om.Tensor, b: om.Tensor) -> Any:
    """a @ b, with NumPy's rules for batches and for operands of rank 1."""
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul cannot multiply shapes {a.shape} and {b.shape}")
    require_batches("matmul", a, b)
    dtype = om.result_type(a.dtype, b.dtype)
    if b.ndim == 1:
        return _matrix_by_vector(a, b, dtype)
    if a.ndim == 1:
        return _matrix_by_vector(om.moveaxis(b, -2, -1), a, dtype)
    shape = (*om.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    wide = om.int64 if dtype == om.bool else om.compute_dtype(dtype)
    if om.target == "gpu":
        out, block = om.empty(shape, dtype), (blocks.SIDE, blocks.SIDE)
        left, right = [om.broadcast_to(x, (*shape[:-2], *x.shape[-2:])) for x in (a, b)]
        _multiply_tiles[math.prod(_tiles(out, wide)), block](left, right, out, wide)
        return out
    sums = om.empty(shape, wide)
    _matrices(a, b, sums)
    if sums.dtype == dtype:
        return sums
    out = om.empty(shape, dtype)
    for i in om.foreach(shape):
        out[i] = dtype(sums[i])
    return out
