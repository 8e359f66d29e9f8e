"""Cuts an update into operands, which each side computes once, and what combines them.

An operand is as large as it can be, so casts, dequantising and index arithmetic leave the inner
loop. So does a guard on a product: it makes its side's operand zero.

    where 0 <= j + k < n:                           a = w[i, k]
        s = s + w[i, k] * float(x[j + k])    ->     b = select(0 <= j + k < n, float(x[j + k]), 0)
                                                    s = s + a * b
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...ir import expr as ir
from ...ir.expr import Expr
from .recurrences import Obstacle, Update
from .sides import Side


@dataclass
class Cutter:
    left: Side
    right: Side
    changing: int  # the leaves that the nest binds
    states: int

    def cut(self, update: Update) -> tuple[Update, Update]:
        """The update in terms of operands, and then as it was."""
        masks = self._masks(update)

        def operand(expr: Expr) -> Expr:
            side = self._side_of(expr)
            assert side is not None
            if mask := masks.get(id(side)):
                expr = ir.select(mask, expr, 0)
            if expr not in side.operands:
                side.operands[expr] = ir.leaf(expr.type)
            return side.operands[expr]

        following = self._with_operands(update.following, operand)
        guards = () if masks else self._guards_by_side(update)
        guards = tuple(self._with_operands(guard, operand) for guard in guards)
        return replace(update, guards=guards, following=following), update

    def _side_of(self, expr: Expr) -> Side | None:
        """None if it needs both sides or a state, or neither."""
        if not expr.depends & self.changing:
            return None
        return next((side for side in (self.left, self.right) if side.sees(expr)), None)

    def _guards_by_side(self, update: Update) -> tuple[Expr, ...]:
        """One condition for each side, and one for the rest."""
        owners = [self._side_of(guard) for guard in update.guards]
        pairs = list(zip(update.guards, owners, strict=True))
        joined = (
            ir.all_of(g for g, own in pairs if own is s) for s in (self.left, self.right, None)
        )
        return tuple(guard for guard in joined if not guard.equals(True))

    def _with_operands(self, root: Expr, operand: Callable[[Expr], Expr]) -> Expr:
        done: dict[Expr, Expr] = {}

        def is_whole(expr: Expr) -> bool:
            return not expr.depends & self.changing or self._side_of(expr) is not None

        def cut(expr: Expr) -> Expr:
            if self._side_of(expr):
                return operand(expr)
            if not expr.args and expr.depends & self.changing & ~self.states:
                raise Obstacle("its terms use a value that no one operand's indices give")
            return done.get(expr, expr)

        for expr in ir.operations([root], skip=is_whole):
            done[expr] = ir.rebuilt(expr, list(map(cut, expr.args)))
        return cut(root)

    def _masks(self, update: Update) -> dict[int, Expr]:
        """By the `id` of a side, where its operands are not zero. Empty if the guards stay."""
        masks, placed = dict[int, Expr](), set[Expr]()
        for side in self.left, self.right:
            own = [guard for guard in update.guards if side.sees(guard)]
            if own and self._adds_nothing(update.following, update.state, side):
                masks[id(side)] = ir.all_of(own)
                placed.update(own)
        return masks if placed == set(update.guards) else {}

    def _adds_nothing(self, expr: Expr, state: Expr, side: Side) -> bool:
        """Whether it is the state, if the side's operands are zero and all else is finite."""
        while expr is not state and expr.op in ("add", "sub"):
            a, b = expr.args
            if expr.op == "add" and b.depends & state.depends:
                a, b = b, a
            if b.depends & self.states or not self._is_zero(b, side):
                return False
            expr = a
        return expr is state

    def _is_zero(self, expr: Expr, side: Side) -> bool:
        if owner := self._side_of(expr):
            return owner is side
        if expr.op == "mul":
            return any(self._is_zero(arg, side) for arg in expr.args)
        is_linear = expr.op in ("add", "sub", "neg", "cast")
        return is_linear and all(self._is_zero(arg, side) for arg in expr.args)
