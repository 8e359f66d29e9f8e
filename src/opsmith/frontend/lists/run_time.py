"""A list whose length is known only at run time."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...ir import expr as ir
from ...ir.evaluate import numpy_dtype
from ...ir.types import BOOL, I64, MAX_SIZE, Type
from ...language.arrays.core import are_same_shape, as_typed, cast, copied, element, store
from ...language.arrays.joining import window
from ...language.arrays.methods import item as as_python
from ...language.dtypes import element_type
from ...language.errors import Lesson, Mistake
from ...language.loops import Items, ListOfRows
from ...language.machine import require
from ...language.maths import where
from ...language.memory import copy_into
from ...language.number import are_python, describe, is_number, stored_type, truth, weak
from ...language.tensor import Size, View, size_expr
from ..tracer import Tracer, whole_view


class Item(NamedTuple):
    """What all the items of a list are."""

    type: Type
    stored: Type  # that of `np.array` of the list, which counts Python's numbers as 64-bit
    rank: int = 0  # 0 for numbers
    is_python: bool = False
    is_list: bool = False

    @staticmethod
    def of(value: Any) -> Item:
        if isinstance(value, RunTimeList):
            own = value.kind
            return Item(own.stored, own.stored, own.rank + 1, is_list=True)
        if isinstance(value, View):
            return Item(value.type, value.type, value.ndim)
        if is_number(value):
            return Item(stored_type(value), stored_type(value), is_python=are_python(value))
        raise Mistake(
            f"a list that changes in a loop or a branch cannot hold {describe(value)}",
            "It holds numbers or arrays. For tuples, keep a list for each field.",
        )

    def joined(self, other: Item) -> Item:
        """As where paths meet, one of Python's numbers takes the others' type."""
        stored = element_type(np.result_type(numpy_dtype(self.stored), numpy_dtype(other.stored)))
        for own, rest in (self, other), (other, self):
            is_lower = own.type.kind < rest.type.kind + (not rest.is_python)
            adapts = own.is_python and is_lower and (not rest.rank or own.type is BOOL)
            if adapts or own._replace(stored=rest.stored) == rest:
                return rest._replace(stored=stored)
        raise Mistake(
            "the items of this list differ in dtype or in rank",
            "Give them all one dtype and rank, or keep several lists.",
        )


class _Sizes(NamedTuple):
    length: Size
    total: Size  # of the items' first sizes, which is where the next one goes
    is_even: Any  # whether those are all the same
    item: tuple[Size, ...]  # the last one's shape


class RunTimeList(ListOfRows):
    """Its items lie end to end along their first axis. A number counts as one row."""

    def __init__(self, tracer: Tracer, origin: Hashable, kind: Item) -> None:
        self._tracer, self.origin, self.kind = tracer, origin, kind
        self._foreaches = tracer.constructs.count("foreach")
        self._data = tracer.growing(kind.stored)
        self.number = self._data.number
        self._ends = tracer.growing(I64) if kind.rank else None  # of each item's rows
        self._words = tracer.allocate((3 + kind.rank,), I64, local=True)

    @property
    def _sizes(self) -> _Sizes:
        words = (element(self._words, [ir.const(k)]).expr for k in range(3 + self.kind.rank))
        length, total, is_uneven, *item = (weak(word.max(0).min(MAX_SIZE)) for word in words)
        return _Sizes(length, total if item else length, is_uneven == 0, tuple(item))

    def _set(self, sizes: _Sizes) -> None:
        if self._tracer.constructs.count("foreach") > self._foreaches:
            raise Mistake("a foreach cannot change a list from outside it", "Loop over a range.")
        if self._tracer.is_within(self):
            raise Mistake(
                "this changes a list that an iterator is going through",
                "Loop over the list itself, or use an index and a while loop.",
            )
        words = sizes.length, sizes.total, where(sizes.is_even, 0, 1), *sizes.item
        for position, word in enumerate(words):
            store(self._words, [ir.const(position)], word)

    @property
    def length(self) -> Size:
        return self._sizes.length

    def as_item(self, number: Any) -> Any:
        return as_python(number) if self.kind.is_python else cast(as_typed(number), self.kind.type)

    @property
    def item_rank(self) -> int:
        return self.kind.rank

    @property
    def holds_python(self) -> bool:
        return self.kind.is_python

    def _view(self, shape: tuple[Size, ...]) -> View:
        return replace(whole_view(self._data, shape), name="a list", covers_memory=False)

    def rows(self) -> View:
        sizes = self._sizes
        require(truth(sizes.is_even), ValueError, "the arrays in this list differ in shape")
        return self._view((sizes.length, *sizes.item))

    def joined_rows(self) -> View:
        sizes = self._sizes
        return self._view((sizes.total, *sizes.item[1:]))

    def items(self) -> Items:
        def item(position: Any) -> Any:
            self._tracer.note_within(self)
            return self[position]

        return Items(0, self.length, 1, item)

    def _span(self, position: Size) -> tuple[Size, Size]:
        """An item's first row, and the next one's."""
        if self._ends is None:
            return position, position + 1
        ends, own = whole_view(self._ends, (self.length,)), size_expr(position)
        before = where(position > 0, element(ends, [(own - 1).max(0)]), 0)
        return weak(before.expr), weak(element(ends, [own]).expr)

    def __getitem__(self, key: Any) -> Any:
        if not is_number(key) or self.kind.is_list:
            raise Mistake(
                "a list of run-time length gives only numbers and arrays, by an integer",
                "Use np.array of it first.",
            )
        start, stop = self._span(weak(self._view((self.length,)).position(key, 0, wraps=True)))
        if not self.kind.rank:
            return self.as_item(element(self.joined_rows(), [size_expr(start)]))
        found = window(
            self.joined_rows(), 0, start, weak(size_expr(stop - start).max(0).min(MAX_SIZE))
        )
        return replace(copied(found), writable=False, name="an item of a list")

    def _admit(self, kind: Item) -> None:
        if (joined := self.kind.joined(kind)) != self.kind:
            raise Lesson({self.origin: joined})

    def append(self, value: Any) -> None:
        self._admit(Item.of(value))
        tracer, old = self._tracer, self._sizes
        value = value.rows() if isinstance(value, RunTimeList) else value
        shape = value.shape if self.kind.rank else ()
        is_first = old.length == 0
        message = (
            "a list of arrays of shape {} cannot hold one of shape {}; only the first size may vary"
        )
        fits = truth(is_first) | are_same_shape(old.item[1:], shape[1:])
        require(fits, NotImplementedError, message, old.item, shape)
        count, kept = shape[0] if shape else 1, old.total * math.prod(shape[1:])
        rows = tracer.grow(self._data, (old.total + count, *shape[1:]), kept)
        if self._ends is None:
            value = value if is_number(value) else element(tracer.snapshot(value), [])
            cast(value, self.kind.type)  # It must fit when it is read again.
            store(rows, [size_expr(old.total)], value)
        else:
            copy_into(window(rows, 0, old.total, count), tracer.snapshot(value))
            ends = tracer.grow(self._ends, (old.length + 1,), old.length)
            store(ends, [size_expr(old.length)], rows.shape[0])
        is_even = is_first | old.is_even & (not shape or old.item[0] == count)
        self._set(_Sizes(old.length + 1, rows.shape[0], is_even, shape))

    def pop(self) -> Any:
        old = self._sizes
        require(truth(old.length > 0), IndexError, "pop from empty list")
        last, (start, _) = self[-1], self._span(old.length - 1)
        self._set(old._replace(length=old.length - 1, total=start))
        return last

    def become(self, other: Any) -> None:
        """Takes another list's items in place of its own."""
        if not isinstance(other, RunTimeList):
            self._set(_Sizes(0, 0, True, (0,) * self.kind.rank))
            for value in other:
                self.append(value)
            return
        self._admit(other.kind)
        other._admit(self.kind)
        pairs = [(self._data, other.joined_rows())]
        if self._ends and other._ends:
            pairs.append((self._ends, whole_view(other._ends, (other.length,))))
        with self._tracer.rebinding(self._data):
            for buffer, source in pairs:
                copy_into(self._tracer.grow(buffer, source.shape), source)
        self._set(other._sizes)
