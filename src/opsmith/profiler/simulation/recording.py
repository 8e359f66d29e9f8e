"""All that a prediction needs of one launch, as dump/simulation.json holds it.

That is a stored format: to change what a name in it means, give it a new number, go on reading the
old, and add a sample to tests/profiler/stored/.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ...backends.cpu.block_counts import OUTSIDE, runs_of
from ...backends.cpu.target import TARGETS
from ..analysis.code import code_of, flows
from ..analysis.launch import operator_of
from ..analysis.memory import scaled
from ..collection.session import MOST_ACCESSES
from ..formats.shapes import NUMBER, check_shape, read_versioned
from ..formats.stored import OPERATOR
from .cpus import COSTS, Cpu

Recording = dict[str, Any]

FORMAT, FILE = 1, "simulation.json"
TRAFFIC = [
    "lines_touched",
    *(f"l{level}_{what}" for what in ("misses", "dirtied", "scattered") for level in (1, 2, 3)),
    "streamed",
    "split_lines",
]
_SHAPE = {
    "operator": OPERATOR,
    "cpu": {
        **dict.fromkeys(("name", "part", "target", "model"), str),
        **dict.fromkeys(("cores", "cores_sharing_l3", "line_bytes", "window"), int),
        "levels": [(int, int)],
        **dict.fromkeys(("overlap", "fma_cycles"), NUMBER),
        "costs": dict.fromkeys(COSTS, (NUMBER, NUMBER)),
    },
    "cores": int,
    "notes": [str],
    # Work is counted in LLVM's instructions. `longest` is that of the core that ends last.
    "functions": [{
        **dict.fromkeys(("entry", "work", "shared", "longest", "regions"), int), "code": str
    }],
    "blocks": [{
        "function": int, "runs": [int], "exits": [(int, int)], "branch_misses": int,
        "instructions": [(int, str, [str])],  # the address, the text, the line and its callers
    }],
    "accesses": [{"code": str, "writes": bool, **dict.fromkeys(TRAFFIC, int)}],
    "regions": [{"function": int, "work_before": int, "spans": [(int, int, int)]}],
    "ranges": [(int, str, int, int)],
    "sources": {...: str},
}  # fmt: skip
# An instruction, and never a directive that would have llvm-mca read a file.
_INSTRUCTION = re.compile(r"[a-z][\w.]*( [\w %$#@.,:!*+()\[\]{}-]*)?(?<!:)", re.ASCII)


def _blocks(counted: dict[str, Any], description: dict[str, Any]) -> Iterator[dict[str, Any]]:
    blocks, of_blocks = description["blocks"], description["flow"]["of_blocks"]
    each = flows(blocks, of_blocks, counted["counts"])
    runs, exits = [runs_of(flow, len(blocks)) for flow in each], defaultdict(list)
    for (block, following), count in sorted(sum(each, Counter[tuple[int, int]]()).items()):
        exits[block].append([following, count])
    listed: dict[int, list[Any]] = defaultdict(list)
    for address, text, block, file, line, _, callers in description["instructions"]:
        place = code_of((file, line) if line else description["home"])
        if block in exits:
            listed[block].append([address, text, [place, *callers]])
    names, branches = (
        list(dict.fromkeys(name for name, _ in blocks)),
        dict(enumerate(counted["branches"])),
    )
    for k, (function, _) in enumerate(blocks):
        seen, missed = branches.get(of_blocks[k], (0, 0))
        own = [worker[k] for worker in runs] if k in exits else []
        yield {
            "function": names.index(function),
            "runs": own,
            "exits": exits.get(k, []),
            "branch_misses": round(sum(own) * missed / seen) if seen else 0,
            "instructions": listed[k],
        }


def _functions(counted: dict[str, Any], description: dict[str, Any]) -> dict[str, dict[str, Any]]:
    functions: dict[str, dict[str, Any]] = {}
    for k, (name, _) in enumerate(description["blocks"]):
        code = code_of(description["tasks"].get(name, description["home"]))
        totals = dict.fromkeys(("work", "shared", "longest", "regions"), 0)
        functions.setdefault(name, {"entry": k, "code": code, **totals})
    owners, weights = description["flow"]["functions"], description["flow"]["weights"]
    for counts in counted["counts"]:
        for owner, weight, count in zip(owners, weights, counts, strict=True):
            functions[owner]["work"] += weight * count
    for busiest, *amounts in counted["loops"]:
        for name, amount in zip(("shared", "longest", "regions"), amounts, strict=True):
            functions[owners[busiest]][name] += amount
    return functions


def _notes(record: dict[str, Any]) -> Iterator[str]:
    memory = record.get("probes", {}).get("memory")
    if "is_partial" in record:
        yield "The timeout stopped the simulation, so this may cover only the start of the launch."
    if not memory:
        yield "The caches were not modelled, and the time leaves memory out."
    elif memory["accesses"] > MOST_ACCESSES:
        yield f"The cache model sampled {MOST_ACCESSES:,} of {memory['accesses']:,} accesses."


def recorded(
    record: dict[str, Any], description: dict[str, Any], cpu: Cpu, cores: int
) -> Recording:
    counted, sites = record["flow"], record.get("probes", {}).get("memory", {}).get("sites", [])
    functions, owners = _functions(counted, description), description["flow"]["functions"]
    accesses = [
        {"code": code_of(place), "writes": kind != "Load"} | {n: figures[n] for n in TRAFFIC}
        for figures, (place, _, kind, *_) in zip(
            map(scaled, sites), description["accesses"], strict=False
        )
        if figures["calls"]
    ]
    regions = zip(counted["busiest"], counted["serial"], counted["balanced"], strict=True)
    return {
        "format": FORMAT,
        "operator": operator_of(record, description, cpu.part) | {"threads": cores},
        "cpu": asdict(cpu),
        "cores": cores,
        "notes": list(_notes(record)),
        "functions": list(functions.values()),
        "blocks": list(_blocks(counted, description)),
        "accesses": accesses,
        "regions": [
            {"function": list(functions).index(owners[busiest]), "work_before": before}
            | {"spans": _joined(spans)}
            for busiest, before, spans in regions
        ],
        "ranges": description["ranges"],
        "sources": description["sources"],
    }


def _joined(spans: list[list[int]]) -> list[list[int]]:
    """A core goes from chunk to chunk without a pause."""
    ends = {core: end for core, _, end, _ in spans}
    return [[core, 0, end] for core, end in sorted(ends.items())]


def cpu_of(recording: Recording) -> Cpu:
    return Cpu(**{field.name: recording["cpu"][field.name] for field in fields(Cpu)})


def _faults(recording: Recording) -> Iterator[str]:
    cpu, blocks, functions = cpu_of(recording), recording["blocks"], recording["functions"]
    if cpu.target not in TARGETS or not re.fullmatch(r"[\w.-]+", cpu.model):
        yield "its CPU is of no known kind"
    counts = [n for own in (*functions, *blocks, *recording["accesses"]) for n in own.values()]
    counts += [n for b in blocks for n in (*b["runs"], *(count - 1 for _, count in b["exits"]))]
    counts += [n for pair in cpu.costs.values() for n in pair]
    if any(isinstance(n, int | float) and n < 0 for n in counts):
        yield "a count is negative"
    if not (
        1 <= recording["cores"] <= 1024 and min(cpu.cores, cpu.window) > 0 < cpu.costs["cycle"][0]
    ):
        yield "its CPU's figures are out of range"
    if not 1 <= cpu.overlap <= 16:
        yield "its CPU's overlap is out of range"
    for block in blocks:
        is_inside = block["function"] < len(functions) and len(block["runs"]) <= recording["cores"]
        if not is_inside or any(not OUTSIDE <= k < len(blocks) for k, _ in block["exits"]):
            yield "a block names what is not there"
        if sum(block["runs"]) != sum(count for _, count in block["exits"]):
            yield "a block is not left as often as it is run"
        for _, text, places in block["instructions"]:
            if not _INSTRUCTION.fullmatch(text) or re.search(r": | :", text):
                yield f"{text!r:.80} is not an instruction"
            if not places or not all(re.search(r":[0-9]{1,9}\Z", place) for place in places):
                yield "an instruction has no line"
    for region in recording["regions"]:
        cores = (core for core, _, _ in region["spans"])
        if not (0 <= region["function"] < len(functions)) or any(
            not 0 <= core < recording["cores"] for core in cores
        ):
            yield "a region names what is not there"


def read_recording(path: Path) -> Recording:
    recording = read_versioned(path, FORMAT, "simulation")
    check_shape(path, recording, _SHAPE, "simulation")
    if fault := next(_faults(recording), None):
        raise ValueError(f"{path} is damaged: {fault}")
    return recording
