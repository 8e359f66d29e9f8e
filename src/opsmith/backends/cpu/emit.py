"""A program's two stages as an LLVM module. native/runtime/kernel.h declares its functions."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import expr as ir
from ...ir.location import Location
from ...ir.nodes import Body, Program
from ...ir.types import F64, I64
from ...passes.stages import Stages
from . import checks, control, foreach, memory  # noqa: F401 - importing them registers their statements
from .emitter import Emitter, Unit
from .lanes import Layout
from .llvm_text import Module, scalar_type
from .lowering import Lowering
from .target import Target
from .values import find_homes


class Emitted(NamedTuple):
    text: str
    notes: list[tuple[Location, str]]


def emit(program: Program, stages: Stages, target: Target) -> Emitted:
    with program.pool.active():
        unit = Unit(program, Module(target, program.location), Lowering(target), Layout(target))
        plan = _entry(unit, "opsmith_plan", "ptr %sizes, ptr %bytes", stages.plan)
        plan.planned = [buffer for buffer, _ in program.outputs] + stages.workspaces
        plan.run(stages.plan)
        plan.f.finish()

        launch = _entry(unit, "opsmith_launch", "ptr noalias readonly %buffers", stages.launch)
        launch.may_use_threads = True
        for position, buffer in enumerate(program.arguments + plan.planned):
            pointer = launch.f.element("ptr", "%buffers", position)
            launch.pointers[buffer] = launch.f.let(f"load ptr, ptr {pointer}")
        launch.run(stages.launch)
        launch.f.finish()
    return Emitted(unit.module.text(), list(unit.notes))


def _entry(unit: Unit, name: str, parameters: str, body: Body) -> Emitter:
    program = unit.program
    unit.homes = find_homes(body, unit.lower)
    unit.layout.choose(body, program.lane)
    e = Emitter(unit, name, f"ptr noalias readonly %parameters, {parameters}", program.location)
    for position, parameter in enumerate(program.layout + program.scalars):
        if not parameter.is_const:
            type = F64 if parameter.type is F64 else I64
            pointer = e.f.element("i64", "%parameters", position)
            word = e.values.fresh(type, e.f.let(f"load {scalar_type(type)}, ptr {pointer}"))
            e.values.bind(parameter, e.values.scalar(ir.cast(word, parameter.type)))
    return e
