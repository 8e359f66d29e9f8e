"""A small prover of linear inequalities. It may fail to see a truth, but never errs."""

from __future__ import annotations

from collections.abc import Iterator

from ..ir import nodes, walks
from ..ir.expr import Expr, dependencies
from ..ir.nodes import Body, Statement
from ..ir.polynomial import Polynomial, atom, exact, expand_operation, is_linear

_DEPTH = 6
_STEPS = 200  # for one question, so that no program makes compiling slow


def lowest(linear: Polynomial) -> int:
    """A lower bound that follows from the atoms' own bounds."""
    total = 0
    for term, factor in linear.terms.items():
        total += factor * (term[0].lo if factor > 0 else term[0].hi) if term else factor
    return total


def in_range(index: Expr, size: Expr) -> tuple[Polynomial, Polynomial]:
    """These are not negative if 0 <= index < size."""
    return exact(index), exact(size) - exact(index) - 1


def _factors(count: Expr, is_factor: bool = False) -> Iterator[Expr]:
    """The sizes whose product the count is. None is 0 if the count is positive."""
    if count.op == "mul":
        yield from (factor for arg in count.args for factor in _factors(arg, is_factor=True))
    elif is_factor:
        if count.lo == 0:
            yield count
    elif count.op in ("min", "max") and count.args[1].is_const:
        if count.op == "min" or count.args[1].equals(0):
            yield from _factors(count.args[0])


class Facts:
    """Linear polynomials that are known not to be negative, and conditions of known value."""

    def __init__(self, outer: Facts | None = None) -> None:
        self.by_atom: dict[Expr, tuple[Polynomial, ...]] = dict(outer.by_atom) if outer else {}
        self.conditions: dict[Expr, bool] = dict(outer.conditions) if outer else {}
        self._steps = 0

    def add(self, fact: Polynomial) -> None:
        for each in fact.atoms:
            self.by_atom[each] = (fact, *self.by_atom.get(each, ()))

    def inside(self, statement: Statement, body: Body) -> Facts:
        """What is known at the start of one of the statement's bodies."""
        facts = Facts(self)
        if isinstance(statement, nodes.If):
            facts.assume(statement.args[0], body is statement.bodies[0])
        for index, extent in walks.axes(statement):
            facts.add(exact(extent) - exact(index) - 1)
            for factor in _factors(extent):
                facts.add(exact(factor) - 1)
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
                if not walks.falls_through(arm):
                    self.assume(statement.args[0], not value)

    def on_reaching(self, place: walks.Place) -> Facts:
        """These, and all that holds wherever control gets to the place."""
        facts = Facts(self)
        for step in place.path:
            if step.parent:
                facts = facts.inside(step.parent.statement, step.body)
            for earlier in step.body[: step.body.index(step.statement)]:
                facts.go_past(earlier)
        return facts

    def linked(self, leaves: int, among: int) -> int:
        """The leaves `among` those that a chain of facts ties to the given ones."""
        facts = (fact for own in self.by_atom.values() for fact in own)
        groups = {dependencies(fact.atoms) & among for fact in facts}
        while joining := next((x for x in groups if x & leaves and x & ~leaves), 0):
            leaves |= joining
        return leaves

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
        gap = exact(comparison.args[1]) - exact(comparison.args[0])
        if comparison.op in ("lt", "le"):
            slack = gap - 1 if comparison.op == "lt" else gap
            self.add(slack if value else -slack - 1)
            return
        for side in (gap, -gap):
            if value == (comparison.op == "eq"):
                self.add(side)
            elif self.show(side):
                self.add(side - 1)

    def imply(self, condition: Expr) -> bool:
        if condition in self.conditions or condition.is_const:
            return self.conditions.get(condition, condition.equals(True))
        if condition.op not in ("lt", "le", "ne") or not condition.args[0].type.is_int:
            return False
        gap = exact(condition.args[1]) - exact(condition.args[0])
        if condition.op == "ne" and self.show(-gap - 1):
            return True
        return self.show(gap if condition.op == "le" else gap - 1)

    def show(self, goal: Polynomial) -> bool:
        """Whether `goal` is certainly not negative."""
        self._steps = _STEPS
        return any(self._search(goal, depth) for depth in (2, _DEPTH))

    def _search(self, goal: Polynomial, depth: int) -> bool:
        if lowest(goal) >= 0:
            return True
        self._steps -= 1
        if not depth or self._steps < 0:
            return False
        # The newest atoms come first, as facts bound them in terms of older ones.
        for chosen in sorted(goal.atoms, key=lambda each: -each.serial):
            factor = goal.terms[chosen,]
            for fact in (*self._definition(chosen, depth), *self.by_atom.get(chosen, ())):
                scale = fact.terms.get((chosen,), 0)
                if scale * factor > 0:
                    # As goal is an integer, scale * goal > -scale is enough.
                    scaled = goal if abs(scale) == 1 else goal * abs(scale) + (abs(scale) - 1)
                    if self._search(scaled.plus(fact, -abs(factor)), depth - 1):
                        return True
            if chosen.op in ("min", "max", "select"):
                cases = (goal.plus(exact(arm) - atom(chosen), factor) for arm in chosen.args[-2:])
                if all(self._search(case, depth - 1) for case in cases):
                    return True
        return False

    def _definition(self, expr: Expr, depth: int) -> Iterator[Polynomial]:
        """The facts that relate an atom to its operands."""
        own = atom(expr)
        if is_linear(expr):  # It might wrap, but facts may show that it does not.
            unwrapped = expand_operation(expr, exact)
            if self._search(unwrapped - expr.type.lowest, depth - 1):
                yield unwrapped - own  # Wrapping could only lower it.
            if self._search(-unwrapped + expr.type.highest, depth - 1):
                yield own - unwrapped
        elif expr.op in ("min", "max"):
            for arg in expr.args:
                yield own - exact(arg) if expr.op == "max" else exact(arg) - own
        elif expr.op == "mod" and self._search(exact(expr.args[1]) - 1, depth - 1):
            yield own
            yield exact(expr.args[1]) - own - 1
        elif expr.op in ("floordiv", "shr") and expr.args[1].is_const and expr.args[1].value > 0:
            amount = expr.args[1].value
            divisor = amount if expr.op == "floordiv" else 1 << min(amount, 64)
            remainder = exact(expr.args[0]) - own * divisor
            yield remainder
            yield -remainder + (divisor - 1)
