"""Python's iterators: generator expressions, and what `zip`, `enumerate` and `reversed` give.

As in Python, an iterator computes nothing until it is used. A second use would go on from where
the first one stopped, which may be known only at run time, so it is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..ir.expr import Expr
from ..language.errors import Mistake
from ..language.loops import MAX_UNROLL, too_long
from ..language.number import describe
from .joins import Joinable, Unavailable, Values
from .tracer import Tracer


class OneShot(Joinable):
    """An iterator. Its `source`, or what that gives if it is a function, can be iterated afresh."""

    _noun = "iterator"

    def __init__(self, tracer: Tracer, source: Any) -> None:
        self._tracer, self._source, self._loop_depth = tracer, source, tracer.loop_depth

    def take(self) -> Any:
        tracer = self._tracer
        if self in tracer.spent or tracer.loop_depth > self._loop_depth:
            raise Mistake(
                "this uses an iterator that may have been used already, so it would lack items",
                "Write the generator, zip, enumerate or reversed again here. If its length is "
                "known at compile time, tuple(...) keeps its items.",
            )
        tracer.spent |= {self}
        return self._source() if callable(self._source) else self._source

    def joined(self, values: Sequence[Any], path: Expr) -> OneShot:
        def take_all() -> Either:
            return Either(self._tracer, path, list(map(taken, values)))

        return OneShot(self._tracer, take_all)


@dataclass(frozen=True)
class Either:
    """The items of one of several sources: that of the path which was taken at run time."""

    tracer: Tracer
    path: Expr
    sources: list[Any]

    def all_are(self, kind: type) -> bool:
        return all(
            s.all_are(kind) if isinstance(s, Either) else type(s) is kind for s in self.sources
        )

    def __iter__(self) -> Iterator[Any]:
        iterators = list(map(each_item, self.sources))

        def pull(k: int) -> Values:
            def own() -> Values:
                return {"": tuple(islice(iterators[k], 1))}

            if k == len(iterators) - 1:
                return own()
            return self.tracer.branch(self.path.eq(k), own, lambda: pull(k + 1))

        while found := pull(0)[""]:
            if isinstance(found, Unavailable):
                raise Mistake(
                    "this iterator differs between paths, in its length or in its items' kinds",
                    "Use each iterator on the path that makes it.",
                )
            yield found[0]


@dataclass(frozen=True)
class Lazy:
    """Items that are computed one by one, each time that it is iterated."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()


def taken(value: Any) -> Any:
    """What to iterate over in place of `value`."""
    return value.take() if isinstance(value, OneShot) else value


def each_item(value: Any) -> Iterator[Any]:
    """The items of something whose length is known at compile time, as they are asked for."""
    iterable = taken(value)
    if not isinstance(iterable, Iterable):
        raise Mistake(
            f"{describe(iterable)} cannot be iterated or unpacked",
            "Loop over range(n) or om.foreach(n). Only om.foreach of a tuple gives tuples.",
        )
    if isinstance(iterable, tuple | list | range | str) and iterable[MAX_UNROLL:]:
        raise too_long()
    iterator = iter(iterable)
    yield from islice(iterator, MAX_UNROLL)
    for _ in iterator:
        raise too_long()


def items(value: Any) -> list[Any]:
    return list(each_item(value))
