"""Moves the lanes off an axis of a few coordinates or channels, to the axis around it.

Where the size is known only at run time, it chooses between the new form and the old.

    foreach i:                          if n <= 7:
        y[i] = sum(k < n: x[i, k])  ->      foreach i: y[i] = sum(k < min(n, 7), in order: x[i, k])
                                        else: as before
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.cost import cost
from ..ir.expr import Expr
from ..ir.nodes import Program, Statement
from ..ir.polynomial import slopes
from ..ir.rewriter import specialised
from ..tuning import Tuning
from .collapse import may_collapse
from .windows import unrolled

_MOST_STATEMENTS = 48
# Coordinates and colours come in threes. That size gets its own form if its loops do little else.
_USUAL, _LIGHT = 3, 10


def shorten_axes(program: Program, tuning: Tuning) -> None:
    most = tuning.longest_short_axis
    for loop in walks.outermost_foreaches(program.body):
        size = _short_size(loop)
        if size is None or size.lo > most or size.hi < 2:
            continue
        ir.pool().location = loop.location
        if size.is_const:
            walks.replace_statement(program.body, loop, [_in_order(loop, size, "")])
            continue
        any_short = _form(loop, [size], size.min(most), f", if that has at most {most} elements")
        forms = builder.choice(size <= most, any_short, loop)
        if _is_light(loop) and min(most, size.hi) >= _USUAL:
            forms = builder.choice(size.eq(_USUAL), _usual_form(loop, [size]), forms[0])
        walks.replace_statement(program.body, loop, forms)


def separate_triples(program: Program) -> None:
    """Keeps from register tiles a 3 x 3 transform, and a search among points of 3 coordinates."""
    for loop in walks.outermost_foreaches(program.body):
        size, inner = _short_size(loop), _innermost(loop)
        if size is None or inner == [loop] or not _is_light(loop):
            continue
        between = [s for s in walks.walk(loop.bodies[0]) if walks.is_loop(s) and s not in inner]
        is_transform = len(loop.params) > 1 and not loop.combiners
        if not all(map(_is_search, between)) or not (between or is_transform):
            continue
        sizes, ir.pool().location = [size] if between else [size, loop.args[-1]], loop.location
        if not (are_triples := ir.all_of(n.eq(_USUAL) for n in sizes)).equals(False):
            forms = builder.choice(are_triples, _usual_form(loop, sizes), loop)
            walks.replace_statement(program.body, loop, forms)


def _is_search(loop: Statement) -> bool:
    """Whether it is no further axis of a sum."""
    if isinstance(loop, nodes.Foreach):
        return bool(loop.combiners) and all(name != "sum" for name, _ in loop.combiners)
    following = loop.bodies[0][-1].args if isinstance(loop, nodes.For) else []
    return bool(following) and all(x.op in ("select", "min", "max") for x in following)


def _is_light(loop: nodes.Foreach) -> bool:
    data = (x for statement in walks.walk(loop.bodies[0]) for x in walks.data_operands(statement))
    return cost(ir.operations(data)) <= _LIGHT


def _usual_form(loop: nodes.Foreach, sizes: list[Expr]) -> nodes.Foreach:
    return _form(loop, sizes, ir.const(_USUAL), f", and unrolls one of {_USUAL}")


def _form(loop: nodes.Foreach, sizes: list[Expr], known: Expr, condition: str) -> nodes.Foreach:
    (copy,) = specialised([loop], {size: known for size in sizes if not size.is_const})
    assert isinstance(copy, nodes.Foreach)
    for _ in sizes:
        copy = _in_order(copy, known, condition)
    return replace(copy, is_alternative=True)


def _innermost(loop: Statement) -> list[Statement]:
    return [s for s in walks.walk([loop]) if walks.is_loop(s) and not walks.has_loops(s.bodies[0])]


def _short_size(loop: nodes.Foreach) -> Expr | None:
    """The extent of all the innermost loops, if it is the length of some tensor's dense rows."""
    inside, innermost = list(walks.walk(loop.bodies[0])), _innermost(loop)
    if walks.is_scheduled(loop) or loop.ordered or len(inside) > _MOST_STATEMENTS:
        return None
    if walks.find(inside, nodes.Loop, nodes.Atomic, nodes.Allocate):
        return None
    if any(map(walks.is_scheduled, inside)) or not all(map(walks.axes, innermost)):
        return None
    sizes = {walks.axes(inner)[-1][1] for inner in innermost}
    if len(sizes) > 1 or (size := sizes.pop()).depends & walks.bound_in(loop):
        return None
    if innermost == [loop] and (loop.combiners or len(loop.params) < 2 or may_collapse(loop)):
        return None
    counters = [walks.axes(inner)[-1][0] for inner in innermost]
    accesses = walks.find(inside, nodes.Access)
    every = (index for access in accesses for index in access.element.indices)
    if any(x.depends & ir.dependencies(counters) and x not in counters for x in every):
        return None  # A window slides along it, so it is seldom short.
    for access in accesses:
        indices, shape = access.element
        if len(shape) > 1 and indices[-1] in counters and shape[-1] is size:
            if slopes(access.offset, indices[-1:], indices[-1].depends) == [ir.const(1)]:
                return size
    return None


def _in_order(loop: nodes.Foreach, size: Expr, condition: str) -> nodes.Foreach:
    """The nest, with its short axes in loops of their own that cannot take the lanes."""
    for inner in _innermost(loop):
        if inner is loop:
            last = replace(loop, args=[size], params=loop.params[-1:], remarks=(), ordered=True)
            loop.args, loop.params, loop.bodies = loop.args[:-1], loop.params[:-1], [[last]]
        elif isinstance(inner, nodes.Foreach) and len(inner.params) == 1:
            inner.ordered = True
    if size.is_const:
        innermost = _innermost(loop)
        walks.rewrite(loop.bodies[0], lambda s: unrolled(s) if s in innermost else [s])
    loop.remarks += (f"keeps its lanes off a short last axis{condition}",)
    return loop
