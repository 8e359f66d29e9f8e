"""Stores that each fill every second, third or fourth element, and together leave no gap."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import nodes
from ...ir.polynomial import polynomial
from .emitter import Emitter
from .moves import Moves


class Group(NamedTuple):
    stores: list[nodes.Access]  # in the order of their elements
    last: nodes.Access  # The others wait for this one.


def interleaved_with(e: Emitter, store: nodes.Access) -> Group | None:
    buffer, body = store.buffer, e.f.scopes[-1].body
    if not (e.lanes and store.values and isinstance(body, list) and store in body):
        return None
    stride = e.lanes.stride(store.offset)
    if not (stride and stride.is_short) or buffer.type.components > 1 or buffer in e.lanes.private:
        return None
    if e.mask and buffer.type.bits < e.target.narrowest_masked_access:
        return None
    run, count = _run_of_stores(body, store), stride.step.value
    start = run.index(store) // count * count
    stores = run[start : start + count]
    gaps = [polynomial(other.offset) - polynomial(stores[0].offset) for other in stores]
    by_gap = {gap.constant: other for gap, other in zip(gaps, stores, strict=True) if not gap.atoms}
    if len(by_gap) != count or max(by_gap) - min(by_gap) >= count:
        return None
    return Group([by_gap[gap] for gap in sorted(by_gap)], stores[-1])


def _run_of_stores(body: nodes.Body, store: nodes.Access) -> list[nodes.Access]:
    """Those to its buffer around it, between which there are only accesses to other buffers."""
    run: list[nodes.Access] = []
    for statement in body:
        if isinstance(statement, nodes.Store) and statement.buffer is store.buffer:
            run.append(statement)
        elif not isinstance(statement, nodes.Access) or statement.buffer is store.buffer:
            if store in run:
                break
            run = []
    return run


def store_interleaved(e: Emitter, group: Group) -> None:
    first, *others = moves = [Moves(e, store) for store in group.stores]
    for each in moves:
        each.compute_stored_vectors()
    e.note(f"writes {first.buffer.name} in whole vectors, by interleaving {len(moves)} stores")
    first.interleaved(first.pointer(group.stores[0].offset), others)
