"""A launch's time, from those of its loops and from how the cores share them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backends.cpu.target import TARGETS
from .loops import Instruction, Loop
from .recording import TRAFFIC, Recording, cpu_of
from .walks import Walk, walks_of

_MOST_SCHEDULED, _RARE = 24, 0.002  # loops; a share of the instructions


@dataclass
class Function:
    """The launch's own code, or a loop that the cores share."""

    facts: dict[str, Any]
    loops: list[Loop]

    @property
    def nanoseconds(self) -> float:
        return sum(loop.nanoseconds for loop in self.loops)

    def share(self, work: int) -> float:
        return float(work / max(self.facts["work"], 1))

    @property
    def alone(self) -> float:
        """The share of it that ran outside any region, on the calling core."""
        return self.share(max(self.facts["work"] - self.facts["shared"], 0))

    @property
    def critical(self) -> float:
        return self.alone + self.share(self.facts["longest"])


class Stretch(NamedTuple):
    """A time in which a core runs these shares of some functions, or waits."""

    core: int
    begin: float
    end: float
    shares: tuple[tuple[int, float], ...]


class Prediction:
    """Times are in nanoseconds."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.cpu = recording, cpu_of(recording)
        is_x86 = TARGETS[self.cpu.target].is_x86
        self._blocks = [
            [
                Instruction(at, text, places, is_x86, block["runs"])
                for at, text, places in block["instructions"]
                if block["exits"]
            ]
            for block in recording["blocks"]
        ]
        self.instructions = [instruction for block in self._blocks for instruction in block]
        self._place_misses()
        self.functions = [Function(facts, []) for facts in recording["functions"]]
        self._time_loops()
        self.loops = sorted(
            (loop for function in self.functions for loop in function.loops),
            key=lambda loop: -loop.nanoseconds,
        )
        self.nanoseconds = sum(loop.nanoseconds for loop in self.loops)  # of all the cores
        self._region = self.cpu.costs["region"][0] if recording["cores"] > 1 else 0.0
        self.split = self._split()
        self.running = [0.0] * recording["cores"]
        for instruction in self.instructions:
            for core, runs in enumerate(instruction.runs):
                self.running[core] += instruction.nanoseconds * runs / instruction.executions
        self.split["thread"] += max(max(self.running) - sum(self.split.values()), 0)
        self.duration = sum(self.split.values())

    def cycles(self, nanoseconds: float) -> float:
        return nanoseconds * self.cpu.megahertz / 1000

    def _place_misses(self) -> None:
        """Accesses are known by their lines, and go to the instructions there that move data."""
        for block, own in zip(self.recording["blocks"], self._blocks, strict=True):
            if own:
                own[-1].each["branch_misses"] = block["branch_misses"] / own[-1].executions
        by_line = defaultdict(list)
        for instruction in self.instructions:
            by_line[instruction.places[0]].append(instruction)
        for access in self.recording["accesses"]:
            verb, near = "written" if access["writes"] else "read", by_line[access["code"]]

            def moved(i: Instruction, verb: str = verb) -> int:
                is_private = any(name in i.text for name in ("%rsp", "%rip", "[sp"))
                sizes = (i.kind.amounts.get(f"{u}_bytes_{verb}", 0) for u in ("vector", "scalar"))
                return 0 if is_private else sum(sizes)

            # A load that is folded into an instruction takes that instruction's line.
            weights = {i: moved(i) for i in near if moved(i)} or {
                i: moved(i) for i in self.instructions if moved(i) and self._is_unclaimed(i, verb)
            }
            weights = weights or dict.fromkeys(near or self.instructions, 1)
            whole = sum(weight * i.executions for i, weight in weights.items())
            for instruction, weight in weights.items():
                instruction.each.update({name: access[name] * weight / whole for name in TRAFFIC})
                split = "split_write" if access["writes"] else "split_read"
                instruction.each[split] += instruction.each.pop("split_lines")

    def _is_unclaimed(self, instruction: Instruction, verb: str) -> bool:
        return not any(
            access["code"] == instruction.places[0] and access["writes"] == (verb == "written")
            for access in self.recording["accesses"]
        )

    def _walks(self) -> Iterator[tuple[Function, Walk]]:
        lengths = list(map(len, self._blocks))
        flows: dict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
        for k, block in enumerate(self.recording["blocks"]):
            flows[block["function"]].update({(k, j): count for j, count in block["exits"]})
        for number, function in enumerate(self.functions):
            for walk in walks_of(flows[number], function.facts["entry"], lengths):
                yield function, walk

    def _time_loops(self) -> None:
        found = [
            (function, [i for block in walk.blocks for i in self._blocks[block]], walk.repeats)
            for function, walk in self._walks()
        ]
        found.sort(key=lambda item: -len(item[1]) * item[2])
        whole = sum(len(body) * repeats for _, body, repeats in found)
        for rank, (function, body, repeats) in enumerate(found):
            is_rare = rank >= _MOST_SCHEDULED or len(body) * repeats < _RARE * whole
            active = 1 / function.critical if function.critical else 1
            function.loops.append(Loop(body, repeats, self.cpu, active, is_rare))
        for function in self.functions:
            function.loops.sort(key=lambda loop: min(i.address for i in loop.body))

    def _split(self) -> dict[str, float]:
        """The time of the core that ends last, by cause."""
        split = dict.fromkeys(("compute", "memory", "dependency", "branch", "thread"), 0.0)
        for function in self.functions:
            split["thread"] += function.facts["regions"] * self._region
            for loop in function.loops:
                for cause, time in vars(loop.timing).items():
                    split[cause] += time * loop.repeats * function.critical
        return split

    def stretches(self) -> Iterator[Stretch]:
        """What the calling core does alone is spread between the regions, as its work was."""
        functions, regions = self.functions, self.recording["regions"]
        serial_work = sum(f.alone * f.facts["work"] for f in functions)
        now, done, covered = 0.0, 0.0, Counter[int]()

        def alone(share: float) -> Stretch:
            shares = tuple((k, f.alone * share) for k, f in enumerate(functions) if f.alone)
            return Stretch(
                0, now, now + sum(functions[k].nanoseconds * s for k, s in shares), shares
            )

        for region in regions:
            share = min(region["work_before"] / max(serial_work, 1), 1 - done)
            yield (before := alone(share))
            function = functions[number := region["function"]]
            begin, done = before.end + self._region / 2, done + share
            longest = max((end for _, _, end in region["spans"]), default=0)
            now = begin + function.nanoseconds * function.share(longest) + self._region / 2
            covered[number] += 1
            for core, _, work in region["spans"]:
                end = begin + function.nanoseconds * function.share(work)
                yield Stretch(core, begin, end, ((number, function.share(work)),))
                yield Stretch(core, end, now, ())
        last = alone(1 - done)
        # Past the limit of those that were recorded, the regions are drawn as one.
        left = [
            (k, 1 - covered[k] / f.facts["regions"])
            for k, f in enumerate(functions)
            if f.facts["regions"] > covered[k]
        ]
        begin, end = now, self.duration - (last.end - last.begin)
        cores = [core for core, time in enumerate(self.running) if time] if left else []
        for core in cores:
            shares = tuple((k, (1 - functions[k].alone) * rest / len(cores)) for k, rest in left)
            yield Stretch(core, begin, max(begin, end), shares)
        if not left:
            yield Stretch(0, begin, max(begin, end), ())
        yield last._replace(begin=max(begin, end), end=max(begin, self.duration))
