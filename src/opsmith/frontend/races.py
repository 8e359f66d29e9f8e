"""Finds the races that a traced program is sure to have, so that compiling it can warn of them.

It runs a few iterations of each foreach, on the sizes and scalars of the call that is compiled.
Tensor data is unknown: a value that depends on it is a term, which equals only the same term. Two
iterations that touch one element under the same conditions are a race for all data that
meets those conditions.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.evaluate import evaluate
from ..ir.expr import Expr
from ..ir.nodes import Access, Body, Buffer, Program, Statement
from ..ir.types import I64, Type
from ..language.errors import RaceWarning, race_text

_MAX_STATEMENTS = 2000  # that the search runs for each one at the top level
_FIRST_ITERATIONS = 2
_MOST_DETOURS = 2  # enough for a transpose in nested loops
_AIMED_ITERATIONS = 4  # along each axis of a foreach, beside its middle and its ends
_ACTIONS = {
    nodes.Load: "reads",
    nodes.Store: "writes",
    nodes.Atomic: "atomically updates",
    nodes.Accumulate: "accumulates into",
}

_warned: dict[Any, Any] = {}


class Race(NamedTuple):
    first: Access
    second: Access
    in_kernel: bool

    def __str__(self) -> str:
        first, second = ((_ACTIONS[type(a)], a.location) for a in (self.first, self.second))
        return race_text(self.first.buffer.name, first, second, self.in_kernel)


def warn_of_races(program: Program) -> None:
    for race in find_races(program):
        at = race.second.location
        message = f"{program.name} has a race, so its results are unspecified: {race}"
        warnings.warn_explicit(message, RaceWarning, at.file, at.line, registry=_warned)


def _top_level(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield from (
            _top_level(*statement.bodies) if isinstance(statement, nodes.Call) else [statement]
        )


def find_races(program: Program) -> list[Race]:
    """One for each tensor that has any. Run this before the passes."""
    search = _Search(program)
    with suppress(_Stop):
        for statement in _top_level(program.body):
            search.remaining = _MAX_STATEMENTS
            search.run([statement])
    return list(search.races.values())


class _Unknown:
    """A value about which nothing is known."""


class _Touch(NamedTuple):
    access: Access
    offset: Any
    conditions: tuple[Hashable, ...]


class _Stop(Exception):
    """The program goes no further on this path."""


class _Leave(Exception):
    def __init__(self, target: Statement, results: list[Hashable]) -> None:
        self.target, self.results = target, results


def _is_known(value: Hashable) -> bool:
    return isinstance(value, int | float)


def _conflict(a: _Touch, b: _Touch) -> bool:
    """Whether one of them writes, and one of them happens whenever the other does."""
    writes = type(a.access) is not type(b.access) or isinstance(a.access, nodes.Store)
    if isinstance(a.access, nodes.Accumulate) and isinstance(b.access, nodes.Accumulate):
        writes = a.access.op != b.access.op
    return writes and all(x == y for x, y in zip(a.conditions, b.conditions, strict=False))


class _Search:
    def __init__(self, program: Program) -> None:
        self.values: dict[Expr, Hashable] = {leaf: n.value for leaf, n in program.samples.items()}
        self.values[program.lane] = 0
        self.races: dict[Buffer, Race] = {}
        self.has_checked_data = False
        self.detours = 0  # the enclosing axes that are not at their middles
        self.touches: list[_Touch] = []
        self.conditions: tuple[Hashable, ...] = ()  # the unknown ones under which code runs
        self.remaining = _MAX_STATEMENTS
        self.terms: dict[Hashable, _Unknown] = {}
        self.watched = {s.buffer for s in walks.find(program.body, nodes.Store, nodes.Atomic)}
        self.relevant = {  # the statements that hold a watched access
            statement
            for place in walks.places(program.body)
            if isinstance(place.statement, Access) and place.statement.buffer in self.watched
            for statement in place.enclosing
        }

    def term(self, *parts: Hashable) -> _Unknown:
        return self.terms.setdefault(parts, _Unknown())

    def compute(self, roots: Sequence[Expr]) -> list[Any]:
        done: dict[Expr, Hashable] = {}

        def value(expr: Expr) -> Hashable:
            return expr.value if expr.is_const else done[expr] if expr.args else self.values[expr]

        for expr in ir.operations(roots):
            done[expr] = self.apply(expr.op, expr.type, expr.args[-1].type, *map(value, expr.args))
        return list(map(value, roots))

    def apply(self, op: str, type: Type, source: Type, *args: Hashable) -> Hashable:
        if all(map(_is_known, args)):
            return evaluate(op, type, source, list(args))  # type: ignore[no-any-return]
        return self.term(op, type, *map(repr, args))

    def bind(self, leaves: list[Expr], values: Sequence[Hashable]) -> None:
        """Those that get no value are unknown."""
        for position, leaf in enumerate(leaves):
            self.values[leaf] = values[position] if position < len(values) else self.unknown()

    def unknown(self) -> _Unknown:
        return self.term(len(self.terms))

    @contextmanager
    def assuming(self, *conditions: Hashable) -> Iterator[None]:
        outer, self.conditions = self.conditions, (*self.conditions, *conditions)
        try:
            yield
        finally:
            self.conditions = outer

    def run(self, body: Body) -> None:
        for statement in body:
            self.remaining -= 1
            self.bind(statement.results, self.step(statement))

    def step(self, statement: Statement) -> list[Hashable]:
        """Runs a statement, and gives what is known of its results."""
        if walks.is_loop(statement) and (statement not in self.relevant or self.remaining < 0):
            self.skip(statement, may_end=not isinstance(statement, nodes.Loop))
            return []
        match statement:
            case Access():
                return self.access(statement)
            case nodes.Call():
                self.run(statement.bodies[0])
            case nodes.Check():
                (holds,) = self.compute(statement.args[:1])
                self.has_checked_data |= statement.failure.explicit and not _is_known(holds)
                self.require(not _is_known(holds) or holds)
            case nodes.Bounds():
                index, size = self.compute(statement.args[:2])
                self.require(not (_is_known(index) and _is_known(size)) or 0 <= index < size)
            case nodes.If():
                self.branch(statement)
            case nodes.Block():
                return self.block(statement)
            case nodes.Exit():
                raise _Leave(statement.target, self.compute(statement.args))
            case nodes.Sequential():
                return self.loop(statement)
            case nodes.Foreach():
                self.foreach(statement)
        return []

    def require(self, holds: bool) -> None:
        if not holds:
            raise _Stop

    def access(self, access: Access) -> list[Hashable]:
        offset: Hashable = 0  # It is the row-major position, as strides keep elements apart.
        for index, size in zip(*map(self.compute, access.element), strict=True):
            offset = self.apply("add", I64, I64, self.apply("mul", I64, I64, offset, size), index)
        if access.buffer in self.watched:
            self.touches.append(_Touch(access, offset, self.conditions))
        if access.buffer.role != "input":
            return []
        return [self.term(access.buffer, offset, part) for part in range(len(access.results))]

    def branch(self, statement: nodes.If) -> None:
        (holds,) = self.compute(statement.args)
        if _is_known(holds):
            self.run(statement.bodies[0 if holds else 1])
            return
        for arm, body in enumerate(statement.bodies):
            with self.assuming((holds, arm)), suppress(_Leave, _Stop):
                self.run(body)
        self.skip(statement, may_end=walks.falls_through([statement]))

    def skip(self, statement: Statement, may_end: bool = False) -> None:
        """Goes on after a statement that was not run to its end, by one of its ways out.

        If it has several, what follows runs under a condition that is unknown.
        """
        targets = list(dict.fromkeys(exit.target for exit in walks.escapes(statement)))
        if len(targets) + may_end > 1:
            self.conditions = (*self.conditions, self.unknown())
        if not may_end:
            self.require(bool(targets))
            raise _Leave(targets[0], [])

    def block(self, block: nodes.Block) -> list[Hashable]:
        before = self.conditions
        try:
            self.run(block.bodies[0])
            results: list[Hashable] = []
        except _Leave as leave:
            if leave.target is not block:
                raise
            results = leave.results
        if self.conditions == before:
            return results
        if not walks.escapes(block):  # whatever happened inside, all paths have met again
            self.conditions = before
        return []

    def loop(self, loop: nodes.Sequential) -> list[Hashable]:
        """Runs its first iterations, and its last if nothing but its count can end it."""
        (body,), carried = loop.bodies, self.compute(loop.start)
        (count,) = self.compute([loop.count]) if isinstance(loop, nodes.For) else [math.inf]
        for counter in range(_FIRST_ITERATIONS):
            if _is_known(count) and counter >= count:
                return carried
            with self.assuming(*[] if _is_known(count) else [(count, counter)]):
                self.bind(loop.params, [counter, *carried])
                self.run(body)
                carried = self.compute(body[-1].args)
        if isinstance(count, int) and count > _FIRST_ITERATIONS and not walks.escapes(loop):
            self.bind(loop.params, [count - 1])
            self.run(body)
        self.skip(loop, may_end=isinstance(loop, nodes.For))
        return []

    def foreach(self, loop: nodes.Foreach) -> None:
        extents = self.compute(loop.args)
        # An extent that depends on data is taken to be 2, unless something may have ruled that out.
        guesses = [min(arg.hi, 1 if self.has_checked_data else 2) for arg in loop.args]
        sizes = [n if _is_known(n) else guess for n, guess in zip(extents, guesses, strict=True)]
        if min(sizes, default=1) < 1:
            return
        middle = [size // 2 for size in sizes]  # which guards against the edges let through
        with self.assuming(*(extent for extent in extents if not _is_known(extent))):
            iterations = [self.iteration(loop, middle)]
            for axis in self.parallel_axes(loop):
                if sizes[axis] > 1 and self.detours < _MOST_DETOURS:
                    iterations += self.along(loop, middle, axis, sizes[axis], iterations[0])
        private = walks.allocated([loop])
        self.compare(loop, [[t for t in ts if t.access.buffer not in private] for ts in iterations])

    def parallel_axes(self, loop: nodes.Foreach) -> range:
        if loop.ordered:
            return range(0)
        has_barriers = walks.find([loop], nodes.Barrier)
        return range(3 if has_barriers else len(loop.params))  # they order a block's threads

    def along(
        self, loop: nodes.Foreach, middle: list[int], axis: int, size: int, touched: list[_Touch]
    ) -> list[list[_Touch]]:
        """Runs some iterations that differ from the middle one, which `touched`, on one axis."""

        def at(position: int) -> list[_Touch]:
            self.detours += 1
            try:
                return self.iteration(loop, [*middle[:axis], position, *middle[axis + 1 :]])
            finally:
                self.detours -= 1

        centre = middle[axis]
        before, positions = at(centre - 1), {min(centre + 1, size - 1)}
        if not self.detours:
            # Where the middle has no iteration at that distance, the first one may have.
            aimed = (
                centre + d if 0 <= centre + d < size else abs(d) for d in _gaps(before, touched)
            )
            positions |= {0, size - 1, *sorted(k for k in aimed if k < size)[:_AIMED_ITERATIONS]}
        return [before, *map(at, sorted(positions - {centre, centre - 1}))]

    def iteration(self, loop: nodes.Foreach, index: Sequence[Hashable]) -> list[_Touch]:
        start = len(self.touches)
        self.bind(loop.params, index)
        with self.assuming():
            self.run(loop.bodies[0])
        return self.touches[start:]

    def compare(self, loop: nodes.Foreach, iterations: list[list[_Touch]]) -> None:
        earlier: dict[Hashable, dict[_Touch, None]] = {}
        for touches in iterations:
            for touch in touches:
                for other in earlier.get((touch.access.buffer, touch.offset), ()):
                    if _conflict(other, touch):
                        race = Race(other.access, touch.access, isinstance(loop, nodes.Launch))
                        self.races.setdefault(touch.access.buffer, race)
            for touch in touches:
                earlier.setdefault((touch.access.buffer, touch.offset), {})[touch] = None


def _gaps(earlier: list[_Touch], later: list[_Touch]) -> set[int]:
    """Given two neighbouring iterations, how many more would take one access to another's place."""
    before, now = (
        {touch.access: touch.offset for touch in touches if _is_known(touch.offset)}
        for touches in (earlier, later)
    )
    gaps = set()
    for access, start in now.items():
        if step := start - before.get(access, start):
            ends = (offset for other, offset in now.items() if other.buffer is access.buffer)
            gaps |= {(end - start) // step for end in ends if not (end - start) % step}
    return gaps - {0}
