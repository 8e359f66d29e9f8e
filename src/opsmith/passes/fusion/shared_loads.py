"""Loads each element of an input once, where merged loops have each loaded it.

a = load x[i]; b = load x[i]; store y[i], a * b     ->      a = load x[i]; store y[i], a * a
"""

from __future__ import annotations

from ...ir import nodes
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer
from ...ir.polynomial import Polynomial, polynomial
from ...ir.rewriter import Rewriter


def with_shared_loads(body: Body) -> Body:
    return _Sharer().body(body)


class _Sharer(Rewriter):
    def __init__(self) -> None:
        super().__init__({}, loaded=self.earlier, binds_new_leaves=False)
        self.in_scope: dict[tuple[Buffer, Polynomial], list[Expr]] = {}

    def body(self, body: Body) -> Body:
        outer, self.in_scope = self.in_scope, dict(self.in_scope)
        copy, self.in_scope = super().body(body), outer
        return copy

    def earlier(self, load: nodes.Load) -> list[Expr] | None:
        if load.buffer.role != "input":
            return None
        key = load.buffer, polynomial(*self.exprs([load.offset]))
        results = self.in_scope.setdefault(key, load.results)
        return None if results is load.results else results
