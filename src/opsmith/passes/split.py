"""Splits long reductions among threads, where the foreach around them is too short to share.

Sizes choose at run time between the new form and the old.

    foreach r:                      if there are few r and many k:
        y[r] = sum(k: ...)    ->        foreach piece, r: partial[piece, r] = sum(k in piece: ...)
                                        foreach r: y[r] = sum(piece: partial[piece, r])
                                    else: as before
"""

from __future__ import annotations

import math
from itertools import takewhile
from typing import NamedTuple

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Program, Statement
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
        body, inside = loop.bodies[0], walks.bound_in(loop) & ~ir.dependencies(free)
        loads = list(takewhile(lambda statement: isinstance(statement, nodes.Load), body))
        before = list(takewhile(_reads_an_input, loads))
        later = loads[len(before) :]  # These can wait, unless the reduction needs them.
        inner, after = next(iter(body[len(loads) :]), None), later + body[len(loads) + 1 :]
        if (
            loop.combiners
            or loop.workers == "cores"
            or not isinstance(inner, nodes.Foreach)
            or not inner.combiners
        ):
            return None
        if inner.is_alternative or len(inner.args) > 1 or inner.args[0].depends & inside:
            return None
        if walks.free_in(inner) & ir.dependencies(x for load in later for x in load.results):
            return None
        if walks.has_loops(inner.bodies[0] + after):
            return None
        if walks.find(inner.bodies[0], nodes.Store, nodes.Atomic, nodes.Allocate):
            return None
        return Around(before, inner, after)


def _reads_an_input(statement: Statement) -> bool:
    return isinstance(statement, nodes.Load) and statement.buffer.role == "input"


def split_reductions(program: Program, tuning: Tuning, merges_in_order: bool) -> None:
    for loop in walks.outermost_foreaches(program.body):
        if (around := Around.of(loop)) and _can_merge_pieces(around.reduction):
            ir.pool().location = loop.location
            most, fewest = _limits(loop, around.reduction, tuning)
            results = math.prod((ir.cast(n.max(0), F64) for n in loop.args), start=ir.const(1, F64))
            is_narrow = (results <= most) & (around.reduction.args[0] >= fewest)
            if not is_narrow.equals(False):
                steps = _in_two_steps(loop, around, most, tuning.split_granule, merges_in_order)
                split = nodes.If([is_narrow], bodies=[steps, [loop]])
                walks.replace_statement(program.body, loop, [split])


def _can_merge_pieces(reduction: nodes.Foreach) -> bool:
    """Finding a position takes a second look at the terms, which other reductions cannot share."""
    return not reduction.finds_position or len(reduction.combiners) == 1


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
    partials = builder.Scratch("partial results", [x.type for x in whole.results], most * _PIECES)
    position = Element(tuple(loop.params), tuple(loop.args)).position()

    def reduction(over: Expr, index: Expr, terms: Body, results: list[Expr]) -> nodes.Foreach:
        return nodes.Foreach(
            [over], results, [index], [terms], whole.location, combiners=whole.combiners
        )

    piece = builder.index_below(count)
    slot, size = piece * most + position, builder.piece(extent, length, piece)
    offset, found = builder.index_below(size), [ir.leaf(x.type) for x in whole.results]
    first = [
        *before,
        reduction(size, offset, substituted(body, {k: piece * length + offset}), found),
        *partials.store(slot, [found[0] + piece * length] if whole.finds_position else found),
    ]

    loads, values = partials.load(slot)
    if whole.finds_position:  # the best of each piece is looked at again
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
            remarks=(remark,),
            is_alternative=True,
        ),
        nodes.Foreach(
            list(loop.args),
            [],
            loop.params,
            [before + second + after],
            ordered=merges_in_order or loop.ordered,
            is_alternative=True,
        ),
    ]
    return [*partials.allocate(), *duplicated(steps)]
