"""Rewrites operations in terms of the primitives that every back end has."""

from __future__ import annotations

from ..ir import expr as ir
from ..ir.expr import Expr, opaque, select
from ..ir.types import F64
from . import conversions, maths
from .abilities import Abilities


class Lowering:
    def __init__(self, target: Abilities) -> None:
        self.target = target
        self._lowered: dict[Expr, Expr] = {}
        self.originals: dict[Expr, Expr] = {}  # of those operations whose operands it has changed

    def __call__(self, root: Expr) -> Expr:
        done, location = self._lowered, ir.pool().location
        for expr in ir.operations([root], skip=done.__contains__):
            if expr in done:  # it was part of an earlier expansion
                continue
            same = ir.rebuilt(expr, (done.get(arg, arg) for arg in expr.args))
            if same is not expr:
                done[expr] = self(same)
                if same.op == expr.op:
                    self.originals.setdefault(same, expr)
            else:
                expansion = self._expand(expr)
                done[expr] = expr if expansion is None else self(expansion)
        ir.pool().location = location
        return done.get(root, root)

    def _expand(self, expr: Expr) -> Expr | None:
        op, a, b = expr.op, expr.args[0], expr.args[-1]
        if op == "cast":
            return conversions.expand_cast(a, expr.type, self.target)
        if expr.type.is_float:
            if op in ("min", "max"):
                return select(b.ne(b), b, select(b < a if op == "min" else b > a, b, a))
            return maths.expand(op, expr.args, self.target.fma)
        if op == "abs":
            return a.max(-a) if a.lo < 0 else a
        if op in ("floordiv", "mod"):
            quotient = _floor_quotient(a, b, self.target)
            return quotient if op == "floordiv" else select(b.eq(0), 0, a - quotient * b)
        if op in ("shl", "shr") and not 0 <= b.lo <= b.hi < a.type.bits:
            top = a.type.bits - 1
            fits = (b & ~top).eq(0)
            if op == "shr" and a.type.signed:
                return a >> select(fits, b & top, top)
            return select(fits, ir.apply(op, a, b & top), 0)
        return None


def _floor_quotient(a: Expr, b: Expr, target: Abilities) -> Expr:
    if not (b.is_const or target.divides_integers) and conversions.is_small(a):
        quotient = ir.apply("floor", ir.cast(a, F64) / ir.cast(b, F64))
        return select(b.eq(0), 0, ir.cast(conversions.whole_to_integer(quotient), a.type))
    negates = b.eq(-1) & a.type.signed
    divisor = select(b.eq(0) | negates, 1, b)
    if a.lo < 0 < b.lo:  # flooring is symmetric about -1/2
        sign = a >> (a.type.bits - 1)
        return opaque("quotient", a.type, a ^ sign, b) ^ sign
    quotient = opaque("quotient", a.type, a, divisor)
    if min(a.lo, b.lo) < 0:
        rest = a - quotient * divisor
        quotient -= ir.cast(rest.ne(0) & ((rest ^ divisor) < 0), a.type)
    return select(b.eq(0), 0, select(negates, -a, quotient))
