"""A prediction as profile.json holds it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from ..analysis.glossary import FORMAT, Document, Figures, labelled, percent, table
from .loops import Loop
from .prediction import Prediction
from .timeline import Timeline

_MOST_LOOPS, _MOST_ROWS, _MOST_SPANS = 12, 400, 3000
_LINES = "code share predicted_share predicted_cycles instructions".split()
_INSTRUCTIONS = "address instruction pipe code executions predicted_cycles".split()


def core_name(core: int) -> str:
    return f"core{core}.veccore0"


def _figures(prediction: Prediction) -> Figures:
    split, totals = prediction.split, Counter[str]()
    for access in prediction.recording["accesses"]:
        totals.update({f"l{level}_misses": access[f"l{level}_misses"] for level in (1, 2, 3)})
    return {
        "predicted_duration": prediction.duration / 1000,
        "predicted_cycles": round(prediction.cycles(prediction.duration)),
        "simulated_cores": sum(map(bool, prediction.running)),
        "simulated_frequency": prediction.cpu.megahertz,
        "compute_time": split["compute"] / 1000,
        "memory_time": split["memory"] / 1000,
        "stall_time": (prediction.duration - split["compute"] - split["memory"]) / 1000,
        **{f"{cause}_time": split[cause] / 1000 for cause in ("dependency", "branch", "thread")},
        "predicted_branch_misses": sum(b["branch_misses"] for b in prediction.recording["blocks"]),
        "instructions": sum(instruction.executions for instruction in prediction.instructions),
        **totals,
    }


def _loop(loop: Loop, prediction: Prediction) -> dict[str, Any]:
    count = len(loop.body)
    stages = [(k, *s) for own in loop.steady for k, s in enumerate(own)]
    stages = stages[: max(min(4 * count, _MOST_ROWS), min(count, 4 * _MOST_ROWS))]
    first = stages[0][1] if stages else 0
    return {
        "code": loop.code,
        "bound": loop.bound,
        "iterations": loop.repeats,
        "cycles": round(loop.timing.total / loop.cycle, 2),
        "share": round(percent(loop.nanoseconds, prediction.nanoseconds) or 0, 2),
        "instructions": [[i.text, i.kind.pipe, i.places[0]] for i in loop.body],
        "ports": {name: round(cycles, 2) for name, cycles in loop.ports.items()},
        "chain_cycles": round(loop.chain.cycles, 2),
        "chain": [[position, round(cycles, 2)] for position, cycles in loop.chain.links],
        "schedule": [[k, *(cycle - first for cycle in cycles)] for k, *cycles in stages],
    }


def _ranges(timeline: Timeline) -> Iterator[Figures]:
    prediction = timeline.prediction
    for id in sorted({id for id, *_ in prediction.recording["ranges"]}):
        time = sum(i.nanoseconds for i, own in timeline.ranges.items() if id in own)
        row = {"id": id, "predicted_cycles": round(prediction.cycles(time))}
        yield row | {"predicted_share": percent(time, prediction.nanoseconds)}


def _simulation(timeline: Timeline) -> dict[str, Any]:
    prediction = timeline.prediction
    cores = [
        {"core": core_name(core), "running": running / 1000}
        | {"extent": max(end - begin, running) / 1000}
        for core, running in enumerate(prediction.running)
        if running and core in timeline.spans
        for begin, end in [timeline.extents.get(core, (0, 0))]
    ]
    spans: list[Figures] = [
        {"worker": core, "lane": span.lane, "name": span.name, "code": span.args.get("code")}
        | {"begin": span.begin / 1000, "end": span.end / 1000}
        for core, own in timeline.spans.items()
        for span in own
        if span.lane in ("ALL", "USEMASK")
    ]
    longest = sorted(spans, key=lambda row: row["begin"] - row["end"])[:_MOST_SPANS]
    times = table(longest, "worker lane name code begin end".split())
    for name in ("begin", "end"):
        times["columns"][name]["origin"] = "modelled"
    scheduled = [loop for loop in prediction.loops if loop.steady][:_MOST_LOOPS]
    return {
        "cpu": prediction.recording["cpu"],
        "cores": table(cores, ["core", "extent", "running"]),
        "timeline": times,
        "ranges": table(_ranges(timeline), "id predicted_cycles predicted_share".split()),
        "loops": [_loop(loop, prediction) for loop in scheduled],
    }


def code_rows(
    prediction: Prediction, core: int | None = None
) -> tuple[list[Figures], list[Figures]]:
    """The lines, the costliest first, and the instructions; of one core, or of all."""
    instructions: list[Figures] = [
        {"address": i.address, "instruction": i.text, "pipe": i.kind.pipe, "code": i.places[0]}
        | {
            "executions": runs,
            "time": time / 1000,
            "predicted_cycles": round(prediction.cycles(time)),
        }
        for i in prediction.instructions
        if (runs := i.executions if core is None else i.runs[core] if core < len(i.runs) else 0)
        for time in [i.nanoseconds * runs / i.executions]
    ]
    by_line = defaultdict(list)
    for row in instructions:
        by_line[row["code"]].append(row)
    whole = sum(row["time"] for row in instructions)
    lines: list[Figures] = [
        {"code": code, "executions": max(row["executions"] for row in rows)}
        | {"instructions": sum(row["executions"] for row in rows), "time": time}
        | {"predicted_cycles": sum(row["predicted_cycles"] for row in rows)}
        | {"predicted_share": percent(time, whole)}
        for code, rows in by_line.items()
        for time in [sum(row["time"] for row in rows)]
    ]
    return sorted(lines, key=lambda row: -row["time"]), instructions


def document_of(timeline: Timeline, metrics: tuple[str, ...]) -> Document:
    prediction = timeline.prediction
    recording, figures = prediction.recording, _figures(prediction)
    lines, instructions = code_rows(prediction)
    unchecked = f"Predictions for {prediction.cpu.name} have not been checked against such a CPU."
    return {
        "format": FORMAT,
        "operator": recording["operator"],
        "metrics": list(metrics),
        "figures": labelled(figures, [*figures, "duration"]),
        "bound": None,
        "findings": [],
        "notes": recording["notes"] + ([] if prediction.cpu.name == "host" else [unchecked]),
        **{name: table([], []) for name in "runs resources workers timeline accesses".split()},
        "lines": table(lines, _LINES),
        "instructions": table(instructions, _INSTRUCTIONS),
        "cache_sets": [],
        "sources": recording["sources"],
        "simulation": _simulation(timeline),
    }


def merged(measured: Document, simulated: Document) -> Document:
    """A profile, with what was predicted beside what was measured."""
    document = measured | {"simulation": simulated["simulation"]}
    document["figures"] = measured["figures"] | simulated["figures"] | measured["figures"]
    for name, key in ("lines", "code"), ("instructions", "address"):
        cycles = {row[key]: row["predicted_cycles"] for row in simulated[name]["rows"]}
        rows = [row | {"predicted_cycles": cycles.get(row[key])} for row in measured[name]["rows"]]
        document[name] = table(rows, [*measured[name]["columns"], "predicted_cycles"])
    return document
