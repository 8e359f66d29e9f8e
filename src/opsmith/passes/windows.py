"""Unrolls the short loops over a window whose edges are guarded, as in a depthwise convolution.

Each guard is then computed once for all the taps that share it, and no tap pays for a loop.

    foreach j:                                      foreach j:
        for k < 2:                          ->          if j < n: s += x[j]
            if j + k < n: s += x[j + k]                 if j + 1 < n: s += x[j + 1]
"""

from __future__ import annotations

import math
from itertools import product

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.evaluate import identity
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.rewriter import duplicated
from ..ir.types import BOOL

_MOST_STATEMENTS = 128  # in all copies of the body
_OPERATIONS = {"sum": "add", "min": "min", "max": "max"}


def unroll_windows(program: Program) -> None:
    for nest in walks.outermost_foreaches(program.body):
        if not nest.is_alternative:
            _unroll_in(nest)


def _unroll_in(nest: nodes.Foreach) -> None:
    indices = ir.dependencies(x for loop in walks.find([nest], nodes.Foreach) for x in loop.params)
    windows = {loop for loop in walks.walk(nest.bodies[0]) if _is_window(loop, indices)}
    walks.rewrite(nest.bodies[0], lambda s: unrolled(s) if s in windows else [s])


def _is_window(loop: Statement, indices: int) -> bool:
    """Whether its length is fixed, and a guard compares its counter with one of those indices."""
    axes = walks.axes(loop)
    if not axes or not all(n.is_const and n.lo > 0 for _, n in axes) or walks.escapes(loop):
        return False
    if isinstance(loop, nodes.Foreach) and not loop.combiners:
        return False
    own, outer = ir.dependencies(counter for counter, _ in axes), indices & ~walks.bound_in(loop)
    guards = ir.operations(branch.args[0] for branch in walks.find([loop], nodes.If))
    return any(x.op in ("lt", "le") and x.depends & own and x.depends & outer for x in guards)


def unrolled(loop: Statement) -> Body:
    """The loop itself, unless it is short, of fixed length and simple."""
    (body,), extents = loop.bodies, [extent.lo for _, extent in walks.axes(loop)]
    is_short = math.prod(extents) * len(list(walks.walk(body))) <= _MOST_STATEMENTS
    if not is_short or walks.has_loops(body) or not all(n.is_const for _, n in walks.axes(loop)):
        return [loop]
    if walks.is_foreach(loop):
        are_simple = all(name in _OPERATIONS for name, _ in loop.combiners)
        if not are_simple or any(x.type is BOOL for x in loop.results):
            return [loop]
        body = body if loop.combiners else [*body, nodes.Yield()]
    if min(extents) < 1 or walks.escapes(loop) or not isinstance(body[-1], nodes.Yield):
        return [loop]
    ir.pool().location, copies = loop.location, Body()
    values: list[Expr] = loop.start if isinstance(loop, nodes.For) else []
    if isinstance(loop, nodes.Foreach):
        names = [name for name, parts in loop.combiners for _ in range(parts)]
        values = [
            ir.const(identity(n, x.type), x.type) for n, x in zip(names, loop.results, strict=True)
        ]
    for indices in product(*map(range, extents)):
        given = [*map(ir.const, indices), *values]
        *copy, end = duplicated(body, dict(zip(loop.params, given, strict=False)))
        copies += copy
        if isinstance(loop, nodes.Foreach):
            values = list(map(ir.apply, map(_OPERATIONS.__getitem__, names), values, end.args))
        else:
            values = end.args
    return [builder.block(copies, values, loop.results)] if loop.results else copies
