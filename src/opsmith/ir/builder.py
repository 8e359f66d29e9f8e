"""Helpers for making new loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from . import expr as ir
from . import nodes
from .expr import Expr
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
) -> nodes.Block:
    """Run `step` in order, carrying values. The block's results are the last ones."""
    counter, carried = ir.leaf(I64, "k", (0, max(count.hi, 0))), [ir.leaf(x.type) for x in start]
    block = nodes.Block(results=[ir.leaf(x.type) for x in start])
    guard = nodes.If([~(counter < count)], bodies=[[nodes.Exit(carried, target=block)], []])
    body, following = step(counter, carried)
    loop = nodes.Loop(
        start, [], [counter, *carried], [[guard, *body, nodes.Yield(following)]], count=count
    )
    block.bodies = [[loop]]
    return block


def pieces(extent: Expr, length: Expr | int) -> Expr:
    """How many pieces of `length` cover `extent`."""
    return (extent.max(0) - 1) // length + 1


def piece(extent: Expr, length: Expr | int, number: Expr) -> Expr:
    """The length of one of them."""
    return (extent - number * length).min(length)


def unravelled(position: Expr, extents: Sequence[Expr]) -> list[Expr]:
    """The indices at a position in row-major order, which must be one that there is."""
    indices: list[Expr] = []
    for extent in reversed(extents[1:]):
        whole = position // extent.max(1)
        indices.insert(0, position - whole * extent)
        position = whole
    return [position, *indices]


class Scratch:
    """A local array of tuples, which starts with anything in it."""

    def __init__(self, name: str, types: Sequence[Type], length: int) -> None:
        shape, strides = [ir.const(length)], [ir.const(1)]
        self.buffers = [
            Buffer(-ir.leaf(I64).serial, name, t, "local", shape, strides) for t in types
        ]

    def allocate(self) -> Body:
        return [nodes.Allocate(list(b.shape), buffer=b, zeroed=False) for b in self.buffers]

    def load(self, offset: Expr) -> tuple[Body, list[Expr]]:
        loads: Body = [nodes.Load([offset], [ir.leaf(b.type)], buffer=b) for b in self.buffers]
        return loads, [load.results[0] for load in loads]

    def store(self, offset: Expr, values: Sequence[Expr]) -> Body:
        return [
            nodes.Store([offset, v], buffer=b) for b, v in zip(self.buffers, values, strict=True)
        ]
