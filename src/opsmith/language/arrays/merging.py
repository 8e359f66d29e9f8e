"""A stable merge sort in the machine's own terms, for targets that have no sort of their own.

Each round merges pairs of sorted runs. A task finds by bisection where its few results start in the
two runs, and then merges from there.
"""

from __future__ import annotations

from ...ir import builder
from ...ir import expr as ir
from ...ir.expr import Expr
from ..machine import machine
from ..number import Number, weak
from ..tensor import View, size_expr
from .core import Index, element, store, uninitialised
from .searching import bit_length

_MOST_RESULTS = 32  # of a task, which are as many as the steps of its longest bisection


def merge_sort(keys: View, gives_positions: bool) -> None:
    """Sorts the last axis in place. Each key may then give way to the place that it had."""
    length = size_expr(keys.shape[-1])
    # A round reads one half of each, and writes the other.
    halves = [uninitialised((2, *keys.shape), keys.type) for _ in range(1 + gives_positions)]

    def start(index: Index) -> None:
        for array, value in zip(halves, (element(keys, index), weak(index[-1])), strict=False):
            store(array, [ir.const(0), *index], value)

    def merge_runs(round: Expr, _: list[Expr]) -> list[Expr]:
        results = (ir.const(2) << round).min(_MOST_RESULTS)
        tasks = (*keys.shape[:-1], weak(builder.pieces(length, results)))
        machine().each(tasks, lambda i: _merge(halves, round, i[:-1], i[-1] * results, results))
        return []

    machine().each(keys.shape, start)
    machine().fold(rounds := bit_length((length - 1).max(0)), [], merge_runs)
    machine().each(keys.shape, lambda i: store(keys, i, element(halves[-1], [rounds & 1, *i])))


def _merge(halves: list[View], round: Expr, line: Index, first: Expr, results: Expr) -> None:
    length, run = size_expr(halves[0].shape[-1]), ir.const(1) << round
    left = first & -2 * run
    right, end = (left + run).min(length), (left + 2 * run).min(length)

    def read(array: View, position: Expr) -> Number:
        return element(array, [round & 1, *line, position.max(0).min(length - 1)])

    def goes_first(a: Expr, b: Expr) -> Expr:
        return (b >= end) | (a < right) & (read(halves[0], a).expr <= read(halves[0], b).expr)

    def bisect(_: Expr, span: list[Expr]) -> list[Expr]:
        low, high = span
        middle = (low + high) >> 1
        is_taken = (low < high) & goes_first(middle, right + first - middle - 1)
        return [ir.select(is_taken, middle + 1, low), ir.select(is_taken, high, middle)]

    def step(k: Expr, following: list[Expr]) -> list[Expr]:
        a, b = following[0], right + first + k - following[0]
        is_left = goes_first(a, b)
        for array in halves:
            store(array, [1 - (round & 1), *line, first + k], read(array, ir.select(is_left, a, b)))
        return [a + ir.cast(is_left, a.type)]

    span = [left.max(first - (end - right)), right.min(first)]
    start, _ = machine().fold(round + 1, span, bisect)
    machine().fold(results.min(end - first), [start], step)
