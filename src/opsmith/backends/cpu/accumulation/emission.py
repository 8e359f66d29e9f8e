"""An accumulation that only one core makes. Its lanes may still meet."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ....ir import expr as ir
from ....ir import nodes, walks
from ....ir.expr import Expr
from ....ir.types import BOOL, I32
from ....passes.accumulation.sites import are_alone, as_load_and_store, by_buffer, identities
from ..across import across_lanes
from ..emitter import Emitter, handles
from ..function import Variable
from ..llvm_text import mangled, scalar_type
from ..memory import Access, all_lanes

_LONG_QUEUE, _MOST_LANES = 256, 64


@handles(nodes.Accumulate)
def _accumulate(e: Emitter, site: nodes.Accumulate) -> None:
    lanes, values = e.lanes, e.values
    if lanes is None or lanes is e.unit.layout.explicit or lanes.keep_apart(site):
        _update(e, site)
    elif not values.varies(site.offset):
        on, pairs = values.fresh(BOOL, e.live()), zip(site.values, identities(site), strict=True)
        totals = across_lanes(
            values,
            [ir.select(on, term, nothing) for term, nothing in pairs],
            lambda a, b: [ir.apply(site.op, *pair) for pair in zip(a, b, strict=True)],
        )
        _update(e, replace(site, args=[site.offset, *totals]))
    else:
        _lane_by_lane(e, site)


def _update(e: Emitter, site: nodes.Accumulate) -> None:
    load, store = as_load_and_store(site)
    assert isinstance(load, nodes.Load) and isinstance(store, nodes.Store)
    for result, value in zip(load.results, Access(e, load).emit(), strict=True):
        e.values.bind(result, value)
        e.values.varying |= result.depends * isinstance(value, list)
    Access(e, store).emit()


def _lane_by_lane(e: Emitter, site: nodes.Accumulate) -> None:
    e.note(f"accumulates into {site.buffer.name} one element at a time")
    queue = e.queues.get(site) or Queue(e, site, all_lanes(e))
    queue.append()
    if site not in e.queues:
        queue.drain()
        return
    with e.f.when(e.f.let(f"icmp uge i64 {queue.length.get()}, {_LONG_QUEUE}")):
        queue.drain()


class Queue:
    """The offsets and terms of updates that have yet to be made.

    A core can run many updates at once, but only if it has all their addresses early.
    """

    def __init__(self, e: Emitter, site: nodes.Accumulate, capacity: int) -> None:
        self.e, self.site, self.length = e, site, Variable(e.f, "i64")
        self.words = [ir.cast(x, I32) if x.type is BOOL else x for x in site.args]
        self.arrays = {x: e.f.array(capacity * x.type.size) for x in self.words if not x.is_const}
        self.length.set("0")

    def append(self) -> None:
        """Takes the lanes that are on."""
        e = self.e
        vectors = {word: e.values.vector(word) for word in self.arrays}
        for part in range(e.values.parts):
            own = {word: parts[part] for word, parts in vectors.items()}
            if not e.mask or e.target.mask_registers:
                self._append_vectors(own, e.mask[part] if e.mask else None)
                continue
            is_full = e.values.all([e.mask[part]])
            with e.f.when(is_full):
                self._append_vectors(own, None)
            with e.f.when(e.f.let(f"xor i1 {is_full}, true")):
                # Branches do better if the queue is drained at once.
                append = self._append_lanes if self.site in e.queues else self._append_vectors
                append(own, e.mask[part])

    def _append_vectors(self, vectors: dict[Expr, str], mask: str | None) -> None:
        f, many = self.e.f, self.e.values.many
        length, count = self.length.get(), str(many.lanes)
        for word, vector in vectors.items():
            type = many.type(word.type)
            end = f.element(scalar_type(word.type), self.arrays[word], length)
            if mask:
                # `vector.compress` would crash: LLVM splits it with a misaligned store.
                on = many.predicate_type, many.predicate(mask)
                name = f"llvm.masked.compressstore.{mangled(type)}"
                f.call("void", name, (type, vector), ("ptr", end), on)
            else:
                f.do(f"store {type} {vector}, ptr {end}, align {word.type.size}")
        if mask:
            count = f.call("i64", "llvm.ctpop.i64", ("i64", self.e.values.lane_bits([mask])))
        self.length.set(f.let(f"add i64 {length}, {count}"))

    def _append_lanes(self, vectors: dict[Expr, str], mask: str) -> None:
        """With no instruction to compress a vector, LLVM would branch on each lane.

        This stores every lane instead, and lets the next overwrite one that is off.
        """
        f, many = self.e.f, self.e.values.many
        length, bits = self.length.get(), self.e.values.lane_bits([mask])
        for lane in range(many.lanes):
            for word, vector in vectors.items():
                value = f.let(f"extractelement {many.type(word.type)} {vector}, i64 {lane}")
                end = f.element(type := scalar_type(word.type), self.arrays[word], length)
                f.do(f"store {type} {value}, ptr {end}")
            is_on = f.let(f"and i64 {f.let(f'lshr i64 {bits}, {lane}')}, 1")
            length = f.let(f"add i64 {length}, {is_on}")
        self.length.set(length)

    def drain(self) -> None:
        f, length = self.e.f, self.length.get()
        whole = f.let(f"and i64 {length}, -4")
        with f.counting("0", whole, 4) as position:
            for k in range(4):
                self._make(f.let(f"add nuw i64 {position}, {k}"))
        with f.counting(whole, length) as position:
            self._make(position)
        self.length.set("0")

    def _make(self, position: str) -> None:
        e, f, found = self.e, self.e.f, {}
        for word, array in self.arrays.items():
            pointer = f.element(type := scalar_type(word.type), array, position)
            found[word] = e.values.fresh(word.type, f.let(f"load {type}, ptr {pointer}"))
        pairs = zip(self.words, self.site.args, strict=True)
        _update(e, replace(self.site, args=[ir.cast(found.get(x, x), a.type) for x, a in pairs]))


@contextmanager
def queues(e: Emitter, loop: nodes.Foreach) -> Iterator[None]:
    """Lets a loop's updates wait until it ends. Two for one tensor would change their order."""
    groups = by_buffer(loop).values() if loop.workers == "core" else ()
    own = [sites[0] for sites in groups if len(sites) == 1 and are_alone(loop, sites)]
    own = [site for site in own if site not in e.queues and _may_queue(e, loop, site)]
    e.queues |= {site: Queue(e, site, _LONG_QUEUE + _MOST_LANES) for site in own}
    yield
    for site in own:
        e.queues.pop(site).drain()


def _may_queue(e: Emitter, loop: nodes.Foreach, site: nodes.Accumulate) -> bool:
    around = (s for s in walks.find([loop], nodes.Foreach) if site in walks.walk([s]))
    lanes = next(filter(None, map(e.unit.layout.lanes.get, around)), None)
    return bool(lanes and lanes.variation.varies(site.offset) and not lanes.keep_apart(site))
