"""Runs several steps of an elimination on a few rows at a time, as in LU or Cholesky.

Each step finishes one row, its pivot, and updates each later row from itself and the pivot. So the
rows that are not pivots of a block of steps can wait, and then take all those steps together. Each
element gets the same operations in the same order as before.

    for k:                              for each block of steps:
        d = finish row k                    for k in block: d[k] = finish row k
        foreach i > k:          ->              foreach i > k in block: update row i
            update row i                    foreach tile of later rows:
                                                for k in block: foreach i in tile: update row i
"""

from __future__ import annotations

from dataclasses import replace

from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Body, Buffer, Program
from ....ir.polynomial import is_same, polynomial
from ....ir.rewriter import duplicated
from ....ir.types import BOOL
from ....tuning import Locality
from .stages import FAR, Stage, outer_steps, take_checks, touching, written_rows

_MOST_STATEMENTS = 120


def block_pivots(program: Program, tuning: Locality) -> None:
    for loop in outer_steps(program.body):
        written = written_rows(loop)
        if not written or len(list(walks.walk([loop]))) > _MOST_STATEMENTS:
            continue
        ir.pool().location = loop.location
        (copy,) = duplicated([loop])
        assert isinstance(copy, nodes.For)
        if (updates := _updates(copy, written)) and (passes := take_checks(copy)):
            near = (update.is_near(copy) or ir.const(False, BOOL) for update in updates)
            suits = passes & ir.all_of(near) & (loop.count >= tuning.fewest_pivots)
            if not suits.equals(False):
                blocked = _in_blocks(copy, updates, tuning)
                walks.replace_statement(program.body, loop, builder.when(suits, blocked, [loop]))
                note = f"in a long loop, each later row takes {tuning.pivots} steps at once"
                program.notes.append((loop.location, note))


def _updates(loop: nodes.For, written: set[Buffer]) -> list[Stage]:
    """The foreach loops that end the step, if it is one of an elimination."""
    finish, updates = loop.bodies[0][:-1], list[Stage]()
    while finish and (update := Stage.of(finish[-1:], written)) and update.axis is not None:
        updates.insert(0, update)
        finish = finish[:-1]
    if not updates:
        return []
    pivot, end, changing = updates[0].first_row - 1, updates[0].end, walks.bound_in(loop)
    if ir.dependencies([*(polynomial(pivot) - polynomial(loop.counter)).atoms, end]) & changing:
        return []
    if not all(is_same(site.element.indices[0], pivot) for site in touching(finish, written)):
        return []
    for update in updates:
        if not (is_same(update.first_row - 1, pivot) and is_same(update.end, end)):
            return []
        for site in touching(update.statements, written):
            allowed = [update.row] if site.access.values else [update.row, pivot]
            if not any(is_same(site.element.indices[0], row) for row in allowed):
                return []
    return updates


def _in_blocks(loop: nodes.For, updates: list[Stage], tuning: Locality) -> Body:
    finish, size, height = (
        loop.bodies[0][: -1 - len(updates)],
        tuning.pivots,
        tuning.rows_for_pivots,
    )
    used = ir.dependencies(walks.arguments(loop.bodies[0][len(finish) :]))
    passed = [x for statement in finish for x in statement.results if x.depends & used]
    kept = builder.Scratch("the pivots' values", [x.type for x in passed], size)
    first_row, end = updates[0].first_row, updates[0].end

    def within(low: Expr, high: Expr) -> Body:
        return [statement for update in updates for statement in update.within(low, high)]

    def block(number: Expr) -> Body:
        steps = builder.piece(loop.count, size, number)
        (later,) = ir.substitute([first_row], {loop.counter: number * size + steps - 1})

        def of_pivots(k: Expr) -> Body:
            body = [*finish, *kept.store(k, passed), *within(ir.const(-FAR), later)]
            return duplicated(body, {loop.counter: number * size + k})

        def tile(position: Expr) -> Body:
            def of_rows(k: Expr) -> Body:
                loads, values = kept.load(k)
                body = within(later + position * height, later + (position + 1) * height)
                known = {loop.counter: number * size + k, **dict(zip(passed, values, strict=True))}
                return loads + duplicated(body, known)

            return [builder.repeat(steps, of_rows)]

        pivots = builder.foreach([ir.const(1)], lambda _: [builder.repeat(steps, of_pivots)])
        tiles = builder.foreach([builder.pieces(end - later, height)], tile)
        return [replace(each, workers="cores", is_alternative=True) for each in (pivots, tiles)]

    return [*kept.allocate(), builder.repeat(builder.pieces(loop.count, size), block)]
