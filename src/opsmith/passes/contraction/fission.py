"""Cuts the body of a foreach into several loops, so that a contraction inside it stands alone.

Values and local arrays that pass between the parts get a place for each row. So that those fit in
a cache, the rows then go in blocks. A reduction that lies deeper is first moved out into an array.

    foreach i:                                  foreach block of i:
        y[i] = argmin(j: sum(k: ...))   ->          foreach i, j: t[i, j] = sum(k: ...)
                                                    foreach i: y[i] = argmin(j: t[i, j])
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile

from ...analysis.coverage import Axis
from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.indices import Element
from ...ir.nodes import Body, Buffer, Statement
from ...ir.rewriter import Rewriter, duplicated
from ...ir.types import F64, I64
from ...tuning import Products
from ..dead_code import sliced
from .interchange import freed
from .rectangles import can_repeat, greatest, is_parallel
from .recurrences import is_reduction


def fission(loop: nodes.Foreach, tuning: Products) -> Body:
    """It uses the loop up. Where nothing can be cut, it gives a copy."""
    whole, body = duplicated([loop]), loop.bodies[0]
    axes, changing = [Axis(*axis) for axis in walks.axes(loop)], walks.bound_in(loop)
    start = list(takewhile(lambda statement: can_repeat([statement], loop), body))
    rest = [new for old in body[len(start) :] for new in _with_arrays(old, axes, changing)]
    parts: list[Body] = []
    for stands_alone, group in groupby(rest, _holds_a_reduction):
        statements = list(group)
        parts += [[statement] for statement in statements] if stands_alone else [statements]
    if len(parts) < 2 or not any(map(_holds_a_reduction, rest)):
        return whole
    ir.pool().location = loop.location
    arrays = [s.buffer for s in rest if isinstance(s, nodes.Allocate)]
    if ir.dependencies(size for array in arrays for size in array.shape) & changing:
        return whole
    passed: list[Expr] = []
    for part in parts:
        needed = ir.dependencies(walks.arguments(rest[rest.index(part[-1]) + 1 :]))
        passed += [x for statement in part for x in statement.results if x.depends & needed]
    if not arrays and not passed:
        return duplicated([replace(loop, bodies=[start + part]) for part in parts])
    blocks = _Blocks(loop, arrays, passed, tuning)
    return builder.when(blocks.fits, blocks.loops(start, parts), whole)


def _holds_a_reduction(statement: Statement) -> bool:
    return is_parallel(statement) and any(map(is_reduction, walks.walk([statement])))


def _with_arrays(statement: Statement, axes: list[Axis], changing: int) -> Body:
    """The statement, after loops that compute the reductions deep within it into arrays."""
    before: Body = []
    for place in list(walks.places([statement])):
        reduction = place.statement
        is_innermost = is_reduction(reduction) and not walks.has_loops(reduction.bodies[0])
        if is_innermost and not all(map(is_parallel, place.loops)):
            before += _moved_out(place, axes, changing)
    return [*before, statement]


def _moved_out(place: walks.Place, axes: list[Axis], changing: int) -> Body:
    """Replaces the reduction with a load, and gives the loops that fill its array; or neither."""
    reduction = place.statement
    if not _can_run_early(place):
        return []
    used = ir.dependencies(walks.arguments(_slice_for(place, [nodes.Result(reduction.results)])))
    # Parallel axes come last in the array, as those will be the product's columns.
    around = [Axis(*axis) for s in sorted(place.loops, key=is_parallel) for axis in walks.axes(s)]
    own = [axis for axis in around if axis.counter.depends & used]
    bounds = [greatest(axis.extent, axes, changing) for axis in own]
    carried = (x for loop in place.loops if isinstance(loop, nodes.For) for x in loop.carried)
    if not own or None in bounds or ir.dependencies(carried) & used:
        return []
    shape = tuple(bound.max(0) for bound in filter(None, bounds))
    element, at = Element(tuple(axis.counter for axis in own), shape), reduction.location
    arrays = {x: builder.new_buffer("results", x.type, "local", shape) for x in reduction.results}
    loops = _slice_for(
        place, [nodes.Store.at(a, element, [x], location=at) for x, a in arrays.items()]
    )
    # Along the other axes every iteration would give the same, so one is enough.
    others = {axis.counter for axis in around if axis not in own}
    for loop in walks.find(loops, nodes.For, nodes.Foreach):
        extents = [n.min(1) if counter in others else n for counter, n in walks.axes(loop)]
        loop.args[len(loop.args) - len(extents) :] = extents
    loops = duplicated(loops)
    walks.rewrite(loops, lambda statement: [freed(statement)])
    loads: Body = [nodes.Load.at(a, element, results=[x], location=at) for x, a in arrays.items()]
    walks.replace_statement(place.body, reduction, loads)
    allocations = (nodes.Allocate(list(shape), buffer=a, zeroed=False) for a in arrays.values())
    return [*allocations, *loops]


def _can_run_early(place: walks.Place) -> bool:
    """Whether the reduction gives the same, and does nothing else, before the loops around it."""
    top, reduction = place.path[0].statement, place.statement
    read = {load.buffer for load in walks.find([top], nodes.Load)}
    changed = {s.buffer for s in walks.find([top], nodes.Store)}
    changed |= walks.allocated([top])
    return not (
        read & changed
        or walks.find([top], nodes.Atomic, nodes.Loop)
        or walks.find([reduction], nodes.Store)
        or walks.escapes(reduction)
        or walks.has_explicit_check(top)
    )


def _slice_for(place: walks.Place, uses: Body) -> Body:
    """What those statements would need straight after the reduction, with the checks on its way."""
    earlier = [s for step in place.path[1:] for s in step.body[: step.body.index(step.statement)]]
    checks = walks.find(earlier, nodes.Check, nodes.Bounds)
    wanted = {*uses, *checks, *walks.find([place.statement], nodes.Check, nodes.Bounds)}
    after = place.body.index(place.statement) + 1
    place.body[after:after] = uses
    loops = sliced([place.path[0].statement], wanted.__contains__)
    del place.body[after : after + len(uses)]
    return loops


class _Blocks:
    """Runs the parts for one block of the last axis at a time."""

    def __init__(
        self, loop: nodes.Foreach, arrays: list[Buffer], passed: list[Expr], tuning: Products
    ) -> None:
        self.loop, self.tuning = loop, tuning
        self.lengths = {array: math.prod(array.shape, start=ir.const(1)) for array in arrays}
        sizes = (
            math.prod((ir.cast(n, F64) for n in a.shape), start=ir.const(1, F64)) for a in arrays
        )
        self.each_row = sum(sizes, ir.const(1, F64))
        self.fits = self.each_row <= tuning.most_in_a_block
        self.wide = {
            array: builder.new_buffer(
                array.name, array.type, "local", [ir.const(tuning.most_in_a_block)]
            )
            for array in arrays
        }
        self.values = {
            x: builder.Scratch("values", [x.type], tuning.most_block_rows) for x in passed
        }

    def loops(self, start: Body, parts: list[Body]) -> Body:
        *outer, count = self.loop.args
        # A block's length chooses between forms that round differently, so sizes alone decide it.
        tuning, each_row = self.tuning, ir.cast(self.each_row, I64).max(1)
        rows = (ir.const(tuning.usual_in_a_block) // each_row).max(tuning.fewest_block_rows)
        rows = (
            rows.min(ir.const(tuning.most_in_a_block) // each_row)
            .min(tuning.most_block_rows)
            .max(1)
        )
        batch = math.prod(outer, start=ir.const(1)).max(1)
        shares = builder.pieces(ir.const(tuning.fewest_blocks), batch).max(1)
        shares = shares.min(builder.pieces(count, tuning.fewest_block_rows)).max(1)
        rows = builder.pieces(count, builder.pieces(builder.pieces(count, rows), shares) * shares)
        rows = builder.bounded(rows, tuning.most_block_rows).max(1)

        def block(*indices: Expr) -> Body:
            at = dict(zip(self.loop.params[:-1], indices, strict=False))
            first, length = indices[-1] * rows, builder.piece(count, rows, indices[-1])
            body: Body = [
                nodes.Allocate(list(b.shape), buffer=b, zeroed=False) for b in self.wide.values()
            ]
            body += [
                allocation for array in self.values.values() for allocation in array.allocate()
            ]
            return body + [self._loop(at, first, length, start, part) for part in parts]

        tasks = builder.foreach([*outer, builder.pieces(count, rows)], block)
        return [replace(tasks, workers="cores")]

    def _loop(
        self, at: dict[Expr, Expr], first: Expr, length: Expr, start: Body, part: Body
    ) -> Statement:
        defined = [x for statement in part for x in statement.results if x in self.values]
        needed = ir.dependencies(walks.arguments(part))

        def iteration(row: Expr) -> Body:
            row.value = self.loop.params[-1].value
            copier = _Widener(at | {self.loop.params[-1]: first + row}, self, row)
            body = copier.body(start)
            for value, array in self.values.items():
                if value.depends & needed and value not in defined:
                    loads, found = array.load(row)
                    body += loads
                    copier.assign([value], found)
            body += copier.body(part)
            return body + [s for x in defined for s in self.values[x].store(row, copier.exprs([x]))]

        return builder.foreach([length], iteration)


class _Widener(Rewriter):
    """Copies statements for one row of a block, with that row's share of each array."""

    def __init__(self, values: dict[Expr, Expr], blocks: _Blocks, row: Expr) -> None:
        super().__init__(values)
        self.wide, self.lengths, self.row = blocks.wide, blocks.lengths, row

    def _element(self, array: Buffer, position: Expr) -> Element:
        return Element((self.row * self.lengths[array] + position,), tuple(self.wide[array].shape))

    def statement(self, old: Statement) -> Body:
        if isinstance(old, nodes.Allocate) and old.buffer in self.wide:
            clear = partial(self._clear, old.buffer)
            return [builder.foreach([self.lengths[old.buffer]], clear)] if old.zeroed else []
        copy = super().statement(old)
        for new in copy:
            if isinstance(new, nodes.Access) and new.buffer in self.wide:
                element = self._element(new.buffer, new.element.position())
                new.args = [*element.indices, *element.shape, *new.values]
                new.buffer, new.rank = self.wide[new.buffer], 1
        return copy

    def _clear(self, array: Buffer, position: Expr) -> Body:
        zeros = [ir.const(0, array.type.component)] * array.type.components
        return [nodes.Store.at(self.wide[array], self._element(array, position), zeros)]
