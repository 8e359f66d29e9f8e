"""Splits long reductions among threads, where the foreach around them is too short to share.

Sizes choose at run time between the new form and the old.

    foreach r:                      if there are few r and many k:
        y[r] = sum(k: ...)    ->        foreach piece, r: partial[piece, r] = sum(k in piece: ...)
                                        foreach r: y[r] = sum(piece: partial[piece, r])
                                    else: as before
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..ir import builder, nodes
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Program
from ..ir.rewriter import duplicated, substituted
from ..ir.types import F64, I64
from ..tuning import Split, Tuning
from .nests import jumps

_PIECES = 32


class Around(NamedTuple):
    """The body of a foreach: some loads, a reduction on one axis that only reads, and the rest."""

    before: Body
    reduction: nodes.Foreach
    after: Body

    @staticmethod
    def of(loop: nodes.Foreach, same_length_along: list[Expr] | None = None) -> Around | None:
        """The reduction's length may not change along those axes; by default, along any."""
        free = set(loop.params) - set(same_length_along or loop.params)
        body, inside = loop.bodies[0], nodes.bound_in(loop) & ~ir.dependencies(free)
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


def split_reductions(program: Program, tuning: Tuning, merges_in_order: bool) -> None:
    if program.lane.hi:
        return  # Code with explicit vectors has made its own choices.
    for loop in nodes.outermost_foreaches(program.body):
        if around := Around.of(loop):
            ir.pool().location = loop.location
            most, fewest = _limits(loop, around.reduction, tuning)
            results = math.prod((ir.cast(n.max(0), F64) for n in loop.args), start=ir.const(1, F64))
            is_narrow = (results <= most) & (around.reduction.args[0] >= fewest)
            if not is_narrow.equals(False):
                steps = _in_two_steps(loop, around, most, tuning.split_granule, merges_in_order)
                split = nodes.If([is_narrow], bodies=[steps, [loop]])
                nodes.replace_statement(program.body, loop, split)


def _limits(outer: nodes.Foreach, inner: nodes.Foreach, tuning: Tuning) -> Split:
    across, along = (jumps(inner.bodies[0], loop.params[-1]) for loop in (outer, inner))
    return tuning.split_apart if across < along else tuning.split_adjacent


def _in_two_steps(
    loop: nodes.Foreach, around: Around, most: int, granule: int, merges_in_order: bool
) -> Body:
    """The pieces depend on the length alone, so the result does not depend on the threads."""
    before, whole, after = around
    (extent,), (k,), (body,) = whole.args, whole.params, whole.bodies
    length = builder.pieces(extent, _PIECES * granule).max(1) * granule
    count = builder.pieces(extent, length).min(_PIECES)
    finds_position = whole.reduction in ("argmin", "argmax")
    partials = builder.Scratch("partial results", [x.type for x in whole.results], most * _PIECES)
    position = ir.const(0)
    for index, size in zip(loop.params, loop.args, strict=True):
        position = position * size + index

    def reduction(over: Expr, index: Expr, terms: Body, results: list[Expr]) -> nodes.Foreach:
        return nodes.Foreach(
            [over], results, [index], [terms], whole.location, reduction=whole.reduction
        )

    piece = builder.index_below(count)
    slot, size = piece * most + position, builder.piece(extent, length, piece)
    offset, found = builder.index_below(size), [ir.leaf(x.type) for x in whole.results]
    first = [
        *before,
        reduction(size, offset, substituted(body, {k: piece * length + offset}), found),
        *partials.store(slot, [found[0] + piece * length] if finds_position else found),
    ]

    loads, values = partials.load(slot)
    if finds_position:  # the best of each piece is looked at again
        winner = ir.leaf(I64, bounds=(0, _PIECES - 1))
        (chosen,), _ = partials.load(winner * most + position)
        chosen.results = whole.results
        second = [
            reduction(count, piece, loads + substituted(body, {k: values[0]}), [winner]),
            chosen,
        ]
    else:
        second = [reduction(count, piece, [*loads, nodes.Yield(values)], whole.results)]
    remark = f"splits its reduction into {_PIECES} pieces, if it has few results and they are long"
    steps: Body = [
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
            [before + second + after],
            ordered=merges_in_order,
            is_alternative=True,
        ),
    ]
    return [*partials.allocate(), *duplicated(steps)]
