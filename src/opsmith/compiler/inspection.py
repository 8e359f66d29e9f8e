"""What the compiler made of a program, as text for people."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .. import progress
from ..backends.gpu.target import Gpu
from ..forks import COMPILER_LOCK
from ..frontend.races import find_races
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.location import Location
from ..ir.nodes import Program
from ..ir.printer import format_program
from . import driver, gpu, nvrtc

GPU_STAGES = {"opencl": "opencl", "cuda": "cuda", "ptx": "cuda"}  # each with its kind of device
STAGES = ("ir", "llvm", "asm", *GPU_STAGES)


def source(program: Program, stage: str, target: Gpu | None) -> str:
    text: str = _lowered(program, target)[0].text
    if stage == "ir":
        return format_program(program)
    if target:
        architecture = f"sm_{target.architecture}"
        return nvrtc.translate(text, architecture, "ptx").decode() if stage == "ptx" else text
    with COMPILER_LOCK:
        from ..backends.cpu.machine_code import translate

    return str(translate(text, driver.host_target(), stage))


def _lowered(program: Program, target: Gpu | None) -> tuple[Any, str]:
    """The code, and what it is for."""
    with progress.shown(f"compiling {program.name}"), COMPILER_LOCK:
        if target:
            dialect = {"cuda": "CUDA", "opencl": "OpenCL"}[target.dialect]
            return gpu.lower(program, target)[1], dialect
        cpu = driver.host_target()
        return driver.lower(program, cpu)[1], f"{cpu.simd} ({cpu.name})"


def _bounds(program: Program) -> set[nodes.Failure]:
    return {check.failure for check in walks.find(program.body, nodes.Bounds)}


def _races(program: Program) -> Iterator[tuple[Location, str]]:
    for first, second, _ in find_races(program):
        other = f"another iteration touches on line {first.location.line}"
        text = f"touches an element of {first.buffer.name} that {other}: THIS IS A RACE"
        yield second.location, text


def _roundings(program: Program) -> Iterator[tuple[Location, str]]:
    """Those whose results the program uses. A constant's may have been folded into another."""
    roots = walks.arguments(program.body)
    used = set(ir.operations(roots))
    for (location, result), text in program.roundings.items():
        if result.is_const or result in used:
            yield location, text


def explain(program: Program, target: Gpu | None) -> str:
    written, notes = _bounds(program), [*_races(program), *_roundings(program)]
    emitted, processor = _lowered(program, target)
    by_line: dict[tuple[str, int], list[tuple[Location, str]]] = defaultdict(list)
    for location, note in [*emitted.notes, *notes]:
        by_line[location.file, location.line].append((location, note))
    lines = [f"{program.name}, for {processor}"]
    own_file = program.location.file
    for _, found in sorted(by_line.items(), key=lambda item: (item[0][0] != own_file, item[0])):
        at = found[0][0]
        lines.append(f"{os.path.basename(at.file)}:{at.line}: {at.text.strip()}")
        lines += [f"    {note}" for note in dict.fromkeys(note for _, note in found)]
    loops = [s for s in walks.walk(program.body) if walks.is_loop(s)]
    kept = {check.failure for check in walks.find(loops, nodes.Bounds)}
    remaining = _bounds(program)
    lines.append(
        f"Bounds checks: {len(written - remaining)} proved, {len(remaining - kept)} before "
        f"the loops, {len(kept)} inside them."
    )
    return "\n".join(lines)
