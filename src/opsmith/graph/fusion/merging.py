"""The two ways of merging a pair of pieces. Each raises Unfusable, and changes neither piece."""

from __future__ import annotations

import math
from dataclasses import replace

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer
from ...ir.polynomial import Polynomial, polynomial, product
from ...ir.rewriter import substituted
from ...passes.dead_code import sliced
from ..calls import Slot
from ..pieces import Piece
from .maps import Map, as_stored
from .sites import Site, final_stores, sites_of, visits

# In simple instructions, what it costs to store an element and to load it again.
_ROUND_TRIP = 16
_WITHOUT_VECTORS = 4  # how much slower an element then is, at the least
_TYPICAL_SIZE = 1024  # of a symbolic dimension
_MOST_COPIES = 9  # of one piece's code in another


class Unfusable(Exception):
    """Its argument says why."""


class NotElementwise(Unfusable):
    """The piece that would move is no map, which says less than any other reason."""

    def __str__(self) -> str:
        return "neither its writer nor its reader is elementwise"


def map_of(piece: Piece, body: Body | None = None, slot: Slot | None = None) -> Map | None:
    if slot is None and len(piece.shapes) != 1:
        return None
    slot = slot or next(iter(piece.shapes))
    with piece.pool.active():
        return Map.of(body or piece.body, piece.buffers[slot], piece.shapes[slot])


def into_reader(producer: Piece, reader: Piece, slot: Slot, is_last_use: bool) -> Piece:
    """Computes the elements of `slot` where the reader loads them."""
    if len(producer.shapes) != 1 or not map_of(producer):
        raise NotElementwise
    with reader.pool.active():
        merged, first, second = reader.joined(producer, comes_first=True)
        source, buffer = map_of(merged, first, slot), merged.buffers[slot]
        assert source
        loads = sites_of(second, buffer)
        if source.transposes and not map_of(reader):
            raise Unfusable("its reader would then jump through memory")
        extra = source.cost * max(_repeats(merged, loads, merged.shapes[slot]) - 1, 0)
        keeps = not is_last_use or merged.recomputed + extra > _ROUND_TRIP
        if keeps or len(loads) > _MOST_COPIES:
            if not _first_load_serves(loads, merged.shapes[slot]):
                raise Unfusable(
                    "it would be computed repeatedly" if is_last_use else "it is shared"
                )
            loads, extra, keeps = loads[:1], 0, True
        known: dict[Expr, Expr] = {}
        for site, indices in [(site, _indices(source, site)) for site in loads]:
            statements, values = source.computed(indices, {})
            store = nodes.Store([site.access.offset, *values], buffer=buffer)
            site.replace_with(statements + [replace(store, location=source.loop.location)] * keeps)
            known.update(zip(site.access.results, ir.substitute(values, known), strict=True))
        merged.body = source.before + source.checks() + substituted(second, known)
        merged.recomputed += extra
        if not keeps:
            merged.forget(slot)
        _share_loads(merged)
    return merged


def _indices(source: Map, site: Site) -> dict[Expr, Expr]:
    if (indices := source.indices_at(site)) is None:
        raise Unfusable("its two sides divide it into different axes")
    return indices


def _repeats(piece: Piece, sites: list[Site], shape: list[Expr]) -> float:
    """About how many times the sites touch each element."""
    sizes = (leaf for source, leaf in piece.leaves.items() if isinstance(source, str))
    typical = dict.fromkeys(sizes, ir.const(_TYPICAL_SIZE))

    def count(extents: list[Expr]) -> float:
        found = ir.substitute(extents, typical)
        return math.prod(max(n.value, 1) if n.is_const else math.inf for n in found)

    def trips(loop: nodes.Statement) -> float:
        if isinstance(loop, nodes.Loop):
            return count([loop.count]) if loop.count else math.inf
        return count(loop.args)

    size = count(shape)
    shares = (
        1 if site.radix(shape) is not None else math.prod(map(trips, site.loops)) / size
        for site in sites
    )
    slowdowns = (_WITHOUT_VECTORS if site.is_serial else 1 for site in sites)
    total = sum(share * slowdown for share, slowdown in zip(shares, slowdowns, strict=True))
    return total if total < 1e6 else 1e6


