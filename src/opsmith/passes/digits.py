"""Splits the index of a sum that is only ever divided by constants, as when values are packed.

Each lane then takes a few adjacent terms, and the vector stays within one group of them. So no
index has a division along the lanes, and no load is a gather.

    sum p < n:                          sum l < 16:
        f(w[p // 2], p % 2)                 sum b < n // 32:
        * scale[p // 128]       ->              f(w[16 * b + l], 0) * scale[b // 4]
                                                + f(w[16 * b + l], 1) * scale[b // 4]
                                        + the last few terms, as before
"""

from __future__ import annotations

import math
from dataclasses import replace

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.rewriter import Rewriter, duplicated
from .fusion.shared_loads import with_shared_loads

_MOST_TERMS_IN_A_LANE = 8
_LANE_COUNTS = (64, 32, 16, 8)


def split_digits(program: Program) -> None:
    if not program.strict:
        walks.rewrite(program.body, _split)


def _divisor(expr: Expr, index: Expr) -> int | None:
    """If it is the index's quotient or remainder by a constant."""
    if len(expr.args) != 2 or expr.args[0] is not index or not expr.args[1].is_const:
        return None
    value: int = expr.args[1].value
    if expr.op == "shr" and 0 < value < 32:
        return 1 << value
    if expr.op == "and" and value > 0 and (value + 1).bit_count() == 1:
        return value + 1
    return value if expr.op in ("floordiv", "mod") and value > 1 else None


def _split(loop: Statement) -> Body:
    if not walks.is_foreach(loop) or len(loop.params) != 1 or loop.ordered or not loop.combiners:
        return [loop]
    (index,), (body,) = loop.params, loop.bodies
    if any(name != "sum" for name, _ in loop.combiners) or walks.has_loops(body):
        return [loop]
    indices = [x for load in walks.find(body, nodes.Load) for x in load.element.indices]
    if not any(_divisor(expr, index) for expr in ir.operations(indices)):
        return [loop]
    divisions = {x: d for x in ir.operations(walks.arguments(body)) if (d := _divisor(x, index))}
    terms = math.lcm(*(d for d in divisions.values() if d <= _MOST_TERMS_IN_A_LANE))
    groups = [d for d in divisions.values() if terms % d]
    lanes = next((n for n in _LANE_COUNTS if all(d % (n * terms) == 0 for d in groups)), None)
    if lanes is None or terms > _MOST_TERMS_IN_A_LANE or loop.args[0].hi < lanes * terms:
        return [loop]
    ir.pool().location = loop.location
    return _in_blocks(loop, divisions, lanes, terms)


def _in_blocks(loop: nodes.Foreach, divisions: dict[Expr, int], lanes: int, terms: int) -> Body:
    (index,), (extent,), length = loop.params, loop.args, lanes * terms
    blocks = extent.max(0) // length

    def at(block: Expr, lane: Expr, term: int) -> dict[Expr, Expr]:
        within = lane * terms + term
        values = {index: block * length + within}
        for expr, divisor in divisions.items():
            if terms % divisor == 0:
                quotient = (block * lanes + lane) * (terms // divisor) + term // divisor
                remainder = ir.const(term % divisor)
            else:
                quotient = block // (divisor // length)
                remainder = block % (divisor // length) * length + within
            values[expr] = quotient if expr.op in ("shr", "floordiv") else remainder
        return values

    def in_lane(lane: Expr) -> Body:
        def in_block(block: Expr) -> Body:
            copies = [Rewriter(at(block, lane, term)).body(loop.bodies[0]) for term in range(terms)]
            parts = zip(*(copy[-1].args for copy in copies), strict=True)
            end = nodes.Yield([sum(part[1:], part[0]) for part in parts])
            return with_shared_loads([*(s for copy in copies for s in copy[:-1]), end])

        inner = builder.reduction("sum", blocks, in_block)
        return [inner, nodes.Yield(inner.results)]

    first = replace(builder.reduction("sum", ir.const(lanes), in_lane), workers="lanes")
    first.remarks = (f"takes {terms} adjacent terms in each lane, as their indices are divided",)
    rest = builder.reduction(
        "sum",
        extent.max(0) % length,
        lambda k: duplicated(loop.bodies[0], {index: blocks * length + k}),
    )
    rest.is_alternative = True
    sums = [a + b for a, b in zip(first.results, rest.results, strict=True)]
    return [builder.block([first, rest], sums, loop.results)]
