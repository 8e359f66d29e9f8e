"""Merges loops that follow one another over the same indices and the same data.

foreach i: store t[i], f(x[i])              s = foreach sum i:
s = foreach sum i: yield t[i] * x[i]   ->       store t[i], f(x[i]); yield t[i] * x[i]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..analysis.dependences import Dependences
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.nodes import Body, Buffer, Program, Statement
from ..ir.polynomial import polynomial
from ..ir.rewriter import substituted
from .fusion.shared_loads import with_shared_loads

_MOST_STATEMENTS = 24
_CHECKS = nodes.Check, nodes.Bounds


def merge_neighbours(program: Program, with_reductions: bool = True) -> None:
    for body in list(plain_bodies(program.body)):
        position = 0
        while position < len(body):
            first, (between, second) = body[position], following(body, position)
            if second and not with_reductions and (first.results or second.results):
                second = None
            if second and can_follow([first], between, second) and (both := _merged(first, second)):
                note = f"this loop is merged into that on line {first.location.line}"
                program.notes.append((second.location, note))
                body[position : position + len(between) + 2] = [*between, both]
                position += len(between)
            else:
                position += 1


def plain_bodies(body: Body) -> Iterator[Body]:
    """This and those in it, innermost first, but for what other passes have scheduled."""
    for statement in body:
        if not isinstance(statement, nodes.Foreach) or is_plain(statement):
            for inner in statement.bodies:
                yield from plain_bodies(inner)
    yield body


def is_plain(loop: Statement) -> bool:
    return walks.is_foreach(loop) and not (loop.ordered or walks.is_scheduled(loop))


def following(body: Body, position: int) -> tuple[Body, nodes.Foreach | None]:
    """The statements after that one up to the next loop, and that loop if it is a plain foreach."""
    for end in range(position + 1, len(body)):
        if isinstance(loop := body[end], nodes.Foreach) and is_plain(loop):
            return body[position + 1 : end], loop
        if not isinstance(loop, (nodes.Allocate, nodes.Load, *_CHECKS)):
            break
    return [], None


def buffers(statements: Body, *kinds: type[nodes.Access]) -> set[Buffer]:
    return {access.buffer for access in walks.find(statements, *kinds)}


def can_follow(loops: Body, between: Body, last: nodes.Foreach) -> bool:
    """Whether `between` may run before the loops, and `last` before they have ended."""
    written = buffers(loops, nodes.Store)
    if not all(map(is_plain, loops)) or walks.find(loops, *_CHECKS):
        return False
    if walks.find([*loops, last], nodes.Atomic, nodes.Loop):
        return False
    # After an error, the caller could see that a loop before it had not run.
    if walks.find([*between, last], *_CHECKS) and any(b.role == "mutable" for b in written):
        return False
    results = ir.dependencies(x for loop in loops for x in loop.results)
    if ir.dependencies(walks.arguments([*between, last])) & results:
        return False
    return written.isdisjoint(buffers(between, nodes.Load))


def _merged(first: Statement, second: nodes.Foreach) -> nodes.Foreach | None:
    assert isinstance(first, nodes.Foreach)
    inside = first.bodies[0] + second.bodies[0]
    if list(map(polynomial, first.args)) != list(map(polynomial, second.args)):
        return None
    if len(list(walks.walk(inside))) > _MOST_STATEMENTS or walks.has_loops(inside):
        return None
    if first.finds_position or second.finds_position or walks.allocated(inside):
        return None
    if buffers([first], nodes.Access).isdisjoint(buffers([second], nodes.Access)):
        return None
    ir.pool().location = first.location
    later = substituted(second.bodies[0], dict(zip(second.params, first.params, strict=True)))
    terms = first.terms + (later[-1].args if second.combiners else [])
    body = [s for s in substituted(first.bodies[0], {}) + later if not isinstance(s, nodes.Yield)]
    both = replace(
        first,
        bodies=[[*body, nodes.Yield(terms)] if terms else list(body)],
        combiners=first.combiners + second.combiners,
        results=first.results + second.results,
    )
    if not Dependences(both).are_independent():
        return None
    return replace(both, bodies=[with_shared_loads(both.bodies[0])])
