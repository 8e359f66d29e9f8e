"""Reads a nest of reductions, or of loops that carry values, as one loop that updates some states.

s = for r < 3, a = 0:                           axes r < 3, c < n
    if g(r):                            ->      state a = 0
        a = for c < n, b = a: b + x[r, c]       where g(r): a = a + x[r, c]
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...analysis.coverage import Axis
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.conditions import conjuncts
from ...ir.evaluate import identity
from ...ir.expr import Expr
from ...ir.nodes import Statement
from ...ir.rewriter import Rewriter
from ...ir.types import BOOL
from .paths import Guards, Paths, Step

_OPERATIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max", "any": "or", "all": "and"}


class Obstacle(Exception):
    """Its argument says what keeps a nest from being a contraction."""


@dataclass
class Update:
    """One state. It becomes `following` in the iterations where the guards hold."""

    state: Expr
    start: Expr
    guards: Guards
    following: Expr
    result: Expr  # the leaf that has its last value in the program
    combiner: str | None  # None if the order of the updates matters

    @property
    def operation(self) -> str:
        return _operation(str(self.combiner), self.state.type is BOOL)

    @property
    def guarded(self) -> Expr:
        return ir.select(ir.all_of(self.guards), self.following, self.state)


@dataclass
class Recurrence:
    """It runs over the axes in row-major order. That matches the nest if no extent is 0."""

    axes: list[Axis]
    steps: list[Step]  # loads and checks
    updates: list[Update]

    def with_values(self, values: dict[Expr, Expr]) -> Recurrence:
        new = Rewriter(dict(values)).exprs
        steps = [Step(replace(s, args=new(s.args)), tuple(new(guards))) for s, guards in self.steps]
        updates = [
            replace(u, guards=tuple(new(u.guards)), following=new([u.following])[0])
            for u in self.updates
        ]
        return Recurrence([Axis(k, *new([n])) for k, n in self.axes], steps, updates)


def is_reduction(statement: Statement) -> bool:
    return isinstance(statement, nodes.For | nodes.Foreach) and bool(statement.results)


def recurrence_of(loop: Statement, known: dict[Expr, Expr]) -> Recurrence:
    """`known` has the selects that stand for the results of blocks before the loop."""
    if walks.escapes(loop) or walks.has_explicit_check(loop):
        raise Obstacle("its reduction may end early")
    paths = Paths(loop.bodies[0], known)
    steps = [step for step in paths.steps if not isinstance(step.statement, nodes.Yield)]
    if len(steps) == len(paths.steps):
        raise Obstacle("its reduction never finishes an iteration")
    given = replace(loop, args=ir.substitute(loop.args, known))
    own = Recurrence([Axis(*axis) for axis in walks.axes(given)], [], [])
    own.updates = _updates(given, paths.steps[-1].statement.args)
    inner = None
    for statement, guards in steps:
        if isinstance(statement, nodes.Load | nodes.Check | nodes.Bounds):
            own.steps.append(Step(statement, guards))
        elif is_reduction(statement) and inner is None:
            inner = recurrence_of(statement, paths.selects)
            inner = inner.with_values(_states_within(own, inner))
            own.steps += [Step(s, guards + within) for s, within in inner.steps]
        elif walks.is_loop(statement):
            raise Obstacle("its reduction has a loop that is no part of it")
        else:
            raise Obstacle("its reduction writes memory")
    return own if inner is None else _nested(own, inner)


def _operation(combiner: str, is_bool: bool) -> str:
    if is_bool:
        return "or" if combiner in ("any", "max") else "and"
    return _OPERATIONS[combiner]


def _updates(loop: Statement, yielded: list[Expr]) -> list[Update]:
    updates = []
    if isinstance(loop, nodes.For):
        for state, start, value, result in zip(
            loop.carried, loop.start, yielded, loop.results, strict=True
        ):
            updates.append(Update(state, start, *_unguarded(value, state), result, None))
        return updates
    assert isinstance(loop, nodes.Foreach)
    if loop.finds_position:
        raise Obstacle("its reduction finds a position")
    if ("prod", 2) in loop.combiners:
        raise Obstacle("its reduction multiplies complex numbers")
    names = [name for name, parts in loop.combiners for _ in range(parts)]
    ir.pool().location = loop.location
    for name, value, result in zip(names, yielded, loop.results, strict=True):
        state, start = ir.leaf(value.type), ir.const(identity(name, value.type), value.type)
        guards, term = _unguarded(value, start)
        following = ir.apply(_operation(name, value.type is BOOL), state, term)
        updates.append(Update(state, start, guards, following, result, name))
    return updates


def _unguarded(value: Expr, otherwise: Expr) -> tuple[Guards, Expr]:
    """Takes `select(c, x, otherwise)` apart, into c and x."""
    guards: Guards = ()
    while value.op == "select" and otherwise in value.args[1:]:
        condition, a, b = value.args
        guards += conjuncts(condition if b is otherwise else ~condition)
        value = a if b is otherwise else b
    return guards, value


def _states_within(outer: Recurrence, inner: Recurrence) -> dict[Expr, Expr]:
    """The outer state that each inner one continues."""
    used = [update.guarded for update in inner.updates]
    used += [x for statement, guards in inner.steps for x in (*statement.args, *guards)]
    if ir.dependencies(used) & ir.dependencies(update.state for update in outer.updates):
        raise Obstacle("an inner loop reads the running result from before it")
    by_result, states = {update.result: update for update in inner.updates}, {}
    for update in outer.updates:
        if update.combiner:
            result = next((x for x in update.following.args if x is not update.state), None)
        else:
            result = update.following
        within = by_result.pop(result, None) if result else None
        if within is None or within.combiner != update.combiner:
            break
        if update.combiner or within.start is update.state:
            states[within.state] = update.state
    if by_result or len(states) != len(outer.updates):
        raise Obstacle("its nested reductions do more than continue each other")
    for update in inner.updates:
        update.state = states[update.state]
    return states


def _nested(outer: Recurrence, inner: Recurrence) -> Recurrence:
    changing = ir.dependencies(x for update in inner.updates for x in (update.state, update.result))
    if ir.dependencies(guard for update in outer.updates for guard in update.guards) & changing:
        raise Obstacle("its running result decides whether an inner loop runs")
    by_state = {update.state: update for update in inner.updates}
    for update in outer.updates:
        within = by_state[update.state]
        update.guards, update.following = update.guards + within.guards, within.following
    return Recurrence(outer.axes + inner.axes, outer.steps, outer.updates)
