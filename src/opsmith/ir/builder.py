"""Helpers for making new loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from . import expr as ir
from . import nodes
from .expr import Expr
from .indices import Element
from .nodes import Body, Buffer
from .rewriter import Rewriter, duplicated
from .types import I32, I64, Type


def index_below(extent: Expr) -> Expr:
    return ir.leaf(I64, "i", (0, max(extent.hi - 1, 0)))


def foreach(
    extents: Sequence[Expr], body: Callable[..., Body], ordered: bool = False
) -> nodes.Foreach:
    indices = list(map(index_below, extents))
    return nodes.Foreach(list(extents), [], indices, [body(*indices)], ordered=ordered)


def reduction(name: str, extent: Expr, body: Callable[[Expr], Body]) -> nodes.Foreach:
    """The body ends by yielding its terms, each of which gets that reduction."""
    loop = foreach([extent], body)
    terms = loop.bodies[0][-1].args
    loop.combiners = (nodes.Combiner(name),) * len(terms)
    loop.results = [ir.leaf(term.type) for term in terms]
    return loop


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


def repeat(count: Expr, body: Callable[[Expr], Body]) -> nodes.For:
    return fold(count, [], lambda counter, _: (body(counter), []))


def when(condition: Expr, body: Body, otherwise: Body | None = None) -> Body:
    if condition.is_const:
        return body if condition.value else otherwise or []
    return [nodes.If([condition], bodies=[body, otherwise or []])] if body or otherwise else []


def guarded(condition: Expr, body: Body) -> nodes.Block:
    """A block that takes the body's place. If it is skipped, its results are as near zero as their
    intervals allow."""
    results = [result for statement in body for result in statement.results]
    block, copier = nodes.Block(results=results, location=body[0].location), Rewriter({})
    taken = [*copier.body(body), nodes.Exit(copier.exprs(results), target=block)]
    skipped: Body = [nodes.Exit(list(map(_nearest_zero, results)), target=block)]
    block.bodies = [[nodes.If([condition], bodies=[taken, skipped], location=block.location)]]
    return block


def _nearest_zero(leaf: Expr) -> Expr:
    return ir.const(min(max(0, leaf.lo), leaf.hi) if leaf.type.is_int else 0, leaf.type)


def block(body: Body, values: list[Expr], results: list[Expr]) -> nodes.Block:
    """Runs the body, and then gives the values to the results."""
    made = nodes.Block(results=results)
    made.bodies = [[*body, nodes.Exit(values, target=made)]]
    return made


def choice(condition: Expr, chosen: nodes.Statement, otherwise: nodes.Statement) -> Body:
    """One of two forms of a statement, which may bind the same leaves. It gives their results."""
    if condition.is_const:
        return [chosen if condition.value else otherwise]
    if not otherwise.results:
        return when(condition, duplicated([chosen]), [otherwise])
    made = nodes.Block(results=otherwise.results)
    arms = [duplicated([form]) for form in (chosen, otherwise)]
    made.bodies = [when(condition, *([*a, nodes.Exit(a[0].results, target=made)] for a in arms))]
    return [made]


def either(condition: Expr, chosen: list[Expr], otherwise: list[Expr]) -> nodes.Block:
    """Unlike a select, this block computes only the values that become its results."""
    block = nodes.Block(results=[ir.leaf(x.type) for x in chosen])
    exits: list[Body] = [[nodes.Exit(values, target=block)] for values in (chosen, otherwise)]
    block.bodies = [[nodes.If([condition], bodies=exits)]]
    return block


def bounded(value: Expr, most: int) -> Expr:
    """A value that is already from 0 to `most`, in a form that tells later passes so."""
    return value.max(0).min(most)


def resources() -> nodes.Resources:
    return nodes.Resources(results=[ir.leaf(I64, bounds=(1, 1 << 40)) for _ in range(2)])


def pieces(extent: Expr, length: Expr | int) -> Expr:
    """How many pieces of `length` cover `extent`."""
    return (extent.max(0) - 1) // length + 1


def piece(extent: Expr, length: Expr | int, number: Expr) -> Expr:
    """The length of one of them."""
    return (extent - number * length).min(length)


class Scratch:
    """A local array of tuples, which starts with anything in it unless it is allocated zeroed."""

    def __init__(self, name: str, types: Sequence[Type], length: int | Expr) -> None:
        self.shape = (length if isinstance(length, Expr) else ir.const(length),)
        self.buffers = [new_buffer(name, type, "local", self.shape) for type in types]

    def allocate(self, zeroed: bool = False) -> Body:
        return [nodes.Allocate(list(b.shape), buffer=b, zeroed=zeroed) for b in self.buffers]

    def as_words(self) -> tuple[Scratch, Body]:
        """An array of int32 in the same memory, and what allocates that."""
        (narrow,) = self.buffers
        words = Scratch(narrow.name, [I32], narrow.local_bytes // I32.size)
        (buffer,) = words.buffers
        return words, [
            nodes.Allocate(list(buffer.shape), buffer=buffer, zeroed=False, within=narrow)
        ]

    def load(self, index: Expr) -> tuple[Body, list[Expr]]:
        element = Element((index,), self.shape)
        loads: Body = [nodes.Load.at(b, element, results=[ir.leaf(b.type)]) for b in self.buffers]
        return loads, [load.results[0] for load in loads]

    def store(self, index: Expr, values: Sequence[Expr]) -> Body:
        element = Element((index,), self.shape)
        return [nodes.Store.at(b, element, [v]) for b, v in zip(self.buffers, values, strict=True)]


def new_buffer(name: str, type: Type, role: nodes.Role, shape: Sequence[Expr]) -> Buffer:
    """Its number is negative, and so differs from those that the frontend gave."""
    return Buffer(-ir.leaf(I64).serial, name, type, role, list(shape))
