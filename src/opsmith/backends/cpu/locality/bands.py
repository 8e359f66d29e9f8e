"""Runs several time steps of a stencil on one band of rows, while that is in a core's cache.

Each stage of each step leaves out a few more rows at the band's edges, so it needs nothing from
other bands. Then the wedges between the bands are filled in. This is split tiling: each element
is computed once, from the same values as before.

    for t:                          for each block of steps:
        foreach i: ...      ->          foreach band: for t in block: foreach i in band, shrinking
                                        foreach edge: for t in block: foreach i near edge, growing
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ....analysis.accesses import Site
from ....analysis.facts import Facts
from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Body, Buffer, Program, Statement
from ....ir.polynomial import exact, polynomial
from ....ir.rewriter import duplicated
from ....ir.types import BOOL, F64
from ....passes.neighbours import is_plain
from ....tuning import Locality
from ..cuts import real, whole
from .stages import FAR, Stage, outer_steps, take_checks, touching, written_rows

_MOST_STATEMENTS = 400
_FARTHEST = 8  # rows between an element and a neighbour that it reads


def block_time_steps(program: Program, tuning: Locality) -> None:
    for loop in outer_steps(program.body):
        inside, written = list(walks.walk([loop])), written_rows(loop)
        if not written or len(inside) > _MOST_STATEMENTS:
            continue
        ir.pool().location = loop.location
        (copy,) = duplicated([loop])
        assert isinstance(copy, nodes.For)
        passes = take_checks(copy)
        walks.rewrite(copy.bodies[0], partial(_by_row, written))
        if passes and (step := _Step.of(copy, written)):
            suits, blocked = _in_bands(step, tuning)
            suits &= passes
            if not suits.equals(False):
                walks.replace_statement(program.body, loop, builder.when(suits, blocked, [loop]))
                note = "the loop runs several steps on each band of rows, if the tensors are large"
                program.notes.append((loop.location, note))


def _by_row(written: set[Buffer], loop: Statement) -> Body:
    """A loop that sets several edges, such as the first and last rows, becomes one for each."""
    if not is_plain(loop) or loop.results or walks.allocated([loop]):
        return [loop]
    rows = {s.element.indices[0] for s in touching([loop], written) if s.access.values}
    if len(rows) < 2 or all(row.depends & walks.bound_in(loop) for row in rows):
        return [loop]
    (body,), start, parts = loop.bodies, 0, Body()
    while start < len(body):
        end = _end_of_group(body, start)
        parts += duplicated([replace(loop, bodies=[body[start:end]])])
        start = end
    return parts


@dataclass
class _Step:
    """A loop's body as a row of stages. Those in the arms of a branch take the same places."""

    loop: nodes.For
    written: set[Buffer]
    length: int  # of that row
    reach: int  # the most rows between two iterations that touch one element
    requirement: Expr

    @staticmethod
    def of(loop: nodes.For, written: set[Buffer]) -> _Step | None:
        stages: list[Stage] = []

        def record(stage: Stage, _place: int) -> Body:
            stages.append(stage)
            return []

        found = _with_stages_replaced(loop.bodies[0][:-1], written, record)
        near = [stage.is_near(loop) for stage in stages]
        if found is None or not all(near) or not any(stage.axis == 0 for stage in stages):
            return None
        stores, every = list[int](), list[int]()
        for stage in stages:
            for site in touching(stage.statements, written):
                if (offsets := _offsets(site, stage.row)) is None:
                    return None
                every += offsets
                stores += offsets if site.access.values else ()
        reach = max(1, *(abs(a - b) for a in stores for b in every))
        return _Step(loop, written, found[1], reach, ir.all_of(filter(None, near)))

    def restricted(self, time: Expr, rows: Callable[[int], tuple[Expr, Expr]]) -> Body:
        """The step at that time. `rows` gives the limits of the stage at each place."""
        found = _with_stages_replaced(
            self.loop.bodies[0][:-1], self.written, lambda stage, place: stage.within(*rows(place))
        )
        assert found is not None
        return duplicated(found[0], {self.loop.counter: time})


