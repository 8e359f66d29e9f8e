"""Adds a form without lanes to each loop whose vectors pay off only when they are full.

A gather costs the same however few lanes are on. The loop's own extent chooses, so each row of a
sparse matrix makes its own choice.

    s = sum(k < n: x[ids[k]])       ->      s = if n < 32: sum(k < n, in order: ...) else: as before
"""

from __future__ import annotations

from dataclasses import replace

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.nodes import Program
from .lanes import Lanes, Layout, innermost_accesses
from .target import Target

_MOST_STATEMENTS = 120


def add_scalar_forms(program: Program, target: Target) -> None:
    layout = Layout(target)
    layout.choose(program.body, program.lane)
    for place in list(walks.places(program.body)):
        loop, lanes = place.statement, layout.lanes.get(place.statement)
        if lanes is None or any(walks.is_scheduled(step.statement) for step in place.path):
            continue
        assert isinstance(loop, nodes.Foreach)
        inside = list(walks.walk([loop]))
        if len(inside) > _MOST_STATEMENTS or walks.find([loop], nodes.Atomic):
            continue
        if (fewest := _fewest_for_lanes(loop, lanes, target)) > max(loop.args[-1].lo, 1):
            ir.pool().location = loop.location
            remark = f"runs without lanes if it has fewer than {fewest} iterations"
            scalar = replace(loop, is_alternative=True, remarks=(remark,), workers="cores")
            scalar.args = [*loop.args[:-1], loop.args[-1].min(fewest)]
            scalar.ordered = not walks.has_loops(loop.bodies[0])
            position = place.body.index(loop)
            place.body[position : position + 1] = builder.choice(
                loop.args[-1] < fewest, scalar, loop
            )


def _fewest_for_lanes(loop: nodes.Foreach, lanes: Lanes, target: Target) -> int:
    strides = [lanes.stride(access.offset) for access in innermost_accesses(loop)]
    if walks.has_loops(loop.bodies[0]):
        return lanes.width if any(not stride or stride.is_long for stride in strides) else 0
    is_row = len(loop.params) == 1 and bool(loop.combiners)
    return target.tuning.fewest_gathered_terms if is_row and None in strides else 0
