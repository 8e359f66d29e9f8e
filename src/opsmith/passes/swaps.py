"""Gives each turn of some swapped tensors its own copy of a loop's body.

After `a, b = b, a`, carried values say which tensor a name stands for and what its shape is.

    for t, a = 0, b = 1:                        for t:
        foreach i: if a == 0: ... else: ...  ->     if t % 2 == 0: foreach i: ...
        yield b, a                                  else: foreach i: ...
"""

from __future__ import annotations

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.rewriter import duplicated, like, specialised
from ..ir.types import I64
from .prove import remove_proved_checks

_LONGEST_CYCLE = 4
_MOST_STATEMENTS = 600  # in all copies

State = dict[Expr, Expr]  # a starting value for each of the carried ones that change places


def separate_turns(program: Program) -> None:
    def visit(loop: Statement) -> Body:
        if not (isinstance(loop, nodes.For) and (cycle := _cycle(loop))):
            return [loop]
        ir.pool().location = loop.location
        note = f"the loop swaps tensors, so its body has {len(cycle)} versions"
        program.notes.append((loop.location, note))
        return _without_swaps(loop, cycle)

    notes = len(program.notes)
    walks.rewrite(program.body, visit)
    if len(program.notes) > notes:
        remove_proved_checks(program)


def _cycle(loop: nodes.For) -> list[State]:
    (body,) = loop.bodies
    if not (body and isinstance(body[-1], nodes.Yield) and walks.has_loops(body)):
        return []
    following = dict(zip(loop.carried, body[-1].args, strict=True))
    starts = zip(loop.carried, loop.start, strict=True)
    first = {x: start for x, start in starts if following[x] in following}
    if {following[x] for x in first} != set(first):
        return []
    cycle = [first]
    while (state := {x: cycle[-1][following[x]] for x in first}) != first:
        cycle.append(state)
        if len(cycle) > min(_LONGEST_CYCLE, _MOST_STATEMENTS // len(list(walks.walk(body)))):
            return []
    has_tensors = any(x.type is I64 and start.is_const for x, start in first.items())
    return cycle if len(cycle) > 1 and has_tensors else []


def _after(steps: Expr, cycle: list[State]) -> State:
    state, turn = cycle[-1], steps % len(cycle)
    for number, earlier in enumerate(cycle[:-1]):
        state = {x: ir.select(turn.eq(number), earlier[x], state[x]) for x in state}
    return state


def _give_own_scratch(body: Body) -> None:
    """A buffer's shape must be made of the leaves that this copy binds."""
    for allocation in walks.find(body, nodes.Allocate):
        old = allocation.buffer
        if not old.has_fixed_size:
            allocation.buffer = builder.new_buffer(old.name, old.type, old.role, allocation.args)
            for access in walks.find(body, nodes.Access):
                access.buffer = allocation.buffer if access.buffer is old else access.buffer


def _without_swaps(loop: nodes.For, cycle: list[State]) -> Body:
    kept = [k for k, x in enumerate(loop.carried) if x not in cycle[0]]
    step = nodes.Block(results=[like(loop.carried[k]) for k in kept])

    def version(state: State) -> Body:
        body = duplicated(specialised(loop.bodies[0], state))
        _give_own_scratch(body)
        if body and isinstance(end := body[-1], nodes.Yield):
            body[-1:] = [nodes.Exit([end.args[k] for k in kept], target=step)] if kept else []
        return body

    versions = version(cycle[-1])
    for number, state in enumerate(cycle[:-1]):
        versions = builder.when((loop.counter % len(cycle)).eq(number), version(state), versions)
    step.bodies = [versions]
    last = _after(loop.count.max(0), cycle)
    ends = {loop.results[loop.carried.index(x)]: value for x, value in last.items()}
    loop.args = [*(loop.start[k] for k in kept), loop.count]
    loop.params = [loop.counter, *(loop.carried[k] for k in kept)]
    loop.results = [loop.results[k] for k in kept]
    loop.bodies = [[*([step] if kept else versions), nodes.Yield(step.results)]]
    return [loop, builder.block([], list(ends.values()), list(ends))]
