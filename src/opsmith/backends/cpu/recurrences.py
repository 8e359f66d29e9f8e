"""Gives the lanes to rows that each run a recurrence along adjacent elements.

Lanes on the rows would move every element alone. Here squares are transposed in registers instead,
and each element keeps its operations.

    foreach i:                      foreach group of rows: for each square:
        for k < n, s:           ->      transpose x's square into a
            s = f(s, x[i, k])           foreach lane: for k, s: b[k, lane] = s = f(s, a[k, lane])
            y[i, k] = s                 transpose b into y's square
"""

from __future__ import annotations

from dataclasses import replace

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body, Program, Statement
from ...ir.polynomial import slopes
from ...ir.rewriter import duplicated, substituted
from ...ir.types import I64
from .target import Target

_MOST_STATEMENTS, _MOST_SQUARES = 60, 8

Squares = dict[nodes.Access, int]  # each access that walks its row, and in which direction


def transpose_recurrences(program: Program, target: Target) -> None:
    for place in list(walks.places(program.body)):
        loop = place.statement
        if not walks.is_foreach(loop) or any(walks.is_scheduled(s.statement) for s in place.path):
            continue
        body = loop.bodies[0]
        if loop.combiners or loop.ordered or len(list(walks.walk(body))) > _MOST_STATEMENTS:
            continue
        if walks.find(body, nodes.Foreach, nodes.Allocate, nodes.Atomic):
            continue
        found = {s: own for s in body if isinstance(s, nodes.For) and (own := _squares(loop, s))}
        widths = [access.buffer.type.bits for own in found.values() for access in own]
        side = target.vector_bits // max(widths, default=64)
        extents = [loop.args[-1], *(recurrence.count for recurrence in found)]
        if found and side > 2 and min(extent.hi for extent in extents) >= side:
            ir.pool().location = loop.location
            place.body[place.body.index(loop)] = _Rows(loop, found, side).in_groups()


def _squares(loop: nodes.Foreach, recurrence: nodes.For) -> Squares:
    """None, unless all accesses that would be gathered can go through squares."""
    (body,), row, changing = recurrence.bodies, loop.params[-1], walks.bound_in(loop)
    if not recurrence.carried or walks.escapes(recurrence) or walks.has_loops(body):
        return {}
    varying = changing & ~ir.dependencies(loop.params[:-1])
    if walks.find(body, nodes.Check, nodes.Bounds) or recurrence.count.depends & varying:
        return {}
    accesses, found = walks.find(body, nodes.Access), Squares()
    for access in accesses:
        steps = slopes(access.offset, [row, recurrence.counter], varying)
        if steps is None:
            return {}
        if steps[0].lo >= -1 and steps[0].hi <= 1:
            continue
        type, is_walked = access.buffer.type, steps[1].is_const and abs(steps[1].value) == 1
        if not is_walked or access not in body or type.bits < 32 or type.components > 1:
            return {}
        found[access] = steps[1].value
    # A square is read early and written late, so only an update of one element may do both.
    for store in walks.find(body, nodes.Store):
        earlier = accesses[: accesses.index(store)]
        for other in (a for a in accesses if a.buffer is store.buffer and a is not store):
            is_update = isinstance(other, nodes.Load) and other.offset is store.offset
            if not (is_update and other in earlier and store in found):
                return {}
    return found if len(found) <= _MOST_SQUARES else {}


