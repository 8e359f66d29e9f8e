"""Finds the values and tensors that both vary with an input and affect an output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Statement
from ..ir.types import BOOL, Kind
from .function import is_write
from .partials import sources
from .rules import Ruled

Node = Expr | Buffer


class Activity:
    def __init__(self, body: Body, inputs: Iterable[Buffer], outputs: Iterable[Buffer]) -> None:
        later, earlier = defaultdict[Node, list[Node]](list), defaultdict[Node, list[Node]](list)
        steps = ir.operations(walks.arguments(body))
        for source, target in (*_flows(body), *((x, e) for e in steps for x in sources(e))):
            later[source].append(target)
            earlier[target].append(source)
        ends = (buffer for buffer in outputs if buffer.type.kind >= Kind.FLOAT)
        self.nodes = _reached(inputs, later) & _reached(ends, earlier)

    def __contains__(self, node: Node) -> bool:
        return node in self.nodes

    def among(self, values: Iterable[Expr]) -> bool:
        return not self.nodes.isdisjoint(values)

    def involves(self, statement: Statement) -> bool:
        return any(
            self.among(inner.results)
            or (isinstance(inner, nodes.Sequential) and self.among(inner.carried))
            or (isinstance(inner, nodes.Access) and is_write(inner) and inner.buffer in self)
            for inner in walks.walk([statement])
        )


def _flows(body: Body) -> Iterator[tuple[Node, Node]]:
    for s in body:
        match s:
            case Ruled():
                yield from (
                    (a.buffer, b.buffer) for a in s.inputs for b in s.outputs if _both(a, b)
                )
                yield from ((x, b.buffer) for x in s.scalars for b in s.outputs if _both(b))
                continue
            case nodes.Access():
                yield from ((s.buffer, result) for result in s.results)
                yield from ((value, s.buffer) for value in s.values)
            case nodes.Exit():
                yield from zip(s.args, s.target.results, strict=True)
            case nodes.Sequential():
                yield from zip(s.start, s.carried, strict=True)
                yield from zip(s.carried, s.results, strict=False)
                if s.bodies[0] and isinstance(end := s.bodies[0][-1], nodes.Yield):
                    yield from zip(end.args, s.carried, strict=True)
            case nodes.Foreach():
                yield from _reductions(s)
        for inner in s.bodies:
            yield from _flows(inner)


def _both(*operands: nodes.Prefetch) -> bool:
    return all(operand.buffer.type.kind >= Kind.FLOAT for operand in operands)


def reductions_of(loop: nodes.Foreach) -> Iterator[tuple[str, list[Expr], list[Expr]]]:
    """The name, the terms and the results of each."""
    first = 0
    for name, parts in loop.combiners:
        own, first = slice(first, first + parts), first + parts
        yield name, loop.terms[own], loop.results[own]


def _reductions(loop: nodes.Foreach) -> Iterator[tuple[Node, Node]]:
    for name, terms, results in reductions_of(loop):
        if name == "prod":
            yield from ((term, result) for term in terms for result in results)
        elif not name.startswith("arg") and results[0].type is not BOOL:
            yield from zip(terms, results, strict=True)


def _reached(starts: Iterable[Node], edges: dict[Node, list[Node]]) -> set[Node]:
    found, pending = set[Node](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found
