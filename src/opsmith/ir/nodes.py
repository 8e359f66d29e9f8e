"""Statements and programs: structured control flow in SSA form.

Every statement reads `args`, may bind `params` inside its `bodies`, and defines `results` for
the statements after it. A value leaves a body only through an `Exit` or a `Yield`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeGuard

from .expr import Expr, Pool, dependencies, pool
from .location import Location
from .types import Type

Role = Literal["input", "mutable", "output", "workspace", "local", "shared"]


@dataclass(eq=False)
class Buffer:
    """Memory. Views of it are arithmetic on offsets, which count elements."""

    number: int
    name: str
    type: Type
    role: Role
    shape: list[Expr]
    strides: list[Expr]

    @property
    def local_bytes(self) -> int:
        return self.type.size * math.prod(int(size.value) for size in self.shape)


@dataclass(eq=False)
class Failure:
    """An error that a program can report, and how to make it from the reported values."""

    number: int
    location: Location
    types: list[Type]
    exception: Callable[[list[Any]], BaseException]
    explicit: bool = False  # the user's `assert` or `raise`, which may guard what follows


@dataclass(eq=False)
class Statement:
    args: list[Expr] = field(default_factory=list)
    results: list[Expr] = field(default_factory=list)
    params: list[Expr] = field(default_factory=list)
    bodies: list[Body] = field(default_factory=list)
    location: Location = field(default_factory=lambda: pool().location)


Body = list[Statement]


@dataclass(eq=False, kw_only=True)
class Allocate(Statement):
    """Give `buffer` the shape `args`. Only a local buffer can be `zeroed`."""

    buffer: Buffer
    zeroed: bool = True


@dataclass(eq=False, kw_only=True)
class Access(Statement):
    """Touch the element of `buffer` at offset `args[0]`. A complex one has two values."""

    buffer: Buffer

    @property
    def offset(self) -> Expr:
        return self.args[0]


class Load(Access):
    """Read the element into `results`."""


class Store(Access):
    """Write `args[1:]`."""


@dataclass(eq=False, kw_only=True)
class Atomic(Access):
    """Combine the element with `args[1]`; the result is its old value."""

    op: Literal["add", "min", "max"]


@dataclass(eq=False, kw_only=True)
class Check(Statement):
    """Unless `args[0]` holds, stop the program and report `args[1:]`."""

    failure: Failure


@dataclass(eq=False, kw_only=True)
class Bounds(Statement):
    """Unless 0 <= `args[0]` < `args[1]`, stop the program and report all of `args`."""

    failure: Failure


class If(Statement):
    """Run `bodies[0]` if `args[0]` holds, else `bodies[1]`."""


class Block(Statement):
    """Run a body that `Exit` can leave. With no results, the body may also just end."""


@dataclass(eq=False, kw_only=True)
class Exit(Statement):
    """Go to the end of `target`, whose results become `args`: break, continue and return."""

    target: Block


class Yield(Statement):
    """End an iteration, with a `Loop`'s next carried values or a reduction's term."""


@dataclass(eq=False, kw_only=True)
class Loop(Statement):
    """Repeat until an `Exit`. `params` are a counter from 0, then values that start as `args`.

    With a `count`, the body's first statement is an `If` that leaves when the counter reaches it.
    """

    count: Expr | None = None


@dataclass(eq=False, kw_only=True)
class Foreach(Statement):
    """Independent iterations, with each of `params` below its extent in `args`.

    With a `reduction`, `results` combine what the iterations yield. An extent may be negative.
    """

    reduction: str | None = None
    ordered: bool = False
    remark: str = ""  # what a pass has done to it, for `op.explain`
    is_alternative: bool = False  # another form of a loop, which some sizes choose


class Launch(Foreach):
    """A GPU kernel. Its axes are the grid's x, y and z and then the block's, and stay so."""


class Barrier(Statement):
    """Wait for the other threads of the block."""


@dataclass(eq=False, kw_only=True)
class Across(Statement):
    """Combine the values that `args[0]` has in the lanes of an explicit vector, by halves."""

    op: str


class Result(Statement):
    """Ends a program: `args` are the sizes of all axes of all outputs."""


@dataclass(frozen=True)
class Range:
    """The lines between `om.trace_start` and `om.trace_stop`, and what they call."""

    id: int
    file: str
    first: int
    last: int


@dataclass(eq=False)
class Program:
    """One specialisation of an operator."""

    name: str
    location: Location
    pool: Pool
    # The lane of explicit vectors, from 0 to `lane.hi`. What depends on it has a value in each.
    lane: Expr
    body: Body = field(default_factory=list)
    strict: bool = False
    # Each tensor argument's sizes and strides, then the strides of each `out=` tensor that is
    # not contiguous. An entry is a constant where the layout class fixes it.
    layout: list[Expr] = field(default_factory=list)
    scalars: list[Expr] = field(default_factory=list)
    arguments: list[Buffer] = field(default_factory=list)
    outputs: list[tuple[Buffer, int]] = field(default_factory=list)  # with each result's rank
    failures: list[Failure] = field(default_factory=list)
    ranges: list[Range] = field(default_factory=list)
    # For `op.explain`: where a conversion may round, its result, and what to say of it.
    roundings: dict[tuple[Location, Expr], str] = field(default_factory=dict)
    samples: dict[Expr, Expr] = field(default_factory=dict)  # the parameters of the first call

    @property
    def parameters(self) -> int:
        return dependencies(self.layout + self.scalars)


# The number of the failure that asks for another specialisation, as `om.static` does.
RESPECIALISE = -1


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)


def is_loop(statement: Statement) -> bool:
    return isinstance(statement, Foreach | Loop)


def is_foreach(statement: Statement) -> TypeGuard[Foreach]:
    """One whose axes a pass may rearrange."""
    return type(statement) is Foreach


def outermost_foreaches(body: Body) -> list[Foreach]:
    found = []
    for statement in body:
        if is_foreach(statement):
            found.append(statement)
        elif not isinstance(statement, Launch):
            found += [loop for inner in statement.bodies for loop in outermost_foreaches(inner)]
    return found


def replace_statement(body: Body, old: Statement, new: Statement) -> None:
    bodies = [body, *(inner for statement in walk(body) for inner in statement.bodies)]
    parent = next(candidate for candidate in bodies if old in candidate)
    parent[parent.index(old)] = new


def arguments(body: Body) -> list[Expr]:
    return [arg for statement in walk(body) for arg in statement.args]


def replace_arguments(body: Body, replacements: dict[Expr, Expr]) -> None:
    for statement in walk(body):
        statement.args = [replacements.get(arg, arg) for arg in statement.args]


def bound_in(statement: Statement) -> int:
    """The leaves that `statement` and all inside it define."""
    return dependencies(value for s in walk([statement]) for value in s.params + s.results)


def escapes(statement: Statement) -> list[Exit]:
    """The exits that leave `statement` other than through its end."""
    inside = list(walk([statement]))
    blocks = {s for s in inside if isinstance(s, Block)}
    return [s for s in inside if isinstance(s, Exit) and s.target not in blocks]


def always_fails(statement: Statement) -> bool:
    return isinstance(statement, Check) and statement.args[0].equals(False)


def falls_through(body: Body) -> bool:
    """False if control certainly does not reach the end of `body`."""
    if not body:
        return True
    last = body[-1]
    if isinstance(last, If):
        return any(falls_through(arm) for arm in last.bodies)
    return not (isinstance(last, Exit | Loop) or always_fails(last))
