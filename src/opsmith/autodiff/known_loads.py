"""Replaces a load with the value that its element is known to have, so that it needs no tape.

store h[s], v                   store h[s], v
a = load h[s]; f(a)     ->      f(v)
"""

from __future__ import annotations

from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Buffer, Statement
from ..ir.rewriter import Rewriter
from .function import written


def without_known_loads(body: Body) -> Body:
    return _Forwarder().body(body)


class _Forwarder(Rewriter):
    def __init__(self) -> None:
        super().__init__({}, binds_new_leaves=False)
        self.known: dict[tuple[Buffer, Element], list[Expr]] = {}

    def body(self, body: Body) -> Body:
        before, self.known = self.known, dict(self.known)
        copy, self.known = super().body(body), before
        return copy

    def statement(self, old: Statement) -> Body:
        if isinstance(old, nodes.Call | nodes.Launch):
            self.known = {}
        if isinstance(old, nodes.Launch):  # Its threads see each other's stores.
            return Rewriter(self.values, binds_new_leaves=False).statement(old)
        changed = written([old])
        if walks.is_loop(old):
            self._forget(changed)
        copy = super().statement(old)
        self._forget(changed)
        match copy:
            case [nodes.Load() as new] if (new.buffer, new.element) in self.known:
                self.assign(old.results, self.known[new.buffer, new.element])
                return []
            case [nodes.Load() | nodes.Store() as new]:
                self.known[new.buffer, new.element] = new.results or new.values
        return copy

    def _forget(self, changed: set[Buffer]) -> None:
        if changed:
            self.known = {key: own for key, own in self.known.items() if key[0] not in changed}
