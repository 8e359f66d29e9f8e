"""Runs neighbouring loops over the rows of one large tensor together, a row at a time.

Sizes choose at run time between this form and the old, which shares few long rows better.

    foreach i: m[i] = max(j: x[i, j])               foreach i:
    foreach i, j: y[i, j] = x[i, j] - m[i]    ->        m[i] = max(j: x[i, j])
                                                        foreach j: y[i, j] = x[i, j] - m[i]
"""

from __future__ import annotations

import math
from dataclasses import replace

from ....analysis.dependences import Dependences
from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.indices import Element
from ....ir.nodes import Body, Buffer, Program, Statement
from ....ir.polynomial import is_same
from ....ir.rewriter import duplicated
from ....ir.types import F64
from ....passes.neighbours import buffers, can_follow, following, is_plain
from ....passes.nests import jumps
from ....tuning import Locality
from ..cuts import real
from .columns import Columns

_MOST_STATEMENTS = 100


def merge_rows(program: Program, tuning: Locality) -> None:
    _merge_in(program.body, program, tuning)


def _merge_in(body: Body, program: Program, tuning: Locality) -> None:
    for statement in body:
        if not isinstance(statement, nodes.Foreach):
            for inner in statement.bodies:
                _merge_in(inner, program, tuning)
    position = 0
    while position < len(body):
        _put_columns_last(body, position)
        first = body[position]
        if not (is_plain(first) and _walks_rows(first)):
            position += 1
            continue
        ir.pool().location, run = first.location, _Run(first)
        while not run.columns:
            between, loop = following(body, position + len(run.before) + len(run.loops) - 1)
            if not (loop and can_follow(run.loops, between, loop) and run.take(loop)):
                break
            run.before += between
        if len(run.loops) > 1 and (merged := run.merged(tuning, program.strict)):
            body[position : position + len(run.before) + len(run.loops)] = run.before + merged
            note = f"on large data, this runs a row at a time with line {first.location.line}"
            program.notes += [(s.location, note) for s in run.loops[1:]]
            position += len(run.before) + len(merged) - 1
        position += 1


def _put_columns_last(body: Body, position: int) -> None:
    """A reduction down the columns can only end a run, so it changes places with the next loop."""
    first, (between, second) = body[position], following(body, position)
    if not (second and _walks_rows(second) and can_follow([first], between, second)):
        return
    assert isinstance(first, nodes.Foreach)
    pairs = (first, second), (second, first)
    if any(buffers([a], nodes.Store) & buffers([b], nodes.Access) for a, b in pairs):
        return
    if Columns.of(first, second.args[0]) and _Run(second).take(first):
        body[position : position + len(between) + 2] = [*between, second, first]


def _walks_rows(loop: Statement) -> bool:
    """Whether its first axis has inner ones, along which all its accesses are contiguous."""
    if loop.results or not (len(loop.params) > 1 or walks.has_loops(loop.bodies[0])):
        return False
    inner = (s for s in walks.walk([loop]) if walks.is_loop(s) and not walks.has_loops(s.bodies[0]))
    return all(walks.is_foreach(s) and not jumps(s.bodies[0], s.params[-1]) for s in inner)


def _one_row(loop: Statement, row: Expr) -> Body:
    rest = [replace(loop, args=loop.args[1:], params=loop.params[1:])]
    return duplicated(rest if loop.params[1:] else loop.bodies[0], {loop.params[0]: row})


def _matrices(body: Body, row: Expr) -> dict[Buffer, Element]:
    """The tensors of which it touches that row."""
    elements = {a.buffer: a.element for a in walks.find(body, nodes.Access) if (a.rank or 0) > 1}
    return {buffer: each for buffer, each in elements.items() if each.indices[0] is row}


class _Run:
    """Loops that can share a loop over the rows. The last may reduce down the columns instead."""

    def __init__(self, first: Statement) -> None:
        self.loops, self.before, self.rows = [first], Body(), first.args[0]
        self.row = builder.index_below(self.rows)
        self.body = _one_row(first, self.row)
        self.columns: Columns | None = None
        self.row_bytes = ir.const(0, F64)  # of a tensor that they share

    def take(self, loop: nodes.Foreach) -> bool:
        columns = Columns.of(loop, self.rows)
        if not columns and not (_walks_rows(loop) and is_same(loop.args[0], self.rows)):
            return False
        own = columns.of_row(self.row) if columns else _one_row(loop, self.row)
        both = nodes.Foreach([self.rows], [], [self.row], [self.body + own])
        ours, theirs = _matrices(self.body, self.row), _matrices(own, self.row)
        shared = next((buffer for buffer in theirs if buffer in ours), None)
        if shared is None or len(list(walks.walk([both]))) > _MOST_STATEMENTS:
            return False
        shape = theirs[shared].shape[1:]
        if ir.dependencies(shape) & walks.bound_in(both) or not Dependences(both).are_independent():
            return False
        self.row_bytes = math.prod(map(real, shape), start=ir.const(shared.type.size, F64))
        self.loops.append(loop)
        self.columns, self.body = columns, self.body if columns else both.bodies[0]
        return True

    def merged(self, tuning: Locality, strict: bool) -> Body:
        suits = (self.rows >= tuning.fewest_rows) & (self.row_bytes >= tuning.fewest_row_bytes)
        suits &= self.row_bytes * real(self.rows) >= tuning.fewest_merged_bytes

        def one_row(row: Expr) -> Body:
            return duplicated(self.body, {self.row: row})

        if self.columns:
            fits, loops = self.columns.in_pieces(one_row, tuning, strict)
            suits &= fits
        else:
            loops = [replace(builder.foreach([self.rows], one_row), is_alternative=True)]
        return [] if suits.equals(False) else builder.when(suits, loops, self.loops)
