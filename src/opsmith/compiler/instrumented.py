"""Other builds of a program, for the profiler, and what their counters and addresses mean."""

from __future__ import annotations

import linecache
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..backends.gpu.counters import add_counters
from ..backends.gpu.target import Gpu
from ..backends.workload import Work
from ..ir.location import Location
from ..ir.nodes import Program
from . import driver, gpu
from .driver import Compiled


class Counting(NamedTuple):
    code: Any
    counters: np.ndarray[Any, Any]
    weights: list[int]


class Instrumented(NamedTuple):
    listed: Compiled | None
    blocks: Counting | None
    probes: Counting
    flow: Counting | None  # of LLVM's blocks, with a call at each branch
    description: dict[str, Any]


def instrument_for_gpu(program: Program, target: Gpu) -> Instrumented:
    from ..backends.gpu.emit import emit

    stages, lines = driver.staged(program, target), Lines()
    counted = add_counters(program, stages.launch)
    for counter, items in enumerate(counted):
        for item in items:
            lines.add(counter, item, False)
    emitted = emit(program, gpu.mapped(program, stages, target), target)
    code = gpu.code_of(program, stages.planned_scalars, emitted, [])
    weights = [0] * max(len(counted), 1)
    description = lines.described(program, emitted.notes) | {"target": target.dialect}
    return Instrumented(None, None, Counting(code, np.zeros(0), weights), None, description)


def place_of(location: Location) -> tuple[str, int]:
    return location.file, location.line


class Lines:
    """How the counters add up to each source line's figures."""

    def __init__(self) -> None:
        self.amounts: dict[tuple[int, tuple[str, int]], Counter[str]] = defaultdict(Counter)
        self.lanes: Counter[tuple[int, int, tuple[str, int], tuple[str, int] | None]] = Counter()
        self.facts: dict[tuple[str, int], dict[str, Any]] = {}

    def add(self, counter: int, item: Work, is_explicit: bool) -> None:
        at = item.location
        self.amounts[counter, place_of(at)].update(item.amounts)
        callers = list(map(place_of, at.callers()))
        facts = {"function": at.function, "callers": callers, "is_explicit": False, "functions": []}
        known = self.facts.setdefault(place_of(at), facts)
        known["is_explicit"] |= is_explicit
        if item.amounts.get("cost", 0) > 1:
            known["functions"] = sorted({*known["functions"], item.values[0].op})

    def described(self, program: Program, notes: list[tuple[Location, str]]) -> dict[str, Any]:
        callers = (at for facts in self.facts.values() for at in facts["callers"])
        places = [place_of(program.location), *self.facts, *callers]
        return {
            "home": place_of(program.location),
            "work": [[*key, dict(+amounts)] for key, amounts in self.amounts.items() if +amounts],
            "lanes": [[*key, cost] for key, cost in self.lanes.items()],
            "lines": list(self.facts.items()),
            "notes": list(dict.fromkeys((place_of(at), text) for at, text in notes)),
            "sources": sources_of(file for file, _ in places),
        }


def sources_of(files: Iterable[str]) -> dict[str, str]:
    return {file: "".join(linecache.getlines(file)) for file in dict.fromkeys(files) if file}
