"""Splits long reductions among threads, where the foreach around them is too short to share."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..ir import builder, nodes
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Program
from ..ir.types import F64, I64

_MOST_RESULTS, _PIECES, _SHORTEST = 64, 32, 1 << 15
_WHOLE_VECTORS = 64  # a piece's length is a multiple of this


class Around(NamedTuple):
    """The body of a foreach: some loads, a reduction on one axis that only reads, and the rest."""

    before: Body
    reduction: nodes.Foreach
    after: Body

    @staticmethod
    def of(loop: nodes.Foreach) -> Around | None:
        body, inside = loop.bodies[0], nodes.bound_in(loop)
        reads = [isinstance(s, nodes.Load) and s.buffer.role == "input" for s in body]
        first = [*reads, False].index(False)
        inner = body[first] if first < len(body) and not loop.reduction else None
        if not isinstance(inner, nodes.Foreach) or not inner.reduction or len(inner.args) > 1:
            return None
        if inner.args[0].depends & inside or any(map(nodes.is_loop, nodes.walk(body[first + 1 :]))):
            return None
        effects = nodes.Store | nodes.Atomic | nodes.Allocate | nodes.Loop | nodes.Foreach
        if any(isinstance(statement, effects) for statement in nodes.walk(inner.bodies[0])):
            return None
        return Around(body[:first], inner, body[first + 1 :])


def split_reductions(program: Program) -> None:
    for loop in nodes.outermost_foreaches(program.body):
        around = Around.of(loop)
        if around and around.reduction.args[0].hi >= _SHORTEST and not program.lane.hi:
            ir.pool().location = loop.location
            results = math.prod((ir.cast(n.max(0), F64) for n in loop.args), start=ir.const(1, F64))
            is_narrow = (results <= _MOST_RESULTS) & (around.reduction.args[0] >= _SHORTEST)
            if not is_narrow.equals(False):
                split = nodes.If([is_narrow], bodies=[_in_two_steps(loop, around), [loop]])
                nodes.replace_statement(program.body, loop, split)


def _in_two_steps(loop: nodes.Foreach, around: Around) -> Body:
    """The pieces depend on the length alone, so the result does not depend on the threads."""
    before, whole, after = around
    (extent,), (k,), (body,) = whole.args, whole.params, whole.bodies
    length = builder.pieces(extent, _PIECES * _WHOLE_VECTORS).max(1) * _WHOLE_VECTORS
    count = builder.pieces(extent, length).min(_PIECES)
    finds_position = whole.reduction in ("argmin", "argmax")
    partials = builder.Scratch(
        "partial results", [x.type for x in whole.results], _MOST_RESULTS * _PIECES
    )
    position = ir.const(0)
    for index, size in zip(loop.params, loop.args, strict=True):
        position = position * size + index

    def reduction(over: Expr, index: Expr, terms: Body, results: list[Expr]) -> nodes.Foreach:
        return nodes.Foreach(
            [over], results, [index], [terms], whole.location, reduction=whole.reduction
        )

    piece = builder.index_below(count)
    slot, size = piece * _MOST_RESULTS + position, builder.piece(extent, length, piece)
    offset, found = builder.index_below(size), [ir.leaf(x.type) for x in whole.results]
    first = [
        *builder.cloned(before, {}),
        reduction(size, offset, builder.cloned(body, {k: piece * length + offset}), found),
        *partials.store(slot, [found[0] + piece * length] if finds_position else found),
    ]

    loads, values = partials.load(slot)
    if finds_position:  # the best of each piece is looked at again
        winner = ir.leaf(I64, bounds=(0, _PIECES - 1))
        (chosen,), _ = partials.load(winner * _MOST_RESULTS + position)
        chosen.results = whole.results
        second = [
            reduction(count, piece, loads + builder.cloned(body, {k: values[0]}), [winner]),
            chosen,
        ]
    else:
        second = [reduction(count, piece, [*loads, nodes.Yield(values)], whole.results)]
    remark = f"splits its reduction into {_PIECES} pieces, if it has few results and they are long"
    return [
        *partials.allocate(),
        nodes.Foreach(
            [count, *loop.args],
            [],
            [piece, *loop.params],
            [first],
            remark=remark,
            is_alternative=True,
        ),
        nodes.Foreach(
            list(loop.args),
            [],
            loop.params,
            [builder.cloned(before + second + after, {})],
            ordered=True,
            is_alternative=True,
        ),
    ]
