"""A program's two stages, as kernels and the host's steps.

Control flow around kernels stays on the host. Whatever else touches tensors runs on the device, and
passes its values on in memory, so the host waits only if its own course depends on them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ...ir import builder, nodes
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.location import Location
from ...ir.nodes import Body, Program, Statement
from ...ir.rewriter import substituted
from ...passes.stages import Stages
from ..abilities import Abilities
from ..lowering import Lowering
from ..reducers import reducer_for
from . import c_text, launches
from .host import Host, Step
from .target import Gpu
from .teams import with_zeroing_loop
from .unit import Unit


class Stage(NamedTuple):
    registers: list[int]
    steps: list[Step]


class Emitted(NamedTuple):
    text: str
    kernels: list[str]
    plan: Stage
    launch: Stage
    workspace_count: int  # the last is the state
    state_words: int
    can_fail: bool  # on the device
    notes: list[tuple[Location, str]]


def emit(program: Program, stages: Stages, target: Gpu) -> Emitted:
    with program.pool.active():
        # PoCL 3.0 miscompiles vstore_half in a loop with barriers.
        unit = Unit(program, target, Lowering(Abilities(converts_float16=target.dialect == "cuda")))
        buffers = [buffer for buffer, _ in program.outputs] + stages.workspaces
        launch = Host(unit, buffers, _on_host_or_device)
        _on_host_or_device(launch, _in_order(stages.launch, program, only_ordered=True))

        # The host reads it to wait for the device, even if no kernel uses it.
        waits = any(name in ("repeat", "fail") for name, _ in launch.steps)
        state_words = unit.state_words * bool(waits or unit.flags or unit.cells)
        unit.state.shape = [ir.const(state_words)]
        extra = [*unit.scratch, unit.state]
        for step, used in launch.launches:
            step.extend(map([*program.arguments, *buffers, *extra].index, used))
        plan = Host(unit, buffers + extra, _on_host)
        sizes: Body = [nodes.Allocate(list(buffer.shape), buffer=buffer) for buffer in extra]
        _on_host(plan, sizes + _in_order(stages.plan, program, only_ordered=False))
    return Emitted(
        "\n".join([c_text.header(target.dialect), *unit.texts()]),
        list(unit.kernels),
        Stage(plan.registers, plan.steps),
        Stage(launch.registers, launch.steps),
        len(stages.workspaces) + len(extra),
        state_words,
        bool(unit.flags),
        unit.notes,
    )


def _on_host(host: Host, body: Body) -> None:
    for statement in body:
        host.statement(statement)


def _is_parallel(statement: Statement, target: Gpu) -> bool:
    if not nodes.is_foreach(statement):
        return isinstance(statement, nodes.Launch)
    count = math.prod(max(extent.hi, 0) for extent in statement.args)
    has_loops = any(map(nodes.is_loop, nodes.walk(statement.bodies[0])))
    return has_loops or count > target.tuning.most_serial_iterations


def _on_host_or_device(host: Host, body: Body) -> None:
    waiting: Body = []  # for one thread of the device

    def flush() -> None:
        if waiting:
            launches.serial(host, waiting)
        waiting.clear()

    for statement in [new for old in body for new in with_zeroing_loop(old)]:
        inside = list(nodes.walk([statement]))
        steers = isinstance(statement, nodes.Yield) or nodes.escapes(statement)
        reads = ir.dependencies(nodes.arguments([statement])) & ~nodes.bound_in(statement)
        needs_device = reads & ~host.leaves or any(
            isinstance(s, nodes.Access | nodes.Foreach | nodes.Allocate) for s in inside
        )
        is_parallel = any(_is_parallel(s, host.unit.target) for s in inside)
        if isinstance(statement, nodes.Allocate):
            host.unit.scratch += {statement.buffer} - {*host.unit.scratch}
        elif needs_device and not steers and not is_parallel:
            waiting.append(statement)
        else:
            flush()
            if isinstance(statement, nodes.Launch):
                launches.manual(host, statement)
            elif isinstance(statement, nodes.Foreach):
                launches.parallel(host, statement)
            else:
                host.statement(statement)
    flush()


def _in_order(body: Body, program: Program, only_ordered: bool) -> Body:
    """Makes foreaches plain loops."""
    result: Body = []
    for statement in body:
        statement.bodies = [_in_order(inner, program, only_ordered) for inner in statement.bodies]
        if nodes.is_foreach(statement) and (statement.ordered or not only_ordered):
            ir.pool().location = statement.location
            result += _as_loop(statement, program.strict)
        else:
            result.append(statement)
    return result


def _as_loop(loop: nodes.Foreach, strict: bool) -> Body:
    count = math.prod((extent.max(0) for extent in loop.args), start=ir.const(1))

    def iteration(position: Expr) -> Body:
        indices = builder.unravelled(position, loop.args)
        return substituted(loop.bodies[0], dict(zip(loop.params, indices, strict=True)))

    if not loop.reduction:
        return [builder.fold(count, [], lambda position, _: (iteration(position), []))]
    types = [term.type for term in loop.bodies[0][-1].args]
    reducer = reducer_for(loop.reduction, types, strict, widens=False)

    def step(position: Expr, total: list[Expr]) -> tuple[Body, list[Expr]]:
        *body, last = iteration(position)
        term = reducer.step(reducer.start(), last.args, ir.const(0))
        return body, reducer.merge(total, reducer.widen(term, position))

    totals = builder.fold(count, reducer.empty(), step)
    finish = nodes.Block(results=loop.results)
    finish.bodies = [[totals, nodes.Exit(reducer.finish(totals.results), target=finish)]]
    return [finish]
