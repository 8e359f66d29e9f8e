"""Computes each element of a map where the elements that it needs are stored.

foreach i < m: store t[i], sum(...)                 foreach i < m:
foreach i < m: store y[i], exp(t[i])        ->          store t[i], s = sum(...)
                                                        store y[i], exp(s)
"""

from __future__ import annotations

from typing import NamedTuple

from ...analysis.accesses import Site, sites_of
from ...analysis.coverage import final_stores
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer
from ...ir.polynomial import product
from ..dead_code import sliced
from .maps import MOST_COPIES, ROUND_TRIP, WITHOUT_VECTORS, Map, Unfusable, as_stored


class _Ready(NamedTuple):
    """After this store, an element of each of the buffers has its final value."""

    store: Site
    values: dict[Buffer, list[Expr]]


def into_writer(writer: Body, sink: Map, read: list[Buffer]) -> Body:
    """`read` has the buffers that the writer makes and the sink takes."""
    before = sink.before + sink.checks()
    _require_elementwise(sink, before, read)
    places = _places(writer, read)
    size = product(sink.store.element.shape)
    loads = [site for site in sink.loads if site.access.buffer in read]
    unloaded = set(read) - {site.access.buffer for site in loads}
    shapes = [*(site.element.shape for site in loads), *(buffer.shape for buffer in unloaded)]
    if any(product(shape) != size for shape in shapes):
        raise Unfusable("its reader takes only a part of it")
    is_slow = any(store.is_serial for store, _ in places)
    if (is_slow and sink.cost * (WITHOUT_VECTORS - 1) > ROUND_TRIP) or sink.transposes:
        raise Unfusable("its reader would be slower in the loop that writes it")
    start = writer.index(places[0].store.path[0].statement)
    for store, known in places:
        statements, values = sink.element_at(store, known)
        location = sink.store.access.location
        result = nodes.Store.at(sink.result, store.element, values, location=location)
        store.replace_with([store.access, *statements, result])
    return writer[:start] + before + writer[start:]


def _require_elementwise(sink: Map, before: Body, read: list[Buffer]) -> None:
    if any(s.access.buffer in read and s.position != sink.store.position for s in sink.loads):
        raise Unfusable("its reader broadcasts it, or takes it in another order")
    # A value that is later overwritten must not steer a check or an address.
    steered = sliced([sink.loop], lambda s: isinstance(s, nodes.Load) and s.buffer not in read)
    if any(sites_of(before + steered, buffer) for buffer in read):
        raise Unfusable("its reader's checks or addresses depend on it")


def _places(writer: Body, read: list[Buffer]) -> list[_Ready]:
    finals = []
    for buffer in read:
        stores = final_stores(writer, buffer)
        if not stores or len(stores) > MOST_COPIES:
            raise Unfusable("no loop is seen to finish each of its elements")
        finals.append(stores)
    if len(set(map(len, finals))) > 1 or not all(map(_run_together, zip(*finals, strict=True))):
        raise Unfusable("its reader needs results of different loops")
    return [
        _Ready(
            max(stores, key=lambda store: store.body.index(store.access)),
            {store.access.buffer: list(map(as_stored, store.access.values)) for store in stores},
        )
        for stores in zip(*finals, strict=True)
    ]


def _run_together(stores: tuple[Site, ...]) -> bool:
    """Whether they write one position, and none of them runs without the others."""
    body, position = stores[0].body, stores[0].position
    if any(store.body is not body or store.position != position for store in stores):
        return False
    places = [body.index(store.access) for store in stores]
    return not any(map(walks.escapes, body[min(places) : max(places)]))
