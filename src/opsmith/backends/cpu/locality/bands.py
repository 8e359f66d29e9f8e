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
from dataclasses import replace

from ....analysis.accesses import Site
from ....analysis.facts import Facts
from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Body, Buffer, Program
from ....ir.polynomial import exact, polynomial
from ....ir.rewriter import duplicated
from ....ir.types import BOOL, F64
from ....tuning import Locality
from ..cuts import real, whole
from .stages import FAR, Stage, outer_steps, take_checks, touching, written_rows

_MOST_STATEMENTS = 400
_FARTHEST = 8  # rows between an element and a neighbour that it reads


def block_time_steps(program: Program, tuning: Locality) -> None:
    if program.lane.hi:
        return  # Code with explicit vectors has made its own choices.
    for loop in outer_steps(program.body):
        inside, written = list(walks.walk([loop])), written_rows(loop)
        if not written or len(inside) > _MOST_STATEMENTS:
            continue
        ir.pool().location = loop.location
        (copy,) = duplicated([loop])
        assert isinstance(copy, nodes.For)
        if (passes := take_checks(copy)) and (step := _Step(copy, written)).is_stencil:
            suits, blocked = _in_bands(step, tuning)
            suits &= passes
            if not suits.equals(False):
                walks.replace_statement(program.body, loop, builder.when(suits, blocked, [loop]))
                note = "the loop runs several steps on each band of rows, if the tensors are large"
                program.notes.append((loop.location, note))


class _Step:
    """The stages of the loop's body. Those in the arms of a branch take the same numbers."""

    def __init__(self, loop: nodes.For, written: set[Buffer]) -> None:
        self.loop, self.written, self.is_stencil = loop, written, True
        self.stages: list[Stage] = []
        _, self.length = self.rewritten(self._record)
        offsets = [
            _offsets(site, stage.row)
            for stage in self.stages
            for site in touching(stage.statements, written)
        ]
        near = [stage.is_near(loop) for stage in self.stages]
        self.is_stencil &= all(offsets) and all(near) and any(s.axis == 0 for s in self.stages)
        if self.is_stencil:
            kinds = [s.access.values for x in self.stages for s in touching(x.statements, written)]
            every = [end for pair in offsets if pair for end in pair]
            stores = [
                e for pair, own in zip(offsets, kinds, strict=True) if own for e in pair or ()
            ]
            self.reach = max(1, *(abs(a - b) for a in stores for b in every))
            self.requirement = ir.all_of(filter(None, near))

    def _record(self, stage: Stage, _order: int) -> Body:
        self.stages.append(stage)
        return []

    def rewritten(self, of: Callable[[Stage, int], Body]) -> tuple[Body, int]:
        """The body with each stage replaced, and how many there are in a row."""
        return self._rewritten(self.loop.bodies[0][:-1], of, 0)

    def _rewritten(self, body: Body, of: Callable[[Stage, int], Body], n: int) -> tuple[Body, int]:
        found, position = Body(), 0
        while position < len(body):
            statement, end = body[position], _end_of_group(body, position)
            if not touching([statement], self.written) and not walks.has_loops([statement]):
                found.append(statement)
                end = position + 1
            elif type(statement) is nodes.If and walks.has_loops([statement]):
                arms = [self._rewritten(arm, of, n) for arm in statement.bodies]
                found.append(replace(statement, bodies=[arm for arm, _ in arms]))
                n = max(count for _, count in arms)
            elif stage := Stage.of(body[position:end], self.written):
                found, n = found + of(stage, n), n + 1
            else:
                self.is_stencil = False
            position = end
        return found, n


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

    def block(number: Expr) -> Body:
        def band(is_wedge: Expr, position: Expr) -> Body:
            def one_step(t: Expr) -> Body:
                def clipped(stage: Stage, order: int) -> Body:
                    margin = (t * step.length + order) * reach
                    edge = (position + 1) * height
                    low = ir.select(position > 0, edge - height + margin, -FAR)
                    high = ir.select(position < bands - 1, edge - margin, FAR)
                    return stage.within(
                        ir.select(is_wedge, edge - margin, low),
                        ir.select(is_wedge, edge + margin, high),
                    )

                return duplicated(step.rewritten(clipped)[0], {loop.counter: number * steps + t})

            return [builder.repeat(builder.piece(loop.count, steps, number), one_step)]

        def phase(turn: Expr) -> Body:
            tasks = builder.foreach([bands - turn], lambda position: band(turn > 0, position))
            return [replace(tasks, workers="cores", is_alternative=True)]

        return [builder.repeat(ir.const(2), phase)]

    return suits, [resources, builder.repeat(builder.pieces(loop.count, steps), block)]
