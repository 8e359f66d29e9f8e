"""Reduces down a matrix's columns a few rows at a time, just after another loop has used them.

Each piece of the rows has totals of its own, which are merged in order. The pieces depend on the
sizes alone, so the result does not depend on the threads.

    foreach i: t[i] = ...                       foreach piece: for group of rows in piece:
    foreach j:                            ->        foreach i in group: t[i] = ...
        y[j] = sum(i: x[i, j] * t[i])               foreach j: totals[piece, j] += sum(i in group)
                                                foreach j: y[j] = sum(piece: totals[piece, j])
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ....ir import builder, nodes
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Body
from ....ir.polynomial import is_same
from ....ir.rewriter import duplicated
from ....passes.nests import jumps
from ....passes.split import Around
from ....tuning import Locality
from ...reducers import State, reducer_for
from ..cuts import Cut, power_of_two

_MOST_PIECES, _ROWS_AT_ONCE = 64, 8


@dataclass
class Columns:
    loop: nodes.Foreach
    around: Around

    @staticmethod
    def of(loop: nodes.Foreach, rows: Expr) -> Columns | None:
        around = Around.of(loop)
        if not around or len(loop.params) > 1 or not is_same(around.reduction.args[0], rows):
            return None
        if around.reduction.ordered or jumps(around.reduction.bodies[0], loop.params[0]):
            return None
        return Columns(loop, around)

    def of_row(self, row: Expr) -> Body:
        """What it reads for one row."""
        before, whole, _ = self.around
        reads = replace(self.loop, bodies=[before + whole.bodies[0][:-1]])
        return duplicated([reads], {whole.params[0]: row})

    def in_pieces(
        self, one_row: Callable[[Expr], Body], tuning: Locality, strict: bool
    ) -> tuple[Expr, Body]:
        """A condition, and the loops for where it holds. `one_row` is the earlier loops' work."""
        before, whole, after = self.around
        (rows,), (columns,), (column,) = whole.args, self.loop.args, self.loop.params
        reducer, width = reducer_for(whole, strict), columns.max(1)
        most = (rows // tuning.rows_in_a_piece).min(ir.const(tuning.most_totals) // width)
        count = power_of_two(most.max(1)).max(1).min(_MOST_PIECES)
        length = builder.bounded(count * width, tuning.most_totals)
        totals = builder.Scratch("partial results", [x.type for x in reducer.empty()], length)

        def piece(number: Expr) -> Body:
            span = Cut(rows, _ROWS_AT_ONCE, count).part(number)

            def group(position: Expr) -> Body:
                first = span.start + position * _ROWS_AT_ONCE
                height = builder.piece(span.length, _ROWS_AT_ONCE, position)

                def step(row: Expr, state: State) -> tuple[Body, State]:
                    *body, end = duplicated(whole.bodies[0], {whole.params[0]: first + row})
                    return body, reducer.step(state, end.args, row)

                def add(j: Expr) -> Body:
                    folded = builder.fold(height, reducer.start(), step)
                    loads, total = totals.load(number * width + j)
                    merged = reducer.merge(total, reducer.widen(folded.results, first))
                    stores = totals.store(number * width + j, merged)
                    return duplicated([*before, folded, *loads, *stores], {column: j})

                earlier = builder.repeat(height, lambda row: one_row(first + row))
                return [earlier, builder.foreach([columns], add)]

            def clear(j: Expr) -> Body:
                return totals.store(number * width + j, reducer.empty())

            groups = builder.repeat(builder.pieces(span.length, _ROWS_AT_ONCE), group)
            return [builder.foreach([columns], clear), groups]

        def finish(j: Expr) -> Body:
            def merge(number: Expr, total: State) -> tuple[Body, State]:
                loads, own = totals.load(number * width + j)
                return loads, reducer.merge(total, own)

            total = builder.fold(count, reducer.empty(), merge)
            results = dict(zip(whole.results, reducer.finish(total.results), strict=True))
            return [total, *duplicated(before + after, {column: j, **results})]

        return most >= tuning.fewest_pieces, [
            *totals.allocate(),
            replace(builder.foreach([count], piece), workers="cores", is_alternative=True),
            replace(builder.foreach([columns], finish), is_alternative=True),
        ]
