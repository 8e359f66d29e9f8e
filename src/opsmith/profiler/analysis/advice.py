"""The faults that the figures point to.

Counts decide whether there is a fault, so the same launch always gets the same advice. Samples
only put the faults in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from .code import Code, Place, code_of
from .glossary import Figures
from .instructions import classify

_SMALL = 20_000  # instructions; below this, the call costs more than any fault
_WORTH_THREADS = 1_000_000
_MISS = 10  # what a miss in L1 costs, in instructions
_DIVISION, _ATOMIC = 8, 40
_COSTLY_EACH_OPERATION = 6
_COSTLY_EACH_VECTOR = 64  # instructions, for each vector of the tensors' elements
_ENOUGH_SAMPLES = 50


class Finding(NamedTuple):
    cause: str
    place: Place
    text: str
    remedy: str


class Loop(NamedTuple):
    """One that the threads share. Work is in instructions."""

    place: Place
    work: int
    longest: int


@dataclass
class Evidence:
    figures: Figures
    code: Code
    accesses: list[Figures]
    loops: list[Loop]
    resources: list[Figures]
    tensors: list[dict[str, Any]]
    notes: list[tuple[Place, str]]  # the compiler's
    threads: int
    line_bytes: int
    lanes: int  # of float32, in one vector
    is_x86: bool

    @property
    def instructions(self) -> int:
        return int(self.figures.get("instructions") or 0)

    def least(self, *names: str) -> float:
        rows = (row for row in self.resources if not names or row["resource"] in names)
        return max((row["least_time"] for row in rows), default=0.0)

    @property
    def computing_matters(self) -> bool:
        """Whether fewer instructions could make it faster, or memory would still hold it back."""
        return (
            self.least("arithmetic", "scalar instructions", "loads and stores", "L1")
            >= 0.75 * self.least()
        )


def findings(e: Evidence) -> list[Finding]:
    found = [*_on_a_gpu(e)]
    if e.instructions >= _SMALL:
        atomics = list(_atomics(e))  # they explain its scalar code, and how its threads fare
        blamed = {finding.place for finding in atomics}
        found += atomics + [finding for finding in _accesses(e) if finding.place not in blamed]
        found += [] if atomics else _threads(e)
        if e.computing_matters and not atomics:
            # The first of these is mostly the cause of the others.
            kinds = _idle_lanes, _scalar_code, _float64, _costly_line, _spills
            found += islice((finding for kind in kinds for finding in kind(e)), 1)
    elif not e.instructions:
        found += _foreign(e)
    unique = {(finding.cause, finding.place): finding for finding in reversed(found)}
    return sorted(reversed(unique.values()), key=lambda f: -e.code.lines[f.place].get("samples", 0))


def _atomics(e: Evidence) -> Iterator[Finding]:
    for row in e.accesses:
        updates = row["bytes"] // row["size"]
        if row["access"] != "updates" or _ATOMIC * updates < e.instructions / 2:
            continue
        is_shared = e.threads > 1 and any(loop.longest < loop.work for loop in e.loops)
        collides = is_shared and row["l1_misses"] < updates / 100
        where = ", in a few cache lines that move from core to core" if collides else ""
        yield Finding(
            "contended writes" if collides else "atomics",
            row["place"],
            f"It updates {row['tensor']} atomically {updates:,} times, "
            f"at tens of cycles each{where}.",
            "Write `t[k] += v`, and read the tensor only after the loop. The compiler then needs "
            "no atomics.",
        )


def _accesses(e: Evidence) -> Iterator[Finding]:
    whole = e.instructions + _MISS * e.figures.get("l1_misses", 0)
    for row in e.accesses:
        what, misses, stride = (
            f"It {row['access']} {row['tensor']}",
            row["l1_misses"],
            row["stride"],
        )
        apart = f"{abs(stride):,} bytes apart" if abs(stride or 0) > row["size"] else "far apart"
        moved = row["l1_misses"] * e.line_bytes
        wastes = moved >= 3 * row["bytes"] and _MISS * misses >= 0.15 * whole
        used = (
            f", and uses {row['bytes'] / moved:.0%} of the cache lines that it fetches"
            if wastes
            else ""
        )
        if row["conflicts"] >= misses / 2 and _MISS * row["conflicts"] >= 0.15 * whole:
            level = "L1" if row["l1_conflicts"] >= row["l2_conflicts"] else "L2"
            yield Finding(
                "cache-set conflicts",
                row["place"],
                f"{what} at addresses {apart}. Multiples of a power of two fall in a few of "
                f"{level}'s sets, and evict one another while the rest of the cache is idle.",
                f"Pad the rows of {row['tensor']} by {e.line_bytes} bytes, so that the stride is "
                "no multiple of a large power of two, or walk along the rows.",
            )
        elif (
            row["shared_writes"] >= row["lines_touched"] / 2 and row["shared_writes"] >= whole / 50
        ):
            yield Finding(
                "contended writes",
                row["place"],
                f"{what} in cache lines that other threads write too, so the lines move from core "
                "to core.",
                "Let each iteration of the outer loop gather its own results, and combine "
                "them afterwards.",
            )
        elif 3 * row["gathered_lanes"] >= 0.15 * whole or (wastes and not stride):
            yield Finding(
                "scatter" if row["access"] != "reads" else "gather",
                row["place"],
                f"{what} one element at a time, at positions that follow no stride{used}.",
                "Take whole rows for each index, with the inner loop along the row. Sorted "
                "indices and a smaller table also stay in the caches.",
            )
        elif 2 * row["strided_lanes"] >= 0.15 * whole or (wastes and abs(stride) > row["size"]):
            yield Finding(
                "strided access",
                row["place"],
                f"{what} one element at a time, {apart}{used}.",
                f"Make the innermost om.foreach run along the last axis of {row['tensor']}, or "
                "store the tensor in the order in which it is used: a view with steps, or a "
                "transpose, is strided even along its last axis.",
            )


def _threads(e: Evidence) -> Iterator[Finding]:
    if e.threads < 2 or e.instructions < _WORTH_THREADS:
        return
    serial = e.instructions - sum(loop.work for loop in e.loops)
    whole = serial + sum(loop.longest for loop in e.loops)
    for loop in e.loops:
        even = loop.work / e.threads
        if loop.longest >= 1.4 * even and loop.longest - even >= 0.2 * whole:
            yield Finding(
                "uneven threads",
                loop.place,
                f"One of {e.threads} threads gets {loop.longest / loop.work:.0%} of this loop's "
                "work, and the others wait for it.",
                "Give the outer om.foreach more and smaller iterations: split the long ones, or "
                "make an inner axis part of it.",
            )
    if serial >= 0.5 * whole:
        yield Finding(
            "one thread",
            _heaviest(e, "instructions"),
            f"{serial / e.instructions:.0%} of the instructions run on one of {e.threads} threads.",
            "Make the outermost loop an om.foreach with many iterations, or a reduction such as "
            "om.sum. op.explain says what keeps a `range` loop in order.",
        )


def _heaviest(e: Evidence, name: str) -> Place:
    return max(e.code.lines, key=lambda place: e.code.lines[place].get(name, 0))


def _idle_lanes(e: Evidence) -> Iterator[Finding]:
    lanes = e.figures.get("lanes")
    if not lanes or e.figures["live_lanes"] > 70:
        return
    live = f"Only {e.figures['live_lanes']:.0f}% of the lanes do useful work"
    parted, spare = (
        sum(row.get(name, 0) for row in e.code.lines.values())
        for name in ("parted_lanes", "spare_lanes")
    )
    if parted >= spare:
        yield Finding(
            "divergent lanes",
            _heaviest(e, "parted_lanes"),
            f"{live}: they part here, and those that are off wait while the others run.",
            "Order the data so that neighbours take the same path, or collect the elements that "
            "need the long path and give them a loop of their own.",
        )
    else:
        yield Finding(
            "short rows",
            _heaviest(e, "spare_lanes"),
            f"{live}, as the loop that has them is shorter than a vector.",
            "Flatten the axes into one om.foreach, or fix the short size with om.static so that "
            "a longer loop gets the lanes.",
        )


def _scalar_code(e: Evidence) -> Iterator[Finding]:
    operations = e.figures.get("operations") or 0
    rows = (row for row in e.code.instructions if row.get("executions"))
    kinds = [(classify(row["instruction"], e.is_x86), row["executions"]) for row in rows]
    single = sum(k.amounts.get("machine_operations", 0) * n for k, n in kinds if not k.is_packed)
    if operations and min(single, operations) >= max(operations / 2, e.instructions / 20):
        yield Finding(
            "scalar code",
            _heaviest(e, "operations"),
            f"This computes one element at a time, where a vector holds {e.lanes}.",
            "Put an om.foreach over independent elements around it or inside it. "
            "If each step needs the last, run several such sequences side by side. `op.explain` "
            "says which loop has the lanes.",
        )


def _float64(e: Evidence) -> Iterator[Finding]:
    is_wanted = any(t["dtype"] in ("float64", "complex128", "int64") for t in e.tensors)
    wide = e.figures.get("float64_operations") or 0
    if not is_wanted and wide >= max(e.figures["operations"] / 2, e.instructions / 10):
        yield Finding(
            "float64 arithmetic",
            _heaviest(e, "float64_operations"),
            "This computes in float64, with half as many lanes, though no tensor holds float64.",
            "Indices and `float` parameters are float64 until they meet a typed value. Cast them "
            "first, as in om.float32(i).",
        )


def _spills(e: Evidence) -> Iterator[Finding]:
    if e.figures["spills"] >= 0.3 * e.instructions:
        yield Finding(
            "register spills",
            _heaviest(e, "spills"),
            f"{e.figures['spills'] / e.instructions:.0%} of the instructions move values that "
            "found no register.",
            "Keep fewer values alive at once: unroll less, or split the loop in two.",
        )


def _costly_line(e: Evidence) -> Iterator[Finding]:
    """Hand-written vectors, and a loop that is all that an operator does, are meant to be hot."""

    def cost(row: Figures) -> float:
        units = row.get("vector_instructions", 0) + row.get("scalar_instructions", 0)
        return float(units + _DIVISION * row.get("divisions", 0))

    place, row = max(e.code.lines.items(), key=lambda item: cost(item[1]))
    share = cost(row) / sum(map(cost, e.code.lines.values()))
    vectors = max(tensor["elements"] for tensor in e.tensors) / e.lanes if e.tensors else 1
    functions = [name for name in row.get("functions", []) if name not in ("floordiv", "mod")]
    stands_apart = (row.get("callers") or functions) and not row.get("is_explicit")
    operations = (row.get("operations", 0) + row.get("integer_operations", 0)) / e.lanes
    stands_apart = stands_apart and cost(row) >= _COSTLY_EACH_OPERATION * operations
    if stands_apart and share >= 0.5 and cost(row) >= _COSTLY_EACH_VECTOR * vectors:
        helper = (
            f" It is in the helper {row['function']}, called at {row['callers'][0]}."
            if row["callers"]
            else ""
        )
        spent = f", mostly in {', '.join(functions)}" if functions else ""
        yield Finding(
            "costly line",
            place,
            f"This line is {share:.0%} of the work: {cost(row) / max(vectors, 1):,.0f} "
            f"instructions for each vector of elements{spent}.{helper}",
            "Use a cheaper form: products for small powers, om.exp2 or om.rsqrt where they fit, "
            "and one division outside the loop.",
        )


def _on_a_gpu(e: Evidence) -> Iterator[Finding]:
    def traffic(row: Figures) -> float:
        return float((row.get("bytes_read") or 0) + (row.get("bytes_written") or 0))

    whole = traffic(e.figures)
    for place, note in e.notes if whole >= _WORTH_THREADS else []:
        share = traffic(e.code.lines.get(place, {})) / whole
        if note.endswith("uncoalesced") and share >= 0.25:
            yield Finding(
                "uncoalesced access",
                place,
                f"It {note}: neighbouring threads are not at neighbouring addresses.",
                "Make the last axis of the om.foreach the last axis of the tensor.",
            )


def _foreign(e: Evidence) -> Iterator[Finding]:
    """C++ and exported code have only clocks and samples to go by."""
    if (e.figures.get("samples") or 0) < _ENOUGH_SAMPLES or not e.code.instructions:
        return
    kinds = [(classify(r["instruction"], e.is_x86), r["samples"]) for r in e.code.instructions]
    packed = sum(count for kind, count in kinds if kind.is_packed)
    single = sum(
        n for kind, n in kinds if "machine_operations" in kind.amounts and not kind.is_packed
    )
    if single >= 0.3 * e.figures["samples"] and single > 4 * packed:
        yield Finding(
            "scalar code",
            _heaviest(e, "samples"),
            f"This computes one element at a time, where a vector holds {e.lanes}.",
            "The compiler did not vectorise the loop; `-fopt-info-vec-missed` in cflags says why. "
            "It never reorders a float sum without `#pragma omp simd reduction`.",
        )


def described(finding: Finding) -> dict[str, Any]:
    cause, place, text, remedy = finding
    return {"cause": cause, "code": code_of(place), "text": text, "remedy": remedy}
