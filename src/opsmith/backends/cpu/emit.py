"""A program's two stages as an LLVM module. native/runtime/kernel.h declares its functions."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.location import Location
from ...ir.nodes import Body, Program
from ...ir.types import BOOL, F64, I64
from ...passes.stages import Stages
from ..lowering import Lowering
from . import allocation, atomics, checks, control, foreach, shortcuts, sorting  # noqa: F401 - importing them registers their statements
from .emitter import Emitter, Unit
from .lanes import Layout
from .llvm_text import Module, scalar_type
from .probes import Probes
from .target import Target
from .values import find_homes


class Emitted(NamedTuple):
    text: str
    notes: list[tuple[Location, str]]
    tasks: dict[str, Location]
    vectors: int  # the leaves that are explicit vectors

    def is_vector(self, *values: Expr) -> bool:
        return bool(ir.dependencies(values) & self.vectors)


def emit(program: Program, stages: Stages, target: Target, probes: Probes | None = None) -> Emitted:
    with program.pool.active():
        unit = Unit(
            program, Module(target, program.location), Lowering(target.abilities), Layout(target)
        )
        plan = _entry(unit, "opsmith_plan", "ptr %sizes, ptr %bytes", stages.plan)
        plan.planned = [buffer for buffer, _ in program.outputs] + stages.workspaces
        plan.run(stages.plan)
        plan.f.finish()

        unit.probes = probes
        launch = _entry(unit, "opsmith_launch", "ptr noalias readonly %buffers", stages.launch)
        launch.may_use_threads = True
        for position, buffer in enumerate(program.arguments + plan.planned):
            pointer = launch.f.element("ptr", "%buffers", position)
            launch.pointers[buffer] = launch.f.let(f"load ptr, ptr {pointer}")
        _find_streams(launch, stages.launch)
        launch.run(stages.launch)
        launch.f.finish()
    vectors = unit.layout.explicit.variation.leaves if unit.layout.explicit else 0
    return Emitted(unit.module.text(), [*program.notes, *unit.notes], unit.tasks, vectors)


def _entry(unit: Unit, name: str, parameters: str, body: Body) -> Emitter:
    program = unit.program
    unit.layout.choose(body, program.lane)
    unit.lower.shared_divisions |= _shared_divisions(unit, body)
    unit.homes = find_homes(body, unit.lower)
    e = Emitter(unit, name, f"ptr noalias readonly %parameters, {parameters}", program.location)
    for position, parameter in enumerate(program.layout + program.scalars):
        if not parameter.is_const:
            type = F64 if parameter.type is F64 else I64
            pointer = e.f.element("i64", "%parameters", position)
            word = e.values.fresh(type, e.f.let(f"load {scalar_type(type)}, ptr {pointer}"))
            e.values.bind(parameter, e.values.scalar(ir.cast(word, parameter.type)))
    return e


def _shared_divisions(unit: Unit, body: Body) -> set[Expr]:
    """LLVM already multiplies for a constant divisor, except in vectors of 64-bit integers."""
    found = set()
    for loop in filter(walks.is_loop, walks.walk(body)):
        lanes, changing = unit.layout.lanes.get(loop), walks.bound_in(loop)
        if lanes:
            changing = lanes.variation.leaves
        elif walks.has_loops(loop.bodies[0]):
            continue
        for expr in ir.operations(walks.arguments(loop.bodies[0])):
            divisor = expr.args[-1]
            if expr.op in ("floordiv", "mod") and expr.depends & changing and expr.type.bits >= 32:
                is_slow = not divisor.is_const or (lanes and expr.type.bits == 64)
                if is_slow and not divisor.depends & walks.bound_in(loop):
                    found.add(expr)
                    unit.notes[expr.location, "divides by multiplying with a reciprocal"] = None
    return found


def _find_streams(launch: Emitter, body: Body) -> None:
    """An output that is large, and that nothing here reads, need not pass through the cache."""
    program = launch.unit.program
    read = {access.buffer for access in walks.find(body, nodes.Load, nodes.Atomic)}
    for position, (buffer, _) in enumerate(program.outputs, len(program.layout + program.scalars)):
        if buffer not in read and not buffer.is_late and launch.target.is_x86:
            size = launch.f.let(f"load i64, ptr {launch.f.element('i64', '%parameters', position)}")
            is_large = launch.f.let(f"icmp sge i64 {size}, {launch.target.tuning.streamed_bytes}")
            launch.unit.streams[buffer] = launch.values.fresh(BOOL, is_large)
