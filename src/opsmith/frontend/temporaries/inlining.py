"""Copies statements, with each load of a removed temporary replaced by what computes it."""

from __future__ import annotations

from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer, Statement
from ...ir.rewriter import Rewriter
from .uses import indices_in

Fills = dict[Buffer, nodes.Foreach]
Elements = dict[tuple[Buffer, tuple[Expr, ...]], list[Expr]]


class Inliner(Rewriter):
    def __init__(self, values: dict[Expr, Expr], fills: Fills, root: Inliner | None = None) -> None:
        """A fill is copied by an inliner of its own, which takes its free values from the root."""
        super().__init__(values, binds_new_leaves=root is not None)
        self.fills, self.root = fills, root or self
        self.removed = set[Statement]() if root else set[Statement](fills.values())
        self.leaves = dict(values)
        self.computed: Elements = {}
        self.read: Elements = {}  # since the last store

    def assign(self, leaves: list[Expr], values: list[Expr]) -> list[Expr]:
        self.leaves.update(zip(leaves, values, strict=True))
        return super().assign(leaves, values)

    def body(self, body: Body) -> Body:
        root = self.root
        outer, root.computed, root.read = root.computed, dict(root.computed), {}
        copy = super().body(body)
        root.computed, root.read = outer, {}
        return copy

    def statement(self, old: Statement) -> Body:
        if old in self.removed or (isinstance(old, nodes.Allocate) and old.buffer in self.fills):
            return []
        if isinstance(old, nodes.Load):
            return self._load(old)
        if isinstance(old, nodes.Access | nodes.Barrier):
            self.root.read = {}
        copy = super().statement(old)
        return [new for new in copy if not self._finds_nothing(old, new)]

    def _finds_nothing(self, old: Statement, new: Statement) -> bool:
        """A search for where an array differs from itself needs no loop."""
        if not isinstance(new, nodes.Foreach) or new.combiners != (nodes.Combiner("any"),):
            return False
        if not new.terms[0].equals(False) or walks.find(
            [new], nodes.Check, nodes.Bounds, nodes.Store, nodes.Atomic
        ):
            return False
        self.assign(old.results, new.terms)
        return True

    def _load(self, load: nodes.Load) -> Body:
        root, fill = self.root, self.fills.get(load.buffer)
        at = indices_in(fill, load.element) or [] if fill else load.args
        key, known = (load.buffer, tuple(self.exprs(at))), root.computed if fill else root.read
        if key in known:
            self.assign(load.results, known[key])
            return []
        if fill is None:
            copy = super().statement(load)
            known[key] = copy[0].results
            return copy
        free = walks.free_in(fill)
        values = {leaf: value for leaf, value in root.leaves.items() if leaf.depends & free}
        inner = Inliner(values | dict(zip(fill.params, key[1], strict=True)), self.fills, root)
        *computing, store = fill.bodies[0]
        assert isinstance(store, nodes.Store)
        copy = [new for statement in computing for new in inner.statement(statement)]
        root.computed[key] = self.assign(load.results, inner.exprs(store.values))
        return copy
