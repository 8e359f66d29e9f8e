"""Reduces down the columns of a large matrix by sweeping its rows.

With the lanes on the columns, one vector would walk all the way down, taking a cache line or two
from each page. Here the running state of many columns lives in a local array, and rows are read in
long runs that the prefetcher can follow. Sizes choose at run time between this form and the old.

    foreach j:                          foreach tile of columns:
        y[j] = sum(i: x[i, j])    ->        for i: foreach j in tile: state[j] += x[i, j]
                                            foreach j in tile: y[j] = state[j]
"""

from __future__ import annotations

from dataclasses import replace

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body, Program
from ...ir.polynomial import slopes
from ...ir.rewriter import duplicated
from ...ir.types import F64
from ...passes.split import Around
from ..reducers import reducer_for
from .lanes import Lanes, Layout
from .target import Target

_WIDEST, _ROWS_AT_ONCE, _FEWEST_TILES = 2048, 8, 4


def sweep_rows(program: Program, target: Target) -> None:
    loops = walks.outermost_foreaches(program.body)
    candidates = [(loop, around) for loop in loops if (around := Around.of(loop))]
    if not candidates:
        return
    layout, tuning = Layout(target), target.tuning
    layout.choose(program.body, program.lane)
    for loop, around in candidates:
        lanes = layout.lanes.get(loop)
        if lanes and _walks_down(around.reduction, lanes, tuning.sweep_fewest_columns):
            ir.pool().location = loop.location
            rows, columns = around.reduction.args[0], loop.args[-1]
            is_large = ir.cast(rows, F64) * ir.cast(columns, F64) >= tuning.sweep_fewest_elements
            is_large &= (rows >= tuning.sweep_fewest_rows) & (
                columns >= tuning.sweep_fewest_columns
            )
            if not is_large.equals(False):
                swept = _swept(loop, around, program.strict, tuning.sweep_narrowest)
                choice = nodes.If([is_large], bodies=[swept, [loop]])
                walks.replace_statement(program.body, loop, [choice])


def _walks_down(reduction: nodes.Foreach, lanes: Lanes, fewest_columns: int) -> bool:
    for load in walks.find([reduction], nodes.Load):
        if along := lanes.stride(load.offset):
            down = slopes(load.offset, reduction.params, reduction.params[0].depends)
            if abs(along.step).equals(1) and down and down[0].hi >= fewest_columns:
                return True
    return False


def _swept(loop: nodes.Foreach, around: Around, strict: bool, narrowest: int) -> Body:
    before, whole, after = around
    rows, columns, column = whole.args[0], loop.args[-1], loop.params[-1]
    reducer = reducer_for(whole, strict)
    states = builder.Scratch("running results", [x.type for x in reducer.start()], _WIDEST)
    totals = builder.Scratch("running totals", [x.type for x in reducer.empty()], _WIDEST)
    # Narrower tiles are slower to read, but leave enough of them for the threads.
    resources = builder.resources()
    tiles = resources.results[0].max(_FEWEST_TILES)
    width = (builder.pieces(columns, tiles * narrowest).max(1) * narrowest).min(_WIDEST)
    tile = builder.index_below(builder.pieces(columns, width))
    length, block = builder.piece(columns, width, tile), reducer.block or 1 << 62

    def at(j: Expr, statements: Body) -> Body:
        return duplicated(statements, {column: tile * width + j})

    def begin(j: Expr) -> Body:
        return states.store(j, reducer.start()) + totals.store(j, reducer.empty())

    def sweep(number: Expr) -> Body:
        height = builder.piece(rows, block, number)

        def add_rows(group: Expr, j: Expr) -> Body:
            def step(row: Expr, state: list[Expr]) -> tuple[Body, list[Expr]]:
                tick = group * _ROWS_AT_ONCE + row
                *body, end = duplicated(whole.bodies[0], {whole.params[0]: number * block + tick})
                return body, reducer.step(state, end.args, tick)

            loads, state = states.load(j)
            folded = builder.fold(builder.piece(height, _ROWS_AT_ONCE, group), state, step)
            return at(j, [*before, *loads, folded, *states.store(j, folded.results)])

        def flush(j: Expr) -> Body:
            (loads, state), (more, total) = states.load(j), totals.load(j)
            merged = reducer.merge(total, reducer.widen(state, number * block))
            return loads + more + totals.store(j, merged) + states.store(j, reducer.start())

        def add_group(group: Expr) -> Body:
            return [builder.foreach([length], lambda j: add_rows(group, j))]

        groups = builder.foreach([builder.pieces(height, _ROWS_AT_ONCE)], add_group, ordered=True)
        return [groups, builder.foreach([length], flush)]

    def finish(j: Expr) -> Body:
        loads, total = totals.load(j)
        results = dict(zip(whole.results, reducer.finish(total), strict=True))
        return at(j, before + loads + duplicated(after, results))

    inside = [
        *states.allocate(),
        *totals.allocate(),
        builder.foreach([length], begin),
        builder.foreach([builder.pieces(rows, block)], sweep, ordered=True),
        builder.foreach([length], finish),
    ]
    swept = replace(
        loop,
        args=[*loop.args[:-1], builder.pieces(columns, width)],
        params=[*loop.params[:-1], tile],
        bodies=[inside],
        is_alternative=True,
        remarks=("sweeps whole rows, if the tensor is large",),
    )
    return duplicated([resources, swept])
