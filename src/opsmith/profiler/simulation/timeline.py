"""A prediction as spans on each core's lanes: a few iterations of a loop, then the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from .loops import Instruction, Loop, served
from .prediction import Prediction, Stretch

_DETAILED_ITERATIONS, _MOST_ON_A_CORE = 4, 3000
_DETAIL_BYTES, _EVENT_BYTES = 10_000_000, 260  # of all cores; of one, besides its file's path
_SUMMED_BYTES = 5_000_000  # past this, a stretch is one span, and not one for each loop


class Span(NamedTuple):
    """In nanoseconds."""

    lane: str
    name: str
    begin: float
    end: float
    args: dict[str, Any]


class Traffic(NamedTuple):
    """Bytes from main memory, and to it."""

    begin: float
    end: float
    read: float
    written: float


class Timeline:
    def __init__(self, prediction: Prediction, cores: Sequence[int]) -> None:
        """Only `cores` get spans."""
        self.prediction = prediction
        self.spans: dict[int, list[Span]] = {core: [] for core in cores}
        self.traffic: list[Traffic] = []
        self.extents: dict[int, tuple[float, float]] = {}  # from each core's first work to its last
        self.ranges = {i: self._ranges_of(i) for i in prediction.instructions}
        longest = max((len(ascii(i.places[0])) for i in prediction.instructions), default=0)
        self._room = min(_DETAIL_BYTES // (_EVENT_BYTES + longest) // len(cores), _MOST_ON_A_CORE)
        stretches = [s for s in prediction.stretches() if s.end > s.begin]
        # Detail goes where there is most time for it.
        best = {
            (s.core, tuple(k for k, _ in s.shares)): s
            for s in sorted(stretches, key=lambda s: s.end - s.begin)
        }
        lanes = 2 + len(prediction.recording["ranges"])
        count = sum(len(prediction.functions[k].loops) for s in stretches for k, _ in s.shares)
        is_split = count * lanes * (_EVENT_BYTES + longest) <= _SUMMED_BYTES
        for stretch in stretches:
            is_detailed = best[stretch.core, tuple(k for k, _ in stretch.shares)] is stretch
            self._add(stretch, is_detailed, is_detailed or is_split)

    def _ranges_of(self, instruction: Instruction) -> list[int]:
        places = [place.rpartition(":") for place in instruction.places]
        return sorted(
            {
                id
                for id, file, first, last in self.prediction.recording["ranges"]
                if any(own == file and first <= int(line) <= last for own, _, line in places)
            }
        )

    def _add(self, stretch: Stretch, is_detailed: bool, is_split: bool) -> None:
        core, now, end, shares = stretch
        spans = self.spans.get(core, [])
        if not shares:
            return spans.append(
                Span("FLOWCTRL", "join", now, end, {"detail": "waits for the others"})
            )
        self.extents[core] = self.extents.get(core, (now,))[0], end
        functions = self.prediction.functions
        parts = [(loop, share) for k, share in shares for loop in functions[k].loops]
        whole = sum(loop.nanoseconds * share for loop, share in parts)
        if not is_split:
            self.traffic.append(self._moved(now, end, parts))
            code = functions[shares[0][0]].facts["code"]
            return spans.append(Span("ALL", "loops, summed", now, end, {"code": code}))
        for loop, share in parts:
            length = (end - stretch.begin) * loop.nanoseconds * share / whole if whole else 0
            if length > 0:
                self.traffic.append(self._moved(now, now + length, [(loop, share)]))
                portion = loop.nanoseconds / (self.prediction.nanoseconds or 1)
                room = round(self._room * portion) if is_detailed else 0
                if core in self.spans:
                    spans += self._loop(loop, loop.repeats * share, now, now + length, room)
            now += length

    def _moved(self, begin: float, end: float, parts: Iterable[tuple[Loop, float]]) -> Traffic:
        read = written = 0.0
        for loop, share in parts:
            each, size = loop.each, self.prediction.cpu.line_bytes * loop.repeats * share
            read += size * dict(served(each, "misses"))["memory"]
            written += size * (each["l3_dirtied"] + each["streamed"])
        return Traffic(begin, end, read, written)

    def _loop(self, loop: Loop, repeats: float, begin: float, end: float, room: int) -> list[Span]:
        shown = min(_DETAILED_ITERATIONS, int(repeats), -(-room // len(loop.body)))
        issued = [row for row in self._issued(loop, shown, begin)[:room] if row[1] < end]
        now = min(max((stop for _, _, stop, _ in issued), default=begin), end)
        spans = [*self._by_pipe(issued, now), *self._marked_in_detail(issued, now)]
        left = max(repeats - len(issued) / len(loop.body), 0)
        if now < end:
            name = f"{left:,.0f}{' more' if issued else ''} iterations" if left >= 2 else "one pass"
            args = {"code": loop.code, "detail": f"summed; bound by {loop.bound}"}
            spans.append(Span("ALL", name, now, end, args | {"iterations": round(left)}))
            waiting = min((end - begin) * loop.timing.memory / loop.timing.total, end - now)
            if waiting > 0.01 * (end - begin):
                spans.append(Span("CACHEMISS", "waiting for memory", end - waiting, end, args))
            spans += self._marked_in_sum(loop, now, end)
        return spans

    def _issued(
        self, loop: Loop, count: int, begin: float
    ) -> list[tuple[Instruction, float, float, int]]:
        """Each instruction, when it starts and ends, and the cycles that it waited for a port."""
        rows = [pair for own in loop.steady[:count] for pair in zip(loop.body, own, strict=True)]
        first, cycle = min((s.issued for _, s in rows), default=0), loop.cycle
        return [
            (
                i,
                begin + (s.issued - first) * cycle,
                begin + (max(s.executed, s.issued + 1) - first) * cycle,
                s.issued - s.ready,
            )
            for i, s in rows
        ]

    def _by_pipe(
        self, issued: list[tuple[Instruction, float, float, int]], end: float
    ) -> Iterator[Span]:
        """Viewers cannot draw spans that overlap, so each lasts until its pipe issues the next."""
        pipes = defaultdict(list)
        for row in sorted(issued, key=lambda row: row[1]):
            pipes[row[0].kind.pipe].append(row)
        cycle = 1000 / self.prediction.cpu.megahertz
        for pipe, rows in pipes.items():
            cycles = [list(own) for _, own in groupby(rows, key=lambda row: row[1])]
            for own, following in zip(cycles, [*(c[0][1] for c in cycles[1:]), end], strict=True):
                width = (min(following, max(row[2] for row in own)) - own[0][1]) / len(own)
                for k, (instruction, start, stop, waited) in enumerate(own):
                    name, _, detail = instruction.text.partition(" ")
                    args = {"code": instruction.places[0], "detail": detail}
                    args |= {"pc_addr": hex(instruction.address)}
                    costs = {"latency": round((stop - start) / cycle), "ccu_time": waited}
                    costs["cache_time"] = round(
                        instruction.waiting / instruction.executions / cycle
                    )
                    yield Span(pipe, name, start + k * width, start + (k + 1) * width, args | costs)

    def _marked_in_detail(
        self, issued: list[tuple[Instruction, float, float, int]], end: float
    ) -> Iterator[Span]:
        for id in sorted({id for row in issued for id in self.ranges[row[0]]}):
            own = [row for row in issued if id in self.ranges[row[0]]]
            begin, stop = min(row[1] for row in own), min(max(row[2] for row in own), end)
            yield Span("USEMASK", f"range {id}", begin, stop, {"id": id})

    def _marked_in_sum(self, loop: Loop, begin: float, end: float) -> Iterator[Span]:
        """A range takes its instructions' share of the iterations, in the order of the code."""
        now, found = begin, dict[int, tuple[float, float]]()
        for instruction, time in zip(loop.body, loop.times, strict=True):
            length = (end - begin) * time / loop.timing.total
            for id in self.ranges[instruction]:
                start, total = found.get(id, (now, 0))
                found[id] = start, total + length
            now += length
        for id, (start, total) in found.items():
            yield Span(
                "USEMASK", f"range {id}", start, start + total, {"id": id, "detail": "summed"}
            )
