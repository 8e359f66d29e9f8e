"""The micro-kernel of attention: a tile of a product, summed in registers.

Plain loops would be packed anew for each span of keys, which short or causal attention feels.
"""

from __future__ import annotations

from typing import Any

import opsmith as om

_VECTORS = 2  # in each row of a tile


def tile_shape(dtype: om.DType) -> tuple[int, int]:
    """Rows and columns. The sums take three quarters of the registers; operands take the rest."""
    rows = om.simd.registers() * 3 // 4 // _VECTORS // (2 if dtype.kind == "c" else 1)
    return rows, _VECTORS * om.simd.width(dtype)


def tile_product(left: Any, top: Any, right: Any, depth: Any) -> list[list[Any]]:
    """The sum over k of left[top + row, k] * right[k, column], as rows of vectors."""
    rows, lanes = tile_shape(right.dtype)[0], om.simd.width(right.dtype)
    sums = [[om.simd.splat(right.dtype(0), lanes)] * _VECTORS] * rows
    for k in range(depth):
        vectors = [om.simd.load(right, (k, v * lanes), lanes) for v in range(_VECTORS)]
        factors = [left[top + row, k] for row in range(rows)]
        sums = [
            [sums[row][v] + factors[row] * vectors[v] for v in range(_VECTORS)]
            for row in range(rows)
        ]
    return sums


def tile_vectors(sums: list[list[Any]]) -> list[tuple[int, int, Any]]:
    """Each vector of a tile, after its row and its first column."""
    return [
        (row, v * x.lanes, x) for row, vectors in enumerate(sums) for v, x in enumerate(vectors)
    ]
