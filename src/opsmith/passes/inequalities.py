"""A small prover of linear inequalities. It may fail to see a truth, but never errs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..ir import nodes
from ..ir.expr import Expr
from ..ir.intervals import exact_interval
from ..ir.nodes import Body, Statement

_DEPTH = 6
_STEPS = 200  # for one question, so that no program makes compiling slow
_NESTING = 24
_LINEAR = ("add", "sub", "neg", "mul", "cast")


class Form(NamedTuple):
    """`constant + sum(factor * atom)`, in unbounded integers."""

    terms: dict[Expr, int]
    constant: int = 0

    def plus(self, other: Form | int, times: int = 1) -> Form:
        if isinstance(other, int):
            return Form(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * times
        return Form({a: f for a, f in terms.items() if f}, self.constant + other.constant * times)

    def times(self, factor: int) -> Form:
        return Form({}).plus(self, factor)

    @property
    def lowest(self) -> int:
        return self.constant + sum(f * (a.lo if f > 0 else a.hi) for a, f in self.terms.items())


def form(expr: Expr, nesting: int = _NESTING) -> Form:
    """An operation that might wrap is an atom."""
    if expr.is_const:
        return Form({}, int(expr.value))
    if nesting and expr.op in _LINEAR and exact_interval(expr):
        return _unwrapped(expr, nesting) or Form({expr: 1})
    return Form({expr: 1})


def _unwrapped(expr: Expr, nesting: int = _NESTING) -> Form | None:
    first, last = expr.args[0], expr.args[-1]
    if expr.op in ("add", "sub"):
        sign = 1 if expr.op == "add" else -1
        return form(first, nesting // 2).plus(form(last, nesting // 2), sign)
    if last.type.is_float or (expr.op == "mul" and not last.is_const):
        return None
    factor = last.value if expr.op == "mul" else -1 if expr.op == "neg" else 1
    return form(first, nesting - 1).times(factor)


def difference(a: Expr, b: Expr) -> Form:
    return form(a).plus(form(b), -1)


def in_range(index: Expr, size: Expr) -> tuple[Form, Form]:
    """The forms that are not negative if 0 <= index < size."""
    return form(index), difference(size, index).plus(-1)


class Facts:
    """Forms that are known not to be negative, and conditions whose value is known."""

    def __init__(self, outer: Facts | None = None) -> None:
        self.forms: dict[Expr, tuple[Form, ...]] = dict(outer.forms) if outer else {}  # by atom
        self.conditions: dict[Expr, bool] = dict(outer.conditions) if outer else {}
        self._steps = 0

    def add(self, fact: Form) -> None:
        for atom in fact.terms:
            self.forms[atom] = (fact, *self.forms.get(atom, ()))

    def inside(self, statement: Statement, body: Body) -> Facts:
        """What is known at the start of one of the statement's bodies."""
        facts = Facts(self)
        if isinstance(statement, nodes.If):
            facts.assume(statement.args[0], body is statement.bodies[0])
        elif isinstance(statement, nodes.Foreach):
            for index, extent in zip(statement.params, statement.args, strict=True):
                facts.add(difference(extent, index).plus(-1))
        return facts

    def go_past(self, statement: Statement) -> None:
        """Adds what holds wherever control gets beyond the statement."""
        if isinstance(statement, nodes.Bounds):
            for claim in in_range(*statement.args[:2]):
                self.add(claim)
        elif isinstance(statement, nodes.Check):
            self.assume(statement.args[0])
        elif isinstance(statement, nodes.If):
            for arm, value in zip(statement.bodies, (True, False), strict=True):
                if not nodes.falls_through(arm):
                    self.assume(statement.args[0], not value)

    def show_in_range(self, index: Expr, size: Expr) -> bool:
        return all(map(self.show, in_range(index, size)))

    def assume(self, condition: Expr, value: bool = True) -> None:
        pending = [(condition, value)]
        while pending:
            condition, value = pending.pop()
            if condition in self.conditions:
                continue
            self.conditions[condition] = value
            if condition.op == "not":
                pending.append((condition.args[0], not value))
            elif condition.op == ("and" if value else "or"):
                pending += [(arg, value) for arg in condition.args]
            elif condition.args and condition.args[0].type.is_int:
                self._assume_comparison(condition, value)

    def _assume_comparison(self, comparison: Expr, value: bool) -> None:
        gap = difference(comparison.args[1], comparison.args[0])
        if comparison.op in ("lt", "le"):
            gap = gap.plus(-(comparison.op == "lt"))
            self.add(gap if value else gap.times(-1).plus(-1))
            return
        for side in (gap, gap.times(-1)):
            if value == (comparison.op == "eq"):
                self.add(side)
            elif self.show(side):
                self.add(side.plus(-1))

    def imply(self, condition: Expr) -> bool:
        if condition in self.conditions or condition.is_const:
            return self.conditions.get(condition, condition.equals(True))
        if condition.op not in ("lt", "le", "ne") or not condition.args[0].type.is_int:
            return False
        gap = difference(condition.args[1], condition.args[0])
        if condition.op == "ne" and self.show(gap.times(-1).plus(-1)):
            return True
        return self.show(gap.plus(-(condition.op != "le")))

    def show(self, goal: Form) -> bool:
        """Whether `goal` is certainly not negative."""
        self._steps = _STEPS
        return any(self._search(goal, depth) for depth in (2, _DEPTH))

    def _search(self, goal: Form, depth: int) -> bool:
        if goal.lowest >= 0:
            return True
        self._steps -= 1
        if not depth or self._steps < 0:
            return False
        # The newest atoms first: facts bound them in terms of older ones.
        for atom in sorted(goal.terms, key=lambda atom: -atom.serial):
            factor = goal.terms[atom]
            for fact in (*self._definition(atom, depth), *self.forms.get(atom, ())):
                scale = fact.terms.get(atom, 0)
                if scale * factor > 0:
                    # As goal is an integer, scale * goal > -scale is enough.
                    scaled = goal.times(abs(scale)).plus(abs(scale) - 1)
                    if self._search(scaled.plus(fact, -abs(factor)), depth - 1):
                        return True
            if atom.op in ("min", "max", "select"):
                without = goal.plus(Form({atom: factor}), -1)
                cases = (without.plus(form(arm), factor) for arm in atom.args[-2:])
                if all(self._search(case, depth - 1) for case in cases):
                    return True
        return False

    def _definition(self, atom: Expr, depth: int) -> Iterator[Form]:
        own = Form({atom: 1})
        if atom.op in _LINEAR and (exact := _unwrapped(atom)):  # facts may show that it cannot wrap
            if self._search(exact.plus(-atom.type.lowest), depth - 1):
                yield exact.plus(own, -1)  # wrapping could only lower it
            if self._search(exact.times(-1).plus(atom.type.highest), depth - 1):
                yield own.plus(exact, -1)
        elif atom.op in ("min", "max"):
            for arg in atom.args:
                yield own.plus(form(arg), -1).times(1 if atom.op == "max" else -1)
        elif atom.op == "mod" and self._search(form(atom.args[1]).plus(-1), depth - 1):
            yield own
            yield form(atom.args[1]).plus(own, -1).plus(-1)
        elif atom.op in ("floordiv", "shr") and atom.args[1].is_const and atom.args[1].value > 0:
            amount = atom.args[1].value
            divisor = amount if atom.op == "floordiv" else 1 << min(amount, 64)
            rest = form(atom.args[0]).plus(own, -divisor)
            yield rest
            yield rest.times(-1).plus(divisor - 1)
