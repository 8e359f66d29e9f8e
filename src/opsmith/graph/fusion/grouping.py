"""Chooses which calls of a graph to merge."""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate

from ..calls import Call, Slot
from ..pieces import Piece
from .merging import NotElementwise, Unfusable, into_reader, into_writer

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
                    merged = into_reader(*self._pair(position, first), slot, is_last_use)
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
                merged = into_writer(*self._pair(writer, position))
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
        if obstacle := a.obstacle or b.obstacle:
            raise Unfusable(obstacle)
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
