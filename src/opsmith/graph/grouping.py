"""Chooses which calls of a graph to merge."""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate

from ..ir import expr as ir
from ..ir.nodes import is_late
from ..passes.fusion.into_reader import into_reader
from ..passes.fusion.into_writer import into_writer
from ..passes.fusion.maps import Map, NotElementwise, Unfusable
from ..passes.fusion.shared_loads import with_shared_loads
from .calls import Call, Slot
from .pieces import Piece

# Bounded groups keep loading linear in the graph's size, and fit a GPU kernel's parameters.
MOST_CALLS, _MOST_WORDS = 32, 64


class Grouping:
    """A unit is a piece or a foreign call, at the position where it will run."""

    def __init__(self, calls: list[Call], outputs: list[Slot]) -> None:
        self.units = {k: Piece.of(call) if call.traced else call for k, call in enumerate(calls)}
        self.reasons: dict[Slot, Unfusable] = {}  # why each goes through memory
        self._outputs = set(outputs)
        self._epochs = list(accumulate(bool(call.written) for call in calls))
        self._writer = {slot: k for k, call in enumerate(calls) for slot in call.outputs}
        self._readers: dict[Slot, set[int]] = defaultdict(set)
        for position, call in enumerate(calls):
            for slot in call.inputs:
                self._readers[slot].add(position)

    def in_order(self) -> list[Piece | Call]:
        return [self.units[position] for position in sorted(self.units)]

    def fuse(self) -> None:
        for position in sorted(self.units, reverse=True):
            self._into_reader(position)
        for position in sorted(self.units):
            self._into_writer(position)

    def _into_reader(self, position: int) -> None:
        for slot in self.units[position].outputs:
            if readers := self._readers[slot]:
                first, is_last_use = min(readers), len(readers) == 1 and slot not in self._outputs
                try:
                    merged = _merged_into_reader(*self._pair(position, first), slot, is_last_use)
                except Unfusable as refusal:
                    self._refuse([slot], refusal)
                else:
                    self._replace(position, first, merged, at=first)

    def _into_writer(self, position: int) -> None:
        inputs = [slot for slot in self.units[position].inputs if slot in self._writer]
        writers = sorted({self._writer[slot] for slot in inputs}, reverse=True)
        for writer in writers:
            readers = (k for slot in self.units[writer].outputs for k in self._readers[slot])
            if writer != writers[0] and min(readers) < position:
                continue  # the writer cannot wait, and the reader cannot come sooner
            try:
                merged = _merged_into_writer(*self._pair(writer, position))
            except Unfusable as refusal:
                self._refuse([slot for slot in inputs if self._writer[slot] == writer], refusal)
            else:
                self._replace(
                    writer, position, merged, writer if writer == writers[0] else position
                )
                return

    def _refuse(self, slots: list[Slot], refusal: Unfusable) -> None:
        for slot in slots:
            if isinstance(self.reasons.setdefault(slot, refusal), NotElementwise):
                self.reasons[slot] = refusal

    def _pair(self, first: int, second: int) -> tuple[Piece, Piece]:
        a, b = self.units[first], self.units[second]
        if not (isinstance(a, Piece) and isinstance(b, Piece)):
            raise Unfusable("an operator that is not written in Python fuses with none")
        _require_fusable(a.calls[0])  # Any later calls of a piece have passed this test.
        _require_fusable(b.calls[0])
        if self._epochs[first] != self._epochs[second]:
            raise Unfusable("an update in place comes between")
        if a.is_strict != b.is_strict:
            raise Unfusable("only one side is strict")
        words = 2 * len(a.buffers.keys() | b.buffers) + len(a.parameters.keys() | b.parameters)
        if len(a.calls) + len(b.calls) > MOST_CALLS or words > _MOST_WORDS:
            raise Unfusable("the group is as large as one may be")
        return a, b

    def _replace(self, first: int, second: int, merged: Piece, at: int) -> None:
        for position in first, second:
            for slot in self.units.pop(position).inputs:
                self._readers[slot].discard(position)
        self.units[at] = merged
        self._writer.update(dict.fromkeys(merged.outputs, at))
        for slot in merged.inputs:
            self._readers[slot].add(at)


def _require_fusable(call: Call) -> None:
    program, name = call.program, call.operator.name
    if call.written:
        raise Unfusable(f"{name} updates a tensor in place")
    if call.is_declared:
        raise Unfusable(f"the out_types of {name} are checked at run time")
    if program.lane.hi:
        raise Unfusable(f"{name} uses om.simd")
    sizes = [size for shape in program.result_shapes or () for size in shape]
    if any(map(is_late, sizes)):
        raise Unfusable(f"the size of a result of {name} depends on data")
    if ir.dependencies(sizes) & ~program.parameters:
        raise Unfusable(f"{name} computes its sizes in a loop or a branch")


def _is_map(piece: Piece) -> bool:
    with piece.pool.active():
        found = Map.of(piece.body)
    return found is not None and [found.result] == [piece.buffers[s] for s in piece.outputs]


def _merged_into_reader(producer: Piece, reader: Piece, slot: Slot, is_last_use: bool) -> Piece:
    if not _is_map(producer):
        raise NotElementwise
    piece, first, second = Piece.joined(producer, reader)
    sizes = [leaf for source, leaf in piece.parameters.items() if isinstance(source, str)]
    with piece.pool.active():
        if (source := Map.of(first)) is None:
            raise NotElementwise
        merged = into_reader(source, second, is_last_use, piece.recomputed, sizes)
        piece.body, piece.recomputed = with_shared_loads(merged.body), merged.recomputed
    if not merged.stores:
        piece.forget(slot)
    return piece


def _merged_into_writer(writer: Piece, consumer: Piece) -> Piece:
    if not _is_map(consumer):
        raise NotElementwise
    piece, first, second = Piece.joined(writer, consumer)
    read = [piece.buffers[slot] for slot in consumer.inputs if slot in writer.shapes]
    with piece.pool.active():
        if (sink := Map.of(second)) is None:
            raise NotElementwise
        piece.body = with_shared_loads(into_writer(first, sink, read))
    return piece
