"""The register tile: a few rows by a few vectors of states, updated along a stretch of depth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ....ir import builder, nodes
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Body
from ....ir.types import I32, Type
from ....passes.contraction.ends import starts_alike
from ....passes.contraction.recognition import Contraction
from ....passes.contraction.recurrences import Update
from ..target import Target
from .words import Words

_MOST_ROWS, _FEWEST_ROWS = 6, 4
_STEPS_IN_A_LINE = 16  # of the cache, for 32-bit operands
_SPARE_REGISTERS = 1  # for a step of the term


class Shape(NamedTuple):
    rows: int
    vectors: int
    lanes: int  # in each vector

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def tile_shape(contraction: Contraction, words: Words | None, target: Target) -> Shape:
    """The largest whose states, with one step's operands, fit in the registers."""
    states = [update.state.type for update in contraction.updates]
    left, right = ([x.type for x in s.operands] for s in (contraction.left, contraction.right))
    if words:
        states = left = right = [I32]
    lane_bits = max(min(type.bits for type in states + left + right), 32)

    def registers(types: list[Type]) -> int:
        return sum(max(type.bits // lane_bits, 1) for type in types)

    vectors = target.registers // 8
    while True:
        free = target.registers - _SPARE_REGISTERS - registers(left) - vectors * registers(right)
        rows = free // (vectors * registers(states))
        if rows >= _FEWEST_ROWS or vectors == 1:
            return Shape(min(max(rows, 1), _MOST_ROWS), vectors, target.vector_bits // lane_bits)
        vectors //= 2


Found = tuple[Body, list[Expr]]  # some values, after the statements that give them


class Ahead(NamedTuple):
    """What a tile prefetches at a step, if `is_wanted`."""

    is_wanted: Expr
    prefetch: Callable[[Expr], Body]


@dataclass
class Tile:
    contraction: Contraction
    left: Callable[[Expr, Expr], Found]  # the operands of a row at a step
    right: Callable[[Expr, Expr], Found]  # and those of a column
    states: builder.Scratch  # They wait here between stretches, and for the epilogue.
    slot: Callable[[Expr, Expr], Expr]  # of a row and a column
    steps: Expr
    is_first: Expr  # whether this is the first stretch
    edges: tuple[Expr, Expr] | None  # the rows and columns that are left, if it must stop at those

    def run(self, top: Expr, shape: Shape, ahead: Ahead | None = None) -> Body:
        """Updates the tile whose first row is `top`."""
        rows = [top + row for row in range(shape.rows)]
        width = (
            builder.bounded(self.edges[1], shape.columns) if self.edges else ir.const(shape.columns)
        )
        loop = builder.foreach([width], partial(self._column, rows, ahead))
        return [replace(loop, workers="lanes")]

    def _column(self, rows: list[Expr], ahead: Ahead | None, column: Expr) -> Body:
        body, start = list[nodes.Statement](), list[Expr]()
        for row in rows:
            statements, values = self.start(row, column)
            body, start = body + statements, start + values

        def by_row(values: list[Expr]) -> list[tuple[Expr, list[Expr]]]:
            each = len(self.contraction.updates)
            return [(row, values[k * each : (k + 1) * each]) for k, row in enumerate(rows)]

        def step(k: Expr, states: list[Expr]) -> Found:
            statements, rights = self.right(column, k)
            following: list[Expr] = []
            for row, own in by_row(states):
                loads, lefts = self.left(row, k)
                statements += loads
                new = self.updated(own, lefts, rights)
                if self.edges:
                    statements.append(block := builder.either(row < self.edges[0], new, own))
                    new = block.results
                following += new
            return statements, following

        if ahead:  # A tile that does not prefetch takes all its steps as one line.
            length = ir.select(ahead.is_wanted, _STEPS_IN_A_LINE, self.steps.hi)
            lines = ir.select(ahead.is_wanted, builder.pieces(self.steps, _STEPS_IN_A_LINE), 1)

            def line(number: Expr, states: list[Expr]) -> Found:
                first, count = number * length, builder.piece(self.steps, length, number)
                loop = builder.fold(count, states, lambda k, own: step(first + k, own))
                return [*builder.when(ahead.is_wanted, ahead.prefetch(first)), loop], loop.results

            body.append(loop := builder.fold(lines, start, line))
        else:
            body.append(loop := builder.fold(self.steps, start, step))
        for row, own in by_row(loop.results):
            loads, held = self.states.load(slot := self.slot(row, column))
            ends = map(self.end, self.contraction.updates, held, own)
            body += loads + self.states.store(slot, list(ends))
        return body

    def so_far(self, update: Update, held: Expr) -> Expr:
        return ir.select(self.is_first, update.start, held) if starts_alike(update) else held

    def start(self, row: Expr, column: Expr) -> Found:
        """A sum starts again in each stretch, so that its rounding errors stay small."""
        loads, held = self.states.load(self.slot(row, column))
        pairs = zip(self.contraction.updates, held, strict=True)
        return loads, [u.start if u.combiner == "sum" else self.so_far(u, x) for u, x in pairs]

    def updated(self, states: list[Expr], lefts: list[Expr], rights: list[Expr]) -> list[Expr]:
        updates, left, right = (
            self.contraction.updates,
            self.contraction.left,
            self.contraction.right,
        )
        leaves = [*(u.state for u in updates), *left.operands.values(), *right.operands.values()]
        values = dict(zip(leaves, states + lefts + rights, strict=True))
        return ir.substitute([update.guarded for update in updates], values)

    def end(self, update: Update, held: Expr, state: Expr) -> Expr:
        return ir.select(self.is_first, state, held + state) if update.combiner == "sum" else state


@dataclass
class TileOfWords(Tile):
    """Its operands are words of narrow integers, and it sums each stretch in int32."""

    words: Words
    row_sum: Callable[[Expr], Found]

    def start(self, row: Expr, column: Expr) -> Found:
        if not self.words.offset:
            return [], [ir.const(0, I32)]
        loads, (total,) = self.row_sum(row)
        return loads, [total * -self.words.offset]

    def updated(self, states: list[Expr], lefts: list[Expr], rights: list[Expr]) -> list[Expr]:
        return [ir.apply(self.words.op, *states, *lefts, *rights)]

    def end(self, update: Update, held: Expr, state: Expr) -> Expr:
        return self.so_far(update, held) + ir.cast(state, held.type)
