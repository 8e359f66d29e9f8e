"""The ways to go through a body, and the questions about control flow that they answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard, TypeVar

from . import nodes
from .expr import Expr, dependencies
from .nodes import Body, Statement

Kind = TypeVar("Kind", bound=Statement)


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)


def find(body: Sequence[Statement], *kinds: type[Kind]) -> list[Kind]:
    return [statement for statement in walk(body) if isinstance(statement, kinds)]


def allocated(body: Sequence[Statement]) -> set[nodes.Buffer]:
    return {allocation.buffer for allocation in find(body, nodes.Allocate)}


def rewrite(body: Body, replacement: Callable[[Statement], Body]) -> None:
    """Replaces each statement in place, after those inside it."""
    for statement in body:
        for inner in statement.bodies:
            rewrite(inner, replacement)
    body[:] = [new for old in body for new in replacement(old)]


def replace_statement(body: Body, old: Statement, new: Body) -> None:
    rewrite(body, lambda statement: new if statement is old else [statement])


@dataclass(frozen=True, eq=False)
class Place:
    """A statement, the body that holds it, and the place of the statement that has that body."""

    statement: Statement
    body: Body
    parent: Place | None

    @property
    def path(self) -> list[Place]:
        """The places from the outermost down to this one."""
        return [*self.parent.path, self] if self.parent else [self]

    @property
    def enclosing(self) -> list[Statement]:
        return [place.statement for place in self.path[:-1]]

    @property
    def loops(self) -> tuple[Statement, ...]:
        return tuple(filter(is_loop, self.enclosing))


def places(body: Body, parent: Place | None = None) -> Iterator[Place]:
    """The place of each statement, in the order of `walk`."""
    for statement in body:
        yield (place := Place(statement, body, parent))
        for inner in statement.bodies:
            yield from places(inner, place)


def is_loop(statement: Statement) -> bool:
    return isinstance(statement, nodes.Foreach | nodes.Sequential)


def has_loops(body: Sequence[Statement]) -> bool:
    return any(map(is_loop, walk(body)))


def is_foreach(statement: Statement) -> TypeGuard[nodes.Foreach]:
    """Whether it is a foreach whose axes a pass may rearrange, which a kernel's launch is not."""
    return type(statement) is nodes.Foreach


def is_scheduled(statement: Statement) -> bool:
    """Whether it is a foreach that a pass has made as a second form, or has given its workers."""
    return isinstance(statement, nodes.Foreach) and bool(
        statement.workers or statement.is_alternative
    )


def outermost_foreaches(body: Body) -> list[nodes.Foreach]:
    found = []
    for statement in body:
        if is_foreach(statement):
            found.append(statement)
        elif not isinstance(statement, nodes.Launch):
            found += [loop for inner in statement.bodies for loop in outermost_foreaches(inner)]
    return found


def axes(loop: Statement) -> list[tuple[Expr, Expr]]:
    """The indices of a `Foreach` or a `For`, each with its extent. Any other statement has none."""
    if isinstance(loop, nodes.For):
        return [(loop.counter, loop.count)]
    return list(zip(loop.params, loop.args, strict=True)) if isinstance(loop, nodes.Foreach) else []


def extents(loop: Statement) -> list[Expr | None]:
    """How often a loop repeats along each axis, at the most. None stands for no known limit."""
    return [loop.count] if isinstance(loop, nodes.Loop) else [extent for _, extent in axes(loop)]


def usual_arm(body: Body) -> Body:
    """What runs of a body that is just a shortcut, wherever that can be taken."""
    while len(body) == 1 and isinstance(body[0], nodes.Shortcut):
        body = body[0].bodies[0]
    return body


def always_run(body: Body) -> Body:
    """Its own statements, and those of each arm of a shortcut."""
    arms = (arm for s in body if isinstance(s, nodes.Shortcut) for arm in s.bodies)
    return body + [statement for arm in arms for statement in always_run(arm)]


def data_operands(statement: Statement) -> list[Expr]:
    """Its operands, but for indices and what a check tests."""
    if isinstance(statement, nodes.Access):
        return statement.values
    return [] if isinstance(statement, nodes.Check | nodes.Bounds) else statement.args


def arguments(body: Body) -> list[Expr]:
    return [arg for statement in walk(body) for arg in statement.args]


def flattened_arguments(body: Body) -> list[Expr]:
    """As `arguments` will be, once each access has an offset in place of its indices."""
    found: list[Expr] = []
    for statement in walk(body):
        found += (
            [statement.offset, *statement.values]
            if isinstance(statement, nodes.Access)
            else statement.args
        )
    return found


def replace_arguments(body: Body, replacements: dict[Expr, Expr]) -> None:
    for statement in walk(body):
        statement.args = [replacements.get(arg, arg) for arg in statement.args]


def bound_in(statement: Statement) -> int:
    """The leaves that `statement` and all inside it define."""
    return bound_in_body([statement])


def bound_in_body(body: Sequence[Statement]) -> int:
    return dependencies(value for s in walk(body) for value in s.params + s.results)


def free_in(statement: Statement) -> int:
    """The leaves that `statement` takes from outside."""
    return dependencies(arguments([statement])) & ~bound_in(statement)


def escapes(statement: Statement) -> list[nodes.Exit]:
    """The exits that leave `statement` other than through its end."""
    inside = set(walk([statement]))
    return [exit for exit in find([statement], nodes.Exit) if exit.target not in inside]


def has_explicit_check(statement: Statement) -> bool:
    return any(check.failure.explicit for check in find([statement], nodes.Check))


def runs_in_full(loop: nodes.For) -> bool:
    """Whether only its count can end the loop. The user's own check may be how it ends."""
    return not escapes(loop) and not has_explicit_check(loop)


def always_fails(statement: Statement) -> bool:
    return isinstance(statement, nodes.Check) and statement.args[0].equals(False)


def falls_through(body: Body) -> bool:
    """False if control certainly does not reach the end of `body`."""
    if not body:
        return True
    last = body[-1]
    if isinstance(last, nodes.If):
        return any(falls_through(arm) for arm in last.bodies)
    return not (isinstance(last, nodes.Exit | nodes.Loop) or always_fails(last))