def _with_stages_replaced(
    body: Body, written: set[Buffer], of: Callable[[Stage, int], Body], place: int = 0
) -> tuple[Body, int] | None:
    """The new body and the place after its last stage, unless some part of it is no stage."""
    found, start = Body(), 0
    while start < len(body):
        statement, end = body[start], _end_of_group(body, start)
        if not touching([statement], written) and not walks.has_loops([statement]):
            found.append(statement)
            end = start + 1
        elif type(statement) is nodes.If and walks.has_loops([statement]):
            first, second = (_with_stages_replaced(b, written, of, place) for b in statement.bodies)
            if not (first and second):
                return None
            found.append(replace(statement, bodies=[first[0], second[0]]))
            place = max(first[1], second[1])
        elif stage := Stage.of(body[start:end], written):
            found, place = found + of(stage, place), place + 1
        else:
            return None
        start = end
    return found, place


def _end_of_group(body: Body, start: int) -> int:
    """The statements from there must take in all uses of their results."""
    end = start + 1
    for position in range(end, len(body)):
        results = ir.dependencies(x for statement in body[start:end] for x in statement.results)
        if walks.free_in(body[position]) & results:
            end = position + 1
    return end


def _offsets(site: Site, row: Expr) -> tuple[int, int] | None:
    """How far below and above the stage's row the access may be."""
    index = site.element.indices[0]
    if not (gap := polynomial(index) - polynomial(row)).atoms:
        return (gap.constant, gap.constant) if abs(gap.constant) <= _FARTHEST else None
    gap, facts = exact(index) - exact(row), Facts().on_reaching(site)
    if not (facts.show(gap + _FARTHEST) and facts.show(-gap + _FARTHEST)):
        return None
    below, above = (
        next(n for n in range(_FARTHEST + 1) if facts.show(side + n)) for side in (gap, -gap)
    )
    return -below, above


def _in_bands(step: _Step, tuning: Locality) -> tuple[Expr, Body]:
    loop, reach = step.loop, step.reach
    shapes = {
        access.buffer: access.element.shape
        for access in walks.find([loop], nodes.Access)
        if not ir.dependencies(access.element.shape) & walks.bound_in(loop)
        and access.rank
        and (access.buffer in step.written or access.rank > 1)
    }
    if not step.written <= set(shapes):
        return ir.const(False, BOOL), []
    rows, row_bytes = ir.const(0), ir.const(0, F64)
    for buffer, shape in shapes.items():
        rows = rows.max(shape[0]) if buffer in step.written else rows
        row_bytes += math.prod(map(real, shape[1:]), start=ir.const(buffer.type.size, F64))
    shrinking = 2 * reach * step.length  # the rows that a band loses in a step
    lowest = tuning.fewest_steps * shrinking + reach

    # The form must not depend on the machine, as its sums may have another order.
    suits = step.requirement & (loop.count >= tuning.fewest_steps) & (rows >= 2 * lowest)
    suits &= row_bytes * lowest <= tuning.most_band_bytes
    suits &= row_bytes * real(rows) >= tuning.fewest_bytes

    resources = builder.resources()
    threads, cache_bytes = resources.results
    fitting = whole(real(cache_bytes) * tuning.share_of_cache / row_bytes, FAR)
    wanted = builder.pieces(builder.pieces(rows, fitting), threads) * threads
    bands = wanted.min(rows // lowest).max(1).min(FAR)
    height = builder.bounded(rows // bands, FAR)
    steps = ((height - reach) // shrinking).max(1)

    def rows_at(is_wedge: Expr, band: Expr, t: Expr, place: int) -> tuple[Expr, Expr]:
        margin, edge = (t * step.length + place) * reach, (band + 1) * height
        low = ir.select(band > 0, edge - height + margin, -FAR)
        high = ir.select(band < bands - 1, edge - margin, FAR)
        return ir.select(is_wedge, edge - margin, low), ir.select(is_wedge, edge + margin, high)

    def task(block: Expr, is_wedge: Expr, band: Expr) -> Body:
        def one_step(t: Expr) -> Body:
            return step.restricted(block * steps + t, partial(rows_at, is_wedge, band, t))

        return [builder.repeat(builder.piece(loop.count, steps, block), one_step)]

    def phase(block: Expr, turn: Expr) -> Body:
        tasks = builder.foreach([bands - turn], partial(task, block, turn > 0))
        return [replace(tasks, workers="cores", is_alternative=True)]

    def block(number: Expr) -> Body:
        return [builder.repeat(ir.const(2), partial(phase, number))]

    return suits, [resources, builder.repeat(builder.pieces(loop.count, steps), block)]
