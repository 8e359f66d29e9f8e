"""Copies statements into the active pool, from that one or another, with new leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from . import expr as ir
from . import nodes
from .expr import Expr
from .nodes import Body, Buffer, Failure, Statement


@dataclass
class Copier:
    """A leaf that is bound outside the copy stays as it is, unless it is in `values`."""

    values: dict[Expr, Expr]
    buffer: Callable[[Buffer], Buffer] = lambda buffer: buffer
    failure: Callable[[Failure], Failure] = lambda failure: failure
    # The values of a load, if they are known without it.
    loaded: Callable[[nodes.Load], list[Expr] | None] = lambda _: None
    _blocks: dict[Statement, nodes.Block] = field(default_factory=dict)

    def exprs(self, roots: Sequence[Expr]) -> list[Expr]:
        for expr in ir.operations(roots, skip=self.values.__contains__):
            args = tuple(map(self._operand, expr.args))
            ir.pool().location = expr.location
            self.values[expr] = ir.build(expr.op, expr.type, args)
        return list(map(self._operand, roots))

    def _operand(self, expr: Expr) -> Expr:
        return ir.const(expr.value, expr.type) if expr.is_const else self.values.get(expr, expr)

    def _bound(self, leaves: list[Expr]) -> list[Expr]:
        self.values.update({leaf: like(leaf) for leaf in leaves})
        return self.exprs(leaves)

    def body(self, body: Body) -> Body:
        return [new for old in body for new in self._statement(old)]

    def _statement(self, old: Statement) -> Body:
        if isinstance(old, nodes.Load) and (known := self.loaded(old)):
            self.values.update(zip(old.results, known, strict=True))
            return []
        new = replace(old, args=self.exprs(old.args))
        new.params, new.results = self._bound(old.params), self._bound(old.results)
        if isinstance(new, nodes.Access | nodes.Allocate):
            new.buffer = self.buffer(new.buffer)
        elif isinstance(new, nodes.Check) and new.args[0].equals(True):
            return []
        elif isinstance(new, nodes.Check | nodes.Bounds):
            new.failure = self.failure(new.failure)
        elif isinstance(new, nodes.Block):
            self._blocks[old] = new
        elif isinstance(new, nodes.Exit):
            new.target = self._blocks[new.target]
        elif isinstance(new, nodes.Loop) and new.count:
            (new.count,) = self.exprs([new.count])
        new.bodies = list(map(self.body, old.bodies))
        return [new]


def like(leaf: Expr) -> Expr:
    ir.pool().location = leaf.location
    return ir.leaf(leaf.type, leaf.value, (leaf.lo, leaf.hi))
