"""Counts the blocks of code that cannot count its own, such as another CPU's.

Its LLVM form is given counters and runs here. The machine's blocks mostly bear the names of LLVM's,
and the counts of the others follow from the flow between them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .circulation import Arc, cheapest_circulation
from .listing import Listing
from .target import Target

_DEFINE = re.compile(r"define .*?@([\w.]+)\(")
_LABEL = re.compile(r"([\w.]+):")
_BRANCH = re.compile(r"\s*br i1 ([^,]+),")
OUTSIDE = -1
_MISMATCH, _STEP = 1000, 1  # what a count costs that disagrees with its name, and any other


@dataclass
class CountedBlocks:
    names: list[tuple[str, str]] = field(default_factory=list)  # the function, and the label
    lengths: list[int] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


def add_block_counters(module: str, host: Target, counters: int, on_branch: int) -> CountedBlocks:
    """`on_branch`, unless it is 0, is called with each branch's block and whether it is taken."""
    counted = CountedBlocks()
    counted.lines += _instrumented(counted, module, host, counters, on_branch)
    return counted


def _instrumented(
    counted: CountedBlocks, module: str, host: Target, counters: int, on_branch: int
) -> Iterator[str]:
    function, is_due = "", False
    for line in module.splitlines():
        if line.startswith("target "):
            line = f'target triple = "{host.triple}"' if "triple" in line else ""  # noqa: PLW2901
        elif found := _DEFINE.match(line):
            function, is_due = found[1], True
            counted.names.append((function, ""))
            counted.lengths.append(0)
        elif function and (found := _LABEL.match(line)):
            if not is_due:  # else the entry block has a name
                counted.names.append((function, found[1]))
                counted.lengths.append(0)
            is_due = True
        elif line == "}":
            function = ""
        elif function and line.strip() and not re.match(r"\s*%\S+ = (phi|alloca) ", line):
            k = len(counted.names) - 1
            counted.lengths[k] += 1
            if is_due:
                cell = f"ptr inttoptr (i64 {counters + 8 * k} to ptr)"
                yield f"%old.{k} = load i64, {cell}\n%new.{k} = add i64 %old.{k}, 1"
                yield f"store i64 %new.{k}, {cell}"
            is_due = False
            if on_branch and (found := _BRANCH.match(line)):
                yield f"%taken.{k} = zext i1 {found[1]} to i64"
                yield f"call void inttoptr (i64 {on_branch} to ptr)(i64 {k}, i64 %taken.{k})"
        yield line


def blocks_by_name(listing: Listing, names: Sequence[tuple[str, str]]) -> list[int | None]:
    """For each of the machine's blocks, the counter of the LLVM block that it starts."""
    unused = {name: k for k, name in enumerate(names)}
    found: list[int | None] = []
    for k, block in enumerate(listing.blocks):
        is_entry = not k or listing.blocks[k - 1].function != block.function
        has_name = is_entry or block.name
        key = block.function, "" if is_entry else block.name
        found.append(unused.pop(key, None) if has_name else None)
    return found


def flow_through(
    successors: Sequence[Sequence[int]], entries: Sequence[int], wanted: Sequence[int | None]
) -> Counter[tuple[int, int]]:
    """How often each block is left for each other, or for `OUTSIDE`.

    These are the counts nearest to `wanted` with which a block is left as often as it is entered.
    """
    entries = [k for k in entries if wanted[k]]
    if not entries:
        return Counter()
    arcs = [Arc(("in", OUTSIDE), ("in", k)) for k in entries]
    exits: list[tuple[int, int, int]] = []  # Each has a block, what follows it, and a cost.
    for k in _passable(successors, wanted):
        trust = _MISMATCH * (len(wanted) if k in entries else 1)
        arcs.append(Arc(("in", k), ("out", k), _STEP if wanted[k] is None else trust))
        if wanted[k]:
            arcs.append(Arc(("in", k), ("out", k), -trust, capacity=wanted[k]))
        exits += [(k, other, 0) for other in successors[k] or [OUTSIDE]]
        # A run that was cut short may have ended anywhere.
        exits.append((k, OUTSIDE, _MISMATCH * len(wanted) // 2))
    between = [Arc(("out", k), ("in", other), cost) for k, other, cost in exits]
    counts = cheapest_circulation(between + arcs)[: len(between)]
    flow: Counter[tuple[int, int]] = Counter()
    for (k, other, _), count in zip(exits, counts, strict=True):
        flow[k, other] += count
    return +flow


def _passable(successors: Sequence[Sequence[int]], wanted: Sequence[int | None]) -> list[int]:
    """The blocks that may have run. Most of a function handles cases that did not arise."""
    found = [k for k, count in enumerate(wanted) if count]
    seen = set(found)
    for k in found:
        for other in successors[k]:
            if other not in seen and (wanted[other] is None or wanted[k]):
                seen.add(other)
                found.append(other)
    return found


def runs_of(flow: Counter[tuple[int, int]], block_count: int) -> list[int]:
    runs = [0] * block_count
    for (block, _), count in flow.items():
        runs[block] += count
    return runs
