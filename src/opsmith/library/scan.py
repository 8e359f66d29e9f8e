"""Running sums along long lines, on a GPU: the totals of tiles first, and then within each tile."""

from __future__ import annotations

import math
from typing import Any

import opsmith as om

from .blocks import unravelled

_THREADS, _EACH = 256, 4
_TILE = _THREADS * _EACH


@om.kernel
def _within_tiles(lines: om.Tensor, before: om.Tensor, sums: om.MutableTensor) -> None:
    *i, tile = unravelled(om.block_idx.x, before.shape)
    wide, thread = before.dtype, om.thread_idx.x
    places = [tile * _TILE + thread * _EACH + k for k in range(_EACH)]
    terms = [wide(lines[*i, at]) if at < lines.shape[-1] else -wide(0) for at in places]
    totals, total = om.shared(_THREADS, wide), sum(terms[1:], terms[0])
    for power in om.unroll(int(math.log2(_THREADS))):
        totals[thread] = total
        om.barrier()
        if thread >= 1 << power:
            total += totals[thread - (1 << power)]
        om.barrier()
    totals[thread] = total
    om.barrier()
    total = before[*i, tile] + (totals[thread - 1] if thread > 0 else -wide(0))
    for at, term in zip(places, terms, strict=True):
        total += term
        if at < sums.shape[-1]:
            sums[*i, at] = total


def scan_on_gpu(lines: Any, sums: Any, wide: om.DType) -> None:
    before = om.empty((*lines.shape[:-1], om.ceildiv(lines.shape[-1], _TILE)), wide)
    for *i, tile in om.foreach((*before.shape[:-1], before.shape[-1] - 1)):
        before[*i, tile + 1] = om.sum(wide(lines[*i, tile * _TILE + k]) for k in om.foreach(_TILE))
    for i in om.foreach(before.shape[:-1]):
        total = -wide(0)
        for tile in range(before.shape[-1]):
            total += before[*i, tile] if tile > 0 else -wide(0)
            before[*i, tile] = total
    _within_tiles[math.prod(before.shape), _THREADS](lines, before, sums)
