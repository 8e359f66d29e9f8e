"""Helpers for making new loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from . import expr as ir
from . import nodes
from .expr import Expr
from .indices import Element
from .nodes import Body, Buffer
from .types import I64, Type


def index_below(extent: Expr) -> Expr:
    return ir.leaf(I64, "i", (0, max(extent.hi - 1, 0)))


def foreach(
    extents: Sequence[Expr], body: Callable[..., Body], ordered: bool = False
) -> nodes.Foreach:
    indices = list(map(index_below, extents))
    return nodes.Foreach(list(extents), [], indices, [body(*indices)], ordered=ordered)


def fold(
    count: Expr, start: list[Expr], step: Callable[[Expr, list[Expr]], tuple[Body, list[Expr]]]
) -> nodes.For:
    """Run `step` in order, carrying values."""
    counter, carried = ir.leaf(I64, "k", (0, max(count.hi, 0))), [ir.leaf(x.type) for x in start]
    body, following = step(counter, carried)
    results = [ir.leaf(x.type) for x in start]
    return nodes.For(
        [*start, count], results, [counter, *carried], [[*body, nodes.Yield(following)]]
    )


def pieces(extent: Expr, length: Expr | int) -> Expr:
    """How many pieces of `length` cover `extent`."""
    return (extent.max(0) - 1) // length + 1


def piece(extent: Expr, length: Expr | int, number: Expr) -> Expr:
    """The length of one of them."""
    return (extent - number * length).min(length)


class Scratch:
    """A local array of tuples, which starts with anything in it."""

    def __init__(self, name: str, types: Sequence[Type], length: int) -> None:
        self.shape = (ir.const(length),)
        self.buffers = [
            Buffer(-ir.leaf(I64).serial, name, t, "local", [*self.shape]) for t in types
        ]

    def allocate(self) -> Body:
        return [nodes.Allocate(list(b.shape), buffer=b, zeroed=False) for b in self.buffers]

    def load(self, index: Expr) -> tuple[Body, list[Expr]]:
        element = Element((index,), self.shape)
        loads: Body = [nodes.Load.at(b, element, results=[ir.leaf(b.type)]) for b in self.buffers]
        return loads, [load.results[0] for load in loads]

    def store(self, index: Expr, values: Sequence[Expr]) -> Body:
        element = Element((index,), self.shape)
        return [nodes.Store.at(b, element, [v]) for b, v in zip(self.buffers, values, strict=True)]
