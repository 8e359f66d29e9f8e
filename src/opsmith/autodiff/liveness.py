"""Removes all that some tensors do not need, stores and checks included."""

from __future__ import annotations

from collections.abc import Iterable

from ..ir import nodes, walks
from ..ir.nodes import Body, Buffer, Statement
from ..passes.dead_code import Blocks, Slice
from .rules import Input, Output


def needed_for(body: Body, tensors: Iterable[Buffer], kept: Iterable[Statement] = ()) -> Body:
    """A check stays if anything else in its loop does. A bounds check serves only its own body."""
    return _Needs(body, set(tensors), set(kept)).body(body)


class _Needs(Slice):
    def __init__(self, body: Body, read: set[Buffer], kept: set[Statement]) -> None:
        self.read = read
        self.owners: dict[Statement, Statement] = {}  # These stay if their owners do.
        for place in walks.places(body):
            own, around = place.statement, place.enclosing
            if isinstance(own, nodes.Check):
                around = list(place.loops)
            if isinstance(own, nodes.Barrier | nodes.Intrinsic):
                self.owners[own] = next(s for s in around if isinstance(s, nodes.Launch))
            elif isinstance(own, Input | Output | nodes.Bounds | nodes.Check):
                self.owners.update({own: around[-1]} if around else {})
                kept.update([] if around else [own])
        super().__init__(body, kept.__contains__, lambda _: True)

    def is_needed(self, statement: Statement, parent: Statement | None, unfinished: Blocks) -> bool:
        is_needed = super().is_needed(statement, parent, unfinished)
        is_needed |= self.owners.get(statement) in self.live
        if isinstance(statement, nodes.Load | Input | Output):
            if is_needed:
                self.read.add(statement.buffer)
        elif isinstance(statement, nodes.Allocate | nodes.Access):
            is_needed |= statement.buffer in self.read
        return is_needed
