"""Gives each piece of a loop a table of its own, and then merges the tables in order.

                                foreach piece:
                                    table[piece, :] = 0
foreach i:              ->          foreach i in piece, on one core: table[piece, x[i]] += v
    y[x[i]] += v                foreach k: for piece: y[k] += table[piece, k]
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.cost import cost
from ....ir.expr import Expr
from ....ir.indices import Element
from ....ir.nodes import Accumulate, Body, Buffer, Statement
from ....ir.rewriter import duplicated
from ....ir.types import C64, C128, F32, F64, Type
from ....passes.accumulation.sites import identities
from ....tuning import Accumulation
from ..cuts import Cut, power_of_two, real, whole

_USUAL_TRIPS = 16
# Updates of one element wait for each other, so neighbours use different copies of a tiny table.
_COPIES, _TINY = 8, 32
_GAP = 128  # bytes between tables, so that cores share no cache lines


def _work(body: Body, unknown: int) -> Expr:
    """About how many instructions it takes, from the sizes alone."""
    total = ir.const(0, F64)
    for statement in body:
        inner = sum((_work(each, unknown) for each in statement.bodies), ir.const(0, F64))
        for n in walks.extents(statement):
            inner *= real(n.max(0)) if n and not n.depends & unknown else _USUAL_TRIPS
        values = statement.values if isinstance(statement, nodes.Access) else statement.operands
        total += inner + (3 + cost(ir.operations(values)))
    return total


def _is_from_data(site: Accumulate, loop: nodes.Foreach, axes: slice = slice(None)) -> bool:
    loaded = ir.dependencies(x for load in walks.find([loop], nodes.Load) for x in load.results)
    return bool(ir.dependencies(site.element.indices[axes]) & loaded)


def _type_of_table(sites: list[Accumulate], loop: nodes.Foreach) -> Type:
    """An index that only leaves out some axes may get very many terms, which float32 would lose."""
    type = sites[0].buffer.type.computed_as
    is_long_sum = sites[0].op == "add" and not any(_is_from_data(site, loop) for site in sites)
    return {F32: F64, C64: C128}.get(type, type) if is_long_sum else type


class Tables:
    def __init__(
        self,
        loop: nodes.Foreach,
        sites: dict[Buffer, list[Accumulate]],
        apart: list[Expr],
        tuning: Accumulation,
    ) -> None:
        """Iterations that differ along the axes `apart` never meet."""
        self.loop, self.sites = loop, sites
        self.pitches, self.arrays, self.before = (
            dict[Buffer, Expr](),
            dict[Buffer, Buffer](),
            Body(),
        )
        self.copies: dict[Buffer, Expr] = {}
        count = ir.const(tuning.most_tables)
        for buffer in sites:
            type, size = (
                _type_of_table(sites[buffer], loop),
                math.prod(buffer.shape, start=ir.const(1)),
            )
            pitch = self.pitches[buffer] = (builder.pieces(size, _GAP // type.size) + 1) * (
                _GAP // type.size
            )
            is_looked_up = any(_is_from_data(site, loop, slice(-1, None)) for site in sites[buffer])
            copies = self.copies[buffer] = ir.select((size <= _TINY) & is_looked_up, _COPIES, 1)
            room = min(
                tuning.table_bytes // len(sites) // type.size, (pitch * copies).hi * count.hi
            )
            self.arrays[buffer] = builder.new_buffer(buffer.name, type, "local", [ir.const(room)])
            count = count.min(ir.const(room) // (pitch * copies).max(1))
        elements = real(sum(self.pitches.values(), ir.const(0)))
        each = elements * tuning.work_for_an_element + tuning.work_for_a_table
        count = count.min(whole(_work([loop], walks.bound_in(loop)) / each, tuning.most_tables))
        extents = [real(n) for x, n in walks.axes(loop) if x in apart]
        self.suit = (count > 1) & (math.prod(extents, start=ir.const(1, F64)) < tuning.enough_tasks)
        self.count = power_of_two(count.max(1)).max(1).min(tuning.most_tables)
        if all(
            (own[0].op != "add" and own[0].op != "mul") or b.type.is_int for b, own in sites.items()
        ):
            self.before = [resources := builder.resources()]  # The order changes no bit.
            self.count = self.count.min(resources.results[0])

    def loops(self) -> Body:
        parts, left = list[Expr](), self.count
        for extent in self.loop.args:
            parts.append(left.min(extent).max(1))
            left = (left // parts[-1]).max(1)
        tasks = builder.foreach(parts, lambda *numbers: self._task(parts, numbers))
        names = ", ".join(buffer.name for buffer in self.sites)
        remark = f"accumulates {names} in private tables, if those are small beside its work"
        count = builder.bounded(math.prod(parts, start=ir.const(1)), self.count.hi)
        return [
            *(nodes.Allocate(list(a.shape), buffer=a, zeroed=False) for a in self.arrays.values()),
            replace(tasks, workers="cores", remarks=(remark,)),
            *(self._merge(buffer, count * self.copies[buffer]) for buffer in self.sites),
        ]

    def _element(self, buffer: Buffer, table: Expr, position: Expr) -> Element:
        return Element((table * self.pitches[buffer] + position,), tuple(self.arrays[buffer].shape))

    def _task(self, parts: list[Expr], numbers: tuple[Expr, ...]) -> Body:
        loop, table = self.loop, Element(numbers, tuple(parts)).position()
        cuts = zip(loop.args, parts, numbers, strict=True)
        spans = [Cut(extent.max(0), 1, count).part(number) for extent, count, number in cuts]

        longest = list(map(builder.pieces, loop.args, parts))  # From these comes the task's cost.

        def redirected(turn: Expr, site: Statement) -> Body:
            if not (isinstance(site, Accumulate) and site.buffer in self.sites):
                return [site]
            copies = self.copies[site.buffer]
            copy = table * copies + (turn & (copies - 1))
            element = self._element(site.buffer, copy, site.element.position())
            values = (ir.cast(x, self.arrays[site.buffer].type.component) for x in site.values)
            args = [*element.indices, *element.shape, *values]
            return [replace(site, args=args, buffer=self.arrays[site.buffer], rank=1)]

        def iteration(*offsets: Expr) -> Body:
            indices = (span.start + offset for span, offset in zip(spans, offsets, strict=True))
            body = duplicated(loop.bodies[0], dict(zip(loop.params, indices, strict=True)))
            walks.rewrite(body, partial(redirected, offsets[-1]))
            return body

        piece = builder.foreach(
            [s.length.min(n) for s, n in zip(spans, longest, strict=True)], iteration
        )
        piece.workers, piece.is_alternative = "core", True
        return [*(self._clear(buffer, table) for buffer in self.sites), piece]

    def _clear(self, buffer: Buffer, table: Expr) -> Statement:
        site = self.sites[buffer][0]
        # Only -0.0 leaves every float as it is.
        values = [-x if site.op == "add" else x for x in identities(site)]
        values = [ir.cast(x, self.arrays[buffer].type.component) for x in values]

        def element(k: Expr) -> Body:
            at = self._element(buffer, table * self.copies[buffer], k)
            return [nodes.Store.at(self.arrays[buffer], at, values)]

        length = self.pitches[buffer] * self.copies[buffer]
        return replace(builder.foreach([length], element), is_alternative=True)

    def _merge(self, buffer: Buffer, count: Expr) -> Statement:
        array, op = self.arrays[buffer], self.sites[buffer][0].op
        narrow, wide = buffer.type.component, array.type.component

        def element(*indices: Expr) -> Body:
            at = Element(indices, tuple(buffer.shape))

            def step(table: Expr, totals: list[Expr]) -> tuple[Body, list[Expr]]:
                terms = [ir.leaf(wide) for _ in totals]
                load = nodes.Load.at(
                    array, self._element(buffer, table, at.position()), results=terms
                )
                return [load], [ir.apply(op, *pair) for pair in zip(totals, terms, strict=True)]

            old = [ir.leaf(narrow) for _ in range(buffer.type.components)]
            total = builder.fold(count, [ir.cast(x, wide) for x in old], step)
            store = nodes.Store.at(buffer, at, [ir.cast(x, narrow) for x in total.results])
            return [nodes.Load.at(buffer, at, results=old), total, store]

        return replace(builder.foreach(buffer.shape, element), is_alternative=True)
