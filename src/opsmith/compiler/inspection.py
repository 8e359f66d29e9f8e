"""What the compiler made of a program, as text for people."""

from __future__ import annotations

import os
from collections import defaultdict

from ..ir import nodes
from ..ir.location import Location
from ..ir.nodes import Program
from ..ir.printer import format_program
from . import driver

STAGES = ("ir", "llvm", "asm")


def source(program: Program, stage: str) -> str:
    target = driver.host_target()
    _, emitted = driver.lower(program, target)
    if stage == "ir":
        return format_program(program)
    from ..backends.cpu.machine_code import translate

    return str(translate(emitted.text, target, stage))


def _bounds(program: Program) -> set[nodes.Failure]:
    return {s.failure for s in nodes.walk(program.body) if isinstance(s, nodes.Bounds)}


def explain(program: Program) -> str:
    target, written = driver.host_target(), _bounds(program)
    _, emitted = driver.lower(program, target)
    by_line: dict[tuple[str, int], list[tuple[Location, str]]] = defaultdict(list)
    for location, note in emitted.notes:
        by_line[location.file, location.line].append((location, note))
    lines = [f"{program.name}, for {target.simd} ({target.name})"]
    for notes in by_line.values():
        at = notes[0][0]
        lines.append(f"{os.path.basename(at.file)}:{at.line}: {at.text.strip()}")
        lines += [f"    {note}" for note in dict.fromkeys(note for _, note in notes)]
    loops = [s for s in nodes.walk(program.body) if nodes.is_loop(s)]
    kept = {s.failure for s in nodes.walk(loops) if isinstance(s, nodes.Bounds)}
    remaining = _bounds(program)
    lines.append(
        f"Bounds checks: {len(written - remaining)} proved, {len(remaining - kept)} before "
        f"the loops, {len(kept)} inside them."
    )
    return "\n".join(lines)