def _first_load_serves(loads: list[Site], shape: list[Expr]) -> bool:
    """Whether the later loads find what the first would have stored, in their own iteration."""
    if len(loads) < 2 or loads[0].is_serial or visits(loads[:1], shape) != {1}:
        return False
    first = loads[0]
    for site in loads[1:]:
        common = [index for loop in site.loops if loop in first.loops for index in loop.params]
        if common and site.radix(shape) is None:
            return False
        if any(site.offset.slope(index) != first.offset.slope(index) for index in common):
            return False
    return True


def _share_loads(piece: Piece) -> None:
    """Loads each element of an input once, as in a diamond."""
    inputs, same = {piece.buffers[slot] for slot in piece.inputs}, dict[Expr, Expr]()

    def visit(body: Body, known: dict[tuple[Buffer, Polynomial], list[Expr]]) -> None:
        for statement in list(body):
            if isinstance(statement, nodes.Load) and statement.buffer in inputs:
                key = statement.buffer, polynomial(statement.offset)
                if known.setdefault(key, statement.results) is not statement.results:
                    same.update(zip(statement.results, known[key], strict=True))
                    body.remove(statement)
            for inner in statement.bodies:
                visit(inner, dict(known))

    visit(piece.body, {})
    if same:
        piece.body = substituted(piece.body, same)


def into_writer(writer: Piece, consumer: Piece) -> Piece:
    """Computes each element of the consumer's result where the writer stores what it needs."""
    if not map_of(consumer):
        raise NotElementwise
    with writer.pool.active():
        merged, first, second = writer.joined(consumer, comes_first=False)
        (result,) = consumer.shapes
        sink, size = map_of(merged, second, result), product(merged.shapes[result])
        if sink is None:
            raise NotElementwise
        read = {merged.buffers[s]: merged.shapes[s] for s in consumer.inputs if s in writer.shapes}
        before = sink.before + sink.checks()
        _require_elementwise(sink, before, set(read))
        if any(product(shape) != size for shape in read.values()):
            raise Unfusable("its reader takes only a part of it")
        places = _places(first, read)
        is_slow = any(site.is_serial for site, _ in places)
        if (is_slow and sink.cost * (_WITHOUT_VECTORS - 1) > _ROUND_TRIP) or sink.transposes:
            raise Unfusable("its reader would be slower in the loop that writes it")
        start = first.index((places[0][0].path or (places[0][0].access,))[0])
        for site, known, indices in [(s, known, _indices(sink, s)) for s, known in places]:
            statements, values = sink.computed(indices, known)
            store = replace(sink.store.access, args=[site.access.offset, *values])
            site.replace_with([site.access, *statements, store])
        merged.body = first[:start] + before + first[start:]
        _share_loads(merged)
    return merged


def _require_elementwise(sink: Map, before: Body, read: set[Buffer]) -> None:
    if any(s.access.buffer in read and s.offset != sink.store.offset for s in sink.loads):
        raise Unfusable("its reader broadcasts it, or takes it in another order")
    # A value that is later overwritten must not steer a check or an address.
    steered = sliced([sink.loop], lambda s: isinstance(s, nodes.Load) and s.buffer not in read)
    if any(sites_of(before + steered, buffer) for buffer in read):
        raise Unfusable("its reader's checks or addresses depend on it")


def _places(
    body: Body, read: dict[Buffer, list[Expr]]
) -> list[tuple[Site, dict[Buffer, list[Expr]]]]:
    """The stores after which an element of each of the buffers is final, with those elements."""
    finals = []
    for buffer, shape in read.items():
        stores = final_stores(body, buffer, shape)
        if not stores or len(stores) > _MOST_COPIES:
            raise Unfusable("no loop is seen to finish each of its elements")
        finals.append(stores)
    if len(set(map(len, finals))) > 1:
        raise Unfusable("its reader needs results of different loops")
    places = []
    for sites in zip(*finals, strict=True):
        holder, offset = sites[0].bodies[-1], sites[0].offset
        if any(site.bodies[-1] is not holder or site.offset != offset for site in sites):
            raise Unfusable("its reader needs results of different loops")
        positions = [holder.index(site.access) for site in sites]
        if any(map(nodes.escapes, holder[min(positions) : max(positions)])):
            raise Unfusable("its reader needs results of different loops")
        known = {s.access.buffer: list(map(as_stored, s.access.args[1:])) for s in sites}
        places.append((sites[positions.index(max(positions))], known))
    return places
