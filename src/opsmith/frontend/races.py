"""Finds the races that a traced program is sure to have, so that compiling it can warn of them.

It runs a few iterations of each foreach, on the sizes and scalars of the call that is compiled.
Tensor data is unknown: a value that depends on it is a term, which equals only the same term. Two
iterations that touch one element under the same conditions are a proof, so nothing is reported
that may be harmless.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..ir import expr as ir
from ..ir import nodes
from ..ir.evaluate import evaluate
from ..ir.expr import Expr
from ..ir.nodes import Access, Body, Buffer, Program, Statement
from ..language.errors import RaceWarning, race_text

_MAX_STATEMENTS = 2000  # then the search ends
_LOOP_ITERATIONS = 2
_AIMED_ITERATIONS = 4  # along each axis of a foreach, beside its middle and its ends
_ACTIONS = {nodes.Load: "reads", nodes.Store: "writes", nodes.Atomic: "atomically updates"}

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


def find_races(program: Program) -> list[Race]:
    """One for each tensor that has any. Run this before the passes."""
    values = {leaf: sample.value for leaf, sample in program.samples.items()}
    sizes = [size for buffer in program.arguments for size in buffer.shape if size in values]
    trials = [values]
    if short := [size for size in sizes if values[size] < 2]:
        trials.append(values | dict.fromkeys(short, 2))  # the same code will serve longer axes
    races: dict[Buffer, Race] = {}
    for trial in trials:
        search = _Search(program, trial | {program.lane: 0}, races)
        with suppress(_Stop):
            search.run(program.body)
    return list(races.values())


class _Unknown:
    """A value about which nothing is known."""


class _Touch(NamedTuple):
    access: Access
    offset: Hashable
    conditions: tuple[Hashable, ...]


class _Stop(Exception):
    """The program fails a check here, or the search has gone on long enough."""


class _Leave(Exception):
    def __init__(self, target: Statement, results: list[Hashable]) -> None:
        self.target, self.results = target, results


def _is_known(value: Hashable) -> bool:
    return isinstance(value, int | float)


def _conflict(a: Access, b: Access) -> bool:
    return type(a) is not type(b) or isinstance(a, nodes.Store)


class _Search:
    def __init__(
        self, program: Program, values: dict[Expr, Hashable], races: dict[Buffer, Race]
    ) -> None:
        self.values, self.races = values, races
        self.touches: list[_Touch] = []
        self.conditions: tuple[Hashable, ...] = ()  # the unknown ones under which code runs
        self.remaining = _MAX_STATEMENTS
        self.terms: dict[Hashable, _Unknown] = {}
        accesses = [s for s in nodes.walk(program.body) if isinstance(s, Access)]
        self.watched = {s.buffer for s in accesses if not isinstance(s, nodes.Load)}
        for buffer in program.arguments:
            self.check_layout(buffer)
        self.relevant: set[Statement] = set()
        self.find_relevant(program.body)

    def check_layout(self, buffer: Buffer) -> None:
        """Stops watching it unless its strides keep its elements apart, as a real call's do."""
        sizes, strides = self.compute(buffer.shape), self.compute(buffer.strides)
        if not all(map(_is_known, sizes + strides)):
            self.watched.discard(buffer)
            return
        reach = 0
        for stride, size in sorted(zip(map(abs, strides), sizes, strict=True)):
            if size > 1 and stride <= reach:
                self.watched.discard(buffer)
            reach += stride * max(size - 1, 0)

    def find_relevant(self, body: Body) -> None:
        """Marks the compound statements that hold a watched access."""
        for statement in body:
            for inner in statement.bodies:
                self.find_relevant(inner)
            is_watched = isinstance(statement, Access) and statement.buffer in self.watched
            if is_watched or any(s in self.relevant for b in statement.bodies for s in b):
                self.relevant.add(statement)

    def term(self, *parts: Hashable) -> _Unknown:
        return self.terms.setdefault(parts, _Unknown())

    def compute(self, roots: list[Expr]) -> list[Any]:
        done: dict[Expr, Hashable] = {}

        def value(expr: Expr) -> Hashable:
            return expr.value if expr.is_const else done[expr] if expr.args else self.values[expr]

        for expr in ir.operations(roots):
            args = list(map(value, expr.args))
            if all(map(_is_known, args)):
                done[expr] = evaluate(expr.op, expr.type, expr.args[-1].type, args)
            else:
                done[expr] = self.term(expr.op, expr.type, *map(repr, args))
        return list(map(value, roots))

    def bind(self, leaves: list[Expr], values: list[Hashable]) -> None:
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
            if self.remaining < 0:
                raise _Stop
            self.bind(statement.results, self.step(statement))

    def step(self, statement: Statement) -> list[Hashable]:
        """Runs a statement, and gives what is known of its results."""
        if nodes.is_loop(statement) and statement not in self.relevant:
            self.skip(statement)
        match statement:
            case Access():
                return self.access(statement)
            case nodes.Allocate():
                self.check_layout(statement.buffer)
            case nodes.Check():
                (holds,) = self.compute(statement.args[:1])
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
            case nodes.Loop():
                self.loop(statement)
            case nodes.Foreach() if statement in self.relevant:
                self.foreach(statement)
        return []

    def require(self, holds: bool) -> None:
        if not holds:
            raise _Stop

    def access(self, access: Access) -> list[Hashable]:
        (offset,) = self.compute([access.offset])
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
        self.skip(statement, may_end=nodes.falls_through([statement]))

    def skip(self, statement: Statement, may_end: bool = False) -> None:
        """Goes on after a statement that ends in some unknown way."""
        targets = list(dict.fromkeys(exit.target for exit in nodes.escapes(statement)))
        may_end |= isinstance(statement, nodes.Foreach)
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
        if not nodes.escapes(block):  # whatever happened inside, all paths have met again
            self.conditions = before
        return []

    def loop(self, loop: nodes.Loop) -> None:
        carried = self.compute(loop.args)
        for counter in range(_LOOP_ITERATIONS):
            self.bind(loop.params, [counter, *carried])
            self.run(loop.bodies[0])
            carried = self.compute(loop.bodies[0][-1].args)
        self.skip(loop)

    def foreach(self, loop: nodes.Foreach) -> None:
        extents = self.compute(loop.args)
        unknown = [extent for extent in extents if not _is_known(extent)]
        sizes = [extent if _is_known(extent) else 2 for extent in extents]
        if min(sizes, default=1) < 1:
            return
        with self.assuming(*unknown):
            middle = [size // 2 for size in sizes]  # which guards against the edges let through
            iterations = [self.iteration(loop, [*middle])]
            for axis in self.parallel_axes(loop):
                if sizes[axis] > 1:
                    iterations += self.along(loop, middle, axis, sizes[axis], iterations[0])
        private = {s.buffer for s in nodes.walk([loop]) if isinstance(s, nodes.Allocate)}
        self.compare(loop, [[t for t in ts if t.access.buffer not in private] for ts in iterations])

    def parallel_axes(self, loop: nodes.Foreach) -> range:
        if loop.ordered:
            return range(0)
        has_barriers = any(isinstance(s, nodes.Barrier) for s in nodes.walk([loop]))
        return range(3 if has_barriers else len(loop.params))  # they order a block's threads

    def along(
        self, loop: nodes.Foreach, middle: list[int], axis: int, size: int, touched: list[_Touch]
    ) -> list[list[_Touch]]:
        """The middle's neighbours, both ends, and iterations aimed at what the others touched."""

        def at(position: int) -> list[_Touch]:
            return self.iteration(loop, [*middle[:axis], position, *middle[axis + 1 :]])

        centre = middle[axis]
        neighbour, distances = at(centre - 1), set()
        here, before = _first_offsets(touched), _first_offsets(neighbour)
        for access, start in here.items():
            step = start - before.get(access, start)
            others = (offset for other, offset in here.items() if other.buffer is access.buffer)
            distances |= {(to - start) // step for to in others if step and not (to - start) % step}
        aimed = {centre + d if 0 <= centre + d < size else abs(d) for d in distances}
        inside = sorted(position for position in aimed - {centre, centre - 1} if position < size)
        positions = {0, *inside[:_AIMED_ITERATIONS], min(centre + 1, size - 1), size - 1}
        return [neighbour, *map(at, sorted(positions - {centre, centre - 1}))]

    def iteration(self, loop: nodes.Foreach, index: list[Hashable]) -> list[_Touch]:
        start = len(self.touches)
        self.bind(loop.params, index)
        with self.assuming():
            self.run(loop.bodies[0])
        return self.touches[start:]

    def compare(self, loop: nodes.Foreach, iterations: list[list[_Touch]]) -> None:
        earlier: dict[Hashable, dict[Access, None]] = {}
        for touches in iterations:
            places = [((t.access.buffer, t.offset, t.conditions), t.access) for t in touches]
            for place, access in places:
                for other in earlier.get(place, ()):
                    if _conflict(other, access):
                        race = Race(other, access, isinstance(loop, nodes.Launch))
                        self.races.setdefault(access.buffer, race)
            for place, access in places:
                earlier.setdefault(place, {})[access] = None


def _first_offsets(touches: list[_Touch]) -> dict[Access, Any]:
    return {touch.access: touch.offset for touch in reversed(touches) if _is_known(touch.offset)}
