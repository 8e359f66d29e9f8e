"""Gives each turn of some swapped tensors its own copy of the loops that use them.

After `a, b = b, a`, a carried number says which tensor a name stands for, and each access tests it.

    for t, a = 0, b = 1:                        for t:
        foreach i: if a == 0: ... else: ...  ->     if t % 2 == 0: foreach i: ...
        yield b, a                                  else: foreach i: ...
"""

from __future__ import annotations

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.rewriter import specialised, substituted

_LONGEST_CYCLE = 4
_MOST_STATEMENTS = 600  # in all copies

State = dict[Expr, Expr]  # a constant for each of the carried values that change places


def separate_turns(program: Program) -> None:
    def visit(loop: Statement) -> Body:
        if not (isinstance(loop, nodes.For) and (cycle := _cycle(loop))):
            return [loop]
        ir.pool().location = loop.location
        note = f"the loop swaps tensors, so the loops in it have {len(cycle)} versions"
        program.notes.append((loop.location, note))
        return _without_swaps(loop, cycle)

    walks.rewrite(program.body, visit)


def _cycle(loop: nodes.For) -> list[State]:
    (body,) = loop.bodies
    if not (body and isinstance(body[-1], nodes.Yield) and walks.has_loops(body)):
        return []
    following = dict(zip(loop.carried, body[-1].args, strict=True))
    starts = zip(loop.carried, loop.start, strict=True)
    first = {x: start for x, start in starts if start.is_const and following[x] in following}
    if {following[x] for x in first} != set(first):
        return []
    cycle = [first]
    while (state := {x: cycle[-1][following[x]] for x in first}) != first:
        cycle.append(state)
        if len(cycle) > min(_LONGEST_CYCLE, _MOST_STATEMENTS // len(list(walks.walk(body)))):
            return []
    return cycle if len(cycle) > 1 else []


def _after(steps: Expr, cycle: list[State]) -> State:
    state, turn = cycle[-1], steps % len(cycle)
    for number, earlier in enumerate(cycle[:-1]):
        state = {x: ir.select(turn.eq(number), earlier[x], state[x]) for x in state}
    return state


def _without_swaps(loop: nodes.For, cycle: list[State]) -> Body:
    swapped, turn = ir.dependencies(cycle[0]), loop.counter % len(cycle)

    def versions(statement: Statement) -> Body:
        if not walks.free_in(statement) & swapped:
            return [statement]
        if not walks.is_loop(statement):
            statement.bodies = [[s for old in b for s in versions(old)] for b in statement.bodies]
            return [statement]
        chosen = specialised([statement], cycle[-1])
        for number, state in enumerate(cycle[:-1]):
            (version,) = specialised([statement], state)
            chosen = builder.choice(turn.eq(number), version, chosen[0])
        return chosen

    body = [new for old in loop.bodies[0] for new in versions(old)]
    body = substituted(body, _after(loop.counter, cycle))
    kept = [k for k, x in enumerate(loop.carried) if x not in cycle[0]]
    last = _after(loop.count.max(0), cycle)
    ends = {loop.results[loop.carried.index(x)]: value for x, value in last.items()}
    body[-1].args = [body[-1].args[k] for k in kept]
    loop.args = [*(loop.start[k] for k in kept), loop.count]
    loop.params = [loop.counter, *(loop.carried[k] for k in kept)]
    loop.results, loop.bodies = [loop.results[k] for k in kept], [body]
    return [loop, builder.block([], list(ends.values()), list(ends))]
