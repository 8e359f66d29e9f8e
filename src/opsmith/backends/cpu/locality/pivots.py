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
from ....ir.polynomial import polynomial
from ....ir.rewriter import duplicated
from ....ir.types import BOOL
from ....tuning import Locality
from .stages import FAR, Stage, are_equal, outer_steps, take_checks, touching, written_rows

_MOST_STATEMENTS = 120


def block_pivots(program: Program, tuning: Locality) -> None:
    if program.lane.hi:
        return  # Code with explicit vectors has made its own choices.
    for loop in outer_steps(program.body):
        written = written_rows(loop)
        if not written or len(list(walks.walk([loop]))) > _MOST_STATEMENTS:
            continue
        ir.pool().location = loop.location
        (copy,) = duplicated([loop])
        assert isinstance(copy, nodes.For)
        if (update := _update(copy, written)) and (passes := take_checks(copy)):
            is_near = update.is_near(copy) or ir.const(False, BOOL)
            suits = passes & is_near & (loop.count >= tuning.fewest_pivots)
            if not suits.equals(False):
                blocked = _in_blocks(copy, update, tuning)
                walks.replace_statement(program.body, loop, builder.when(suits, blocked, [loop]))
                note = (
                    f"the loop applies {tuning.pivots} pivots to each row together, if it is long"
                )
                program.notes.append((loop.location, note))


def _update(loop: nodes.For, written: set[Buffer]) -> Stage | None:
    """The foreach that ends the step, if that is one of an elimination."""
    *finish, last, _ = loop.bodies[0]
    update = Stage.of([last], written)
    if update is None or update.axis is None:
        return None
    pivot = update.first_row - 1
    if ir.dependencies((polynomial(pivot) - polynomial(loop.counter)).atoms) & walks.bound_in(loop):
        return None
    if not all(are_equal(site.element.indices[0], pivot) for site in touching(finish, written)):
        return None
    for site in touching([last], written):
        allowed = [update.row] if site.access.values else [update.row, pivot]
        if not any(are_equal(site.element.indices[0], row) for row in allowed):
            return None
    end = polynomial(update.first_row + last.args[update.axis])
    return None if ir.dependencies(end.atoms) & walks.bound_in(loop) else update


def _in_blocks(loop: nodes.For, update: Stage, tuning: Locality) -> Body:
    *finish, last, _ = loop.bodies[0]
    assert update.axis is not None
    size, height = tuning.pivots, tuning.rows_for_pivots
    passed = [x for s in finish for x in s.results if x.depends & walks.free_in(last)]
    kept = builder.Scratch("the pivots' values", [x.type for x in passed], size)
    end = polynomial(update.first_row + last.args[update.axis]).expr()

    def block(number: Expr) -> Body:
        steps = builder.piece(loop.count, size, number)
        (later,) = ir.substitute([update.first_row], {loop.counter: number * size + steps - 1})

        def of_pivots(k: Expr) -> Body:
            body = [*finish, *kept.store(k, passed), *update.within(ir.const(-FAR), later)]
            return duplicated(body, {loop.counter: number * size + k})

        def tile(position: Expr) -> Body:
            def of_rows(k: Expr) -> Body:
                loads, values = kept.load(k)
                body = update.within(later + position * height, later + (position + 1) * height)
                known = {loop.counter: number * size + k, **dict(zip(passed, values, strict=True))}
                return loads + duplicated(body, known)

            return [builder.repeat(steps, of_rows)]

        pivots = builder.foreach([ir.const(1)], lambda _: [builder.repeat(steps, of_pivots)])
        tiles = builder.foreach([builder.pieces(end - later, height)], tile)
        return [replace(each, workers="cores", is_alternative=True) for each in (pivots, tiles)]

    return [*kept.allocate(), builder.repeat(builder.pieces(loop.count, size), block)]
