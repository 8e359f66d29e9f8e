"""Cuts a product into blocks, from its sizes, the threads and the caches.

How the rows and columns are cut changes no bit of the result. How the depth is cut may, so that
depends on the sizes alone.
"""

from __future__ import annotations

from typing import NamedTuple

from ....ir import builder
from ....ir import expr as ir
from ....ir.expr import Expr
from ....tuning import Products
from ..cuts import Cut, power_of_two, real, whole
from .tiles import Shape

_MOST_PIECES_FOR_THREADS = 64
_MOST_TASKS_FOR_A_THREAD = 4
_REPACK_RATIO = 2  # the cost of packing a column, over that of reading a row


class Sizes(NamedTuple):
    batch: Expr
    rows: Expr
    columns: Expr
    depth: Expr

    @property
    def results(self) -> Expr:
        """As a float64, which cannot wrap."""
        return real(self.batch) * real(self.rows) * real(self.columns)


def pieces_of_sum(sizes: Sizes, tuning: Products) -> Expr:
    """Into how many parts a sum is cut, each with a task and a partial result of its own.

    That gives work to more threads if the results are few, and keeps a long sum from drifting.
    """
    for_threads = (sizes.depth // tuning.shortest_piece).min(_MOST_PIECES_FOR_THREADS)
    for_threads = ir.select(sizes.results <= tuning.most_results_to_split, for_threads, 1)
    return for_threads.max(builder.pieces(sizes.depth, tuning.longest_piece)).max(1)


class Limits(NamedTuple):
    """What one block may have."""

    columns: Expr
    results: Expr  # if its states must wait between stretches
    unit: int  # It starts at a multiple of this many columns.


def cut_result(
    sizes: Sizes, shape: Shape, limits: Limits, threads: Expr, tuning: Products
) -> tuple[Cut, Cut]:
    """Cuts the rows and the columns.

    A block packs its own operands, so each further cut of the rows packs the right side again, and
    each of the columns the left.
    """
    strips, units = (
        builder.pieces(sizes.rows, shape.rows),
        builder.pieces(sizes.columns, limits.unit),
    )
    fewest_across = builder.pieces(units, (limits.columns // limits.unit).max(1))

    work = sizes.results * real(sizes.depth)
    each = whole(sizes.results / real(threads) / tuning.task_results, _MOST_TASKS_FOR_A_THREAD)
    tasks = ir.select(threads > 1, threads * each, 1).min(whole(work / tuning.task_work, 1 << 20))
    tasks = builder.pieces(tasks, sizes.batch).max(1)

    balanced = real(tasks) * real(sizes.columns) * _REPACK_RATIO / real(sizes.rows)
    across = power_of_two(whole(ir.apply("sqrt", balanced), 1 << 20)).min(tasks)
    across = across.min(builder.pieces(sizes.columns, shape.columns))
    across = _evenly(across.max(fewest_across), tasks).min(units).max(1)
    width = builder.pieces(units, across) * limits.unit
    fewest_down = builder.pieces(strips, (limits.results // (width * shape.rows).max(1)).max(1))
    wanted_down = builder.pieces(tasks, across).max(1)
    down = _evenly(wanted_down.max(fewest_down), wanted_down).min(strips).max(1)
    return Cut(sizes.rows, shape.rows, down), Cut(sizes.columns, limits.unit, across)


def _evenly(count: Expr, shares: Expr) -> Expr:
    """Rounds a count that passes `shares` up to a multiple of that, and else to a power of two."""
    return ir.select(
        count >= shares, builder.pieces(count, shares) * shares, power_of_two(2 * count - 1)
    )