class _Rows:
    def __init__(self, loop: nodes.Foreach, squares: dict[nodes.For, Squares], side: int) -> None:
        self.loop, self.squares, self.side = loop, squares, side
        self.group = builder.index_below(builder.pieces(loop.args[-1], side))
        self.lane, self.step = builder.index_below(ir.const(side)), ir.leaf(I64, "k", (0, side))
        # What one step of the body gives to later ones waits here, for each lane.
        results = [leaf for statement in loop.bodies[0] for leaf in statement.results]
        self.saved = {leaf: builder.Scratch("state", [leaf.type], side) for leaf in results}

    def in_groups(self) -> Statement:
        loop, side, (*outer, rows) = self.loop, self.side, self.loop.args
        whole = [s for array in self.saved.values() for s in array.allocate()]
        for statement in loop.bodies[0]:
            if isinstance(statement, nodes.For) and statement in self.squares:
                whole += self._recurrence(statement)
            else:
                whole += self._in_lanes([statement], {x: x for x in statement.results})
        count = builder.piece(rows, side, self.group)
        rest = builder.foreach([count], lambda lane: duplicated(loop.bodies[0], self._row(lane)))
        rest.is_alternative = True
        return replace(
            loop,
            args=[*outer, builder.pieces(rows, side)],
            params=[*loop.params[:-1], self.group],
            bodies=[builder.when(count.eq(side), whole, [rest])],
            workers="cores",
            remarks=(*loop.remarks, f"has a lane for each of {side} rows, and transposes them"),
        )

    def _row(self, lane: Expr) -> dict[Expr, Expr]:
        return {self.loop.params[-1]: self.group * self.side + lane}

    def _in_lanes(self, body: Body, values: dict[Expr, Expr]) -> Body:
        """Runs the statements for each row, and then saves a value for each of those leaves."""
        lane = self.lane
        body = body + [s for leaf, x in values.items() for s in self.saved[leaf].store(lane, [x])]
        free, loads, known = walks.free_in(nodes.Block(bodies=[body])), Body(), self._row(lane)
        for leaf in (leaf for leaf in self.saved if leaf.depends & free):
            load, (known[leaf],) = self.saved[leaf].load(lane)
            loads += load
        lanes = builder.foreach(
            [ir.const(self.side)],
            lambda own: duplicated(loads + substituted(body, known), {lane: own}),
        )
        return [replace(lanes, workers="lanes", is_alternative=True)]

    def _steps(self, loop: nodes.For, body: Body, first: Expr, count: Expr) -> Body:
        """Some of the recurrence's steps, which go on from the saved values."""
        results = [ir.leaf(leaf.type) for leaf in loop.results]
        part = replace(loop, args=[*loop.results, count], results=results)
        part.params = [self.step, *loop.carried]
        part.bodies = [substituted(body, {loop.counter: first + self.step})]
        return self._in_lanes([part], dict(zip(loop.results, results, strict=True)))

    def _recurrence(self, loop: nodes.For) -> Body:
        side, squares, (body,) = self.side, self.squares[loop], loop.bodies
        arrays = {a: builder.Scratch(a.buffer.name, [a.buffer.type], side**2) for a in squares}

        def in_order(access: nodes.Access, k: Expr) -> Expr:
            """From a step within a square to its place in memory, or back."""
            return k if squares[access] > 0 else side - 1 - k

        def through_square(access: Statement) -> Statement:
            if not (isinstance(access, nodes.Access) and access in squares):
                return access
            slot = in_order(access, self.step) * side + self.lane
            own = arrays[access].buffers[0]
            return replace(access, args=[slot, *access.values], buffer=own, rank=None)

        def transposed(access: nodes.Access, first: Expr) -> Statement:
            def element(lane: Expr, place: Expr) -> Body:
                at = self._row(lane) | {loop.counter: first + in_order(access, place)}
                ends = [(access.buffer, ir.substitute([access.offset], at)[0])]
                ends.append((arrays[access].buffers[0], place * side + lane))
                (source, start), (target, end) = ends[:: 1 if is_load else -1]
                value = ir.leaf(source.type)
                load = nodes.Load([start], [value], buffer=source, location=access.location)
                return [load, nodes.Store([end, value], buffer=target, location=access.location)]

            is_load = isinstance(access, nodes.Load)
            copy = (lambda place, lane: element(lane, place)) if is_load else element
            square = builder.foreach([ir.const(side)] * 2, copy)
            return replace(square, workers="lanes", is_alternative=True)

        def square(number: Expr) -> Body:
            first, inside = number * side, list(map(through_square, body))
            return [
                *(transposed(a, first) for a in squares if isinstance(a, nodes.Load)),
                *self._steps(loop, inside, first, ir.const(side)),
                *(transposed(a, first) for a in squares if isinstance(a, nodes.Store)),
            ]

        whole, rest = loop.count.max(0) // side, loop.count.max(0) % side
        return [
            *(allocation for array in arrays.values() for allocation in array.allocate()),
            *self._in_lanes([], dict(zip(loop.results, loop.start, strict=True))),
            builder.repeat(whole, square),
            *([] if rest.equals(0) else self._steps(loop, body, whole * side, rest)),
        ]
