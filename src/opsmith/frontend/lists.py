"""Lists that the function appends to.

A list stays Python's own while every append certainly happens. If one is in a loop or a branch, the
function is traced again, and the list is a `RunTimeList` from where it is made.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from ..ir import expr as ir
from ..ir.types import I64, MAX_SIZE, Type
from ..language.array_operators import ArrayOperators
from ..language.arrays.core import are_same_shape, as_array, copied, element, store
from ..language.arrays.joining import window
from ..language.arrays.methods import item as as_python
from ..language.errors import Lesson, Mistake
from ..language.loops import ListOfRows
from ..language.machine import require
from ..language.memory import copy_into
from ..language.number import are_python, describe, is_number, stored_type, truth, weak
from ..language.tensor import View, size_expr
from .tracer import Tracer, whole_view


class Item(NamedTuple):
    """What all the items of a list are."""

    type: Type
    rank: int | None  # None for numbers
    is_python: bool

    @staticmethod
    def of(value: Any) -> Item:
        if isinstance(value, View):
            return Item(value.type, value.ndim, False)
        if is_number(value):
            return Item(stored_type(value), None, are_python(value))
        raise Mistake(
            f"a list that grows in a loop or a branch cannot hold {describe(value)}",
            "It holds numbers, or arrays of one shape. For tuples, keep a list for each field.",
        )

    def joined(self, other: Item) -> Item:
        """As where paths meet, one of Python's numbers takes the others' type."""
        for own, rest in (self, other), (other, self):
            is_lower = own.is_python and rest.rank is None and own.type.kind <= rest.type.kind
            if own == rest or (is_lower and (not rest.is_python or own.type.kind < rest.type.kind)):
                return rest
        raise Mistake(
            "the items of this list differ in dtype or in rank",
            "Give them all one dtype and rank, or keep several lists.",
        )


class Literal(list[Any]):
    """A list that knows where it was made, and under which conditions."""

    origin: Hashable = None
    made_under: tuple[list[str], dict[int, int]]  # the constructs, and the exits of each block
    _noun = "list"

    def is_certain_here(self, tracer: Tracer) -> bool:
        """Whether every path that has made the list gets to this point."""
        constructs, exits = self.made_under
        now = ((len(own.exits), exits.get(id(own), 0)) for own in tracer.open_junctions)
        return tracer.constructs == constructs and all(a == b for a, b in now)


def new_list(tracer: Tracer, items: list[Any]) -> Any:
    origin = "list", tracer.program.pool.location
    if (kind := tracer.lessons.get(origin)) is not None:
        made = RunTimeList(tracer, origin, kind)
        for item in items:
            made.append(item)
        return made
    own = Literal(items)
    own.origin = origin
    own.made_under = tracer.constructs, {id(j): len(j.exits) for j in tracer.open_junctions}
    return own


def append(tracer: Tracer, target: Any, value: Any) -> None:
    if isinstance(target, RunTimeList):
        target.append(value)
    elif not isinstance(target, Literal) or target.origin is None:
        raise Mistake("this list cannot be changed", "Append only to one that is written [...].")
    elif target.is_certain_here(tracer):
        target.append(value)
    else:
        raise Lesson({target.origin: Item.of(_as_item(value))})


def _as_item(value: Any) -> Any:
    return as_array(value) if isinstance(value, ArrayOperators | RunTimeList) else value


class RunTimeList(ListOfRows):
    """Its length, and then the shape of its items, are kept in a small array."""

    def __init__(self, tracer: Tracer, origin: Hashable, kind: Item) -> None:
        self._tracer, self._origin, self._kind = tracer, origin, kind
        self._foreaches = tracer.constructs.count("foreach")
        self._rank = kind.rank or 0
        self._buffer = tracer.growing(kind.type)
        self._sizes = tracer.allocate((1 + self._rank,), I64, local=True)

    def _shape(self) -> tuple[Any, ...]:
        sizes = (element(self._sizes, [ir.const(k)]).expr for k in range(1 + self._rank))
        return tuple(weak(size.max(0).min(MAX_SIZE)) for size in sizes)

    def rows(self) -> View:
        return replace(whole_view(self._buffer, self._shape()), name="a list", covers_memory=False)

    @property
    def holds_python(self) -> bool:
        return self._kind.is_python

    def __getitem__(self, position: Any) -> Any:
        if not is_number(position):
            raise Mistake("a list of run-time length takes only an integer", "Use np.array first.")
        rows = self.rows()
        found = rows[weak(rows.position(position, 0, wraps=True)), ...]
        if self._kind.rank is not None:
            return replace(copied(found), writable=False, name="an item of a list")
        return as_python(found) if self.holds_python else element(found, [])

    def append(self, given: Any) -> None:
        tracer, value = self._tracer, _as_item(given)
        if (kind := self._kind.joined(Item.of(value))) != self._kind:
            raise Lesson({self._origin: kind})
        if tracer.constructs.count("foreach") > self._foreaches:
            raise Mistake("a foreach cannot append to a list from outside it", "Loop over a range.")
        (length, *shape), own = self._shape(), value.shape if isinstance(value, View) else ()
        message = "a list of arrays of shape {} cannot also hold one of shape {}"
        fits = truth(length == 0) | are_same_shape(tuple(shape), own)
        require(fits, NotImplementedError, message, tuple(shape), own)
        rows = tracer.grow(self._buffer, (length + 1, *own), kept=length * math.prod(own))
        for axis, size in enumerate(rows.shape):
            store(self._sizes, [ir.const(axis)], size)
        if isinstance(value, View):
            kept = value if isinstance(given, RunTimeList) else tracer.snapshot(value)
            copy_into(window(rows, 0, length, 1), kept[None])
        else:
            store(rows, [size_expr(length)], value)
