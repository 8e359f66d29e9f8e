"""Offsets and sizes as sums of products, so that equal ones compare equal in any form."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from . import expr as ir
from .expr import Expr
from .types import I64

Monomial = tuple[Expr, ...]  # in the order of their serials

_MOST_TERMS = 64


_serial = attrgetter("serial")


def _rank(term: tuple[Monomial, int]) -> tuple[int, list[int]]:
    return len(term[0]), list(map(_serial, term[0]))


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...] = ()  # the highest degree first

    @staticmethod
    def of(terms: Iterable[tuple[Iterable[Expr], int]]) -> Polynomial:
        total: dict[Monomial, int] = {}
        for factors, coefficient in terms:
            monomial = tuple(sorted(factors, key=_serial))
            total[monomial] = total.get(monomial, 0) + coefficient
        kept = [term for term in total.items() if term[1]]
        return Polynomial(tuple(sorted(kept, key=_rank, reverse=True) if kept[1:] else kept))

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of(self.terms + other.terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * constant(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of((a + b, x * y) for a, x in self.terms for b, y in other.terms)

    def __divmod__(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """The remainder is what the divisor's first term does not divide."""
        quotient, remainder, rest = Polynomial(), Polynomial(), self
        while rest.terms and divisor.terms:
            (factors, coefficient), (needed, size) = rest.terms[0], divisor.terms[0]
            if Counter(needed) <= Counter(factors) and not (factors and coefficient % size):
                left = (Counter(factors) - Counter(needed)).elements()
                part = Polynomial.of([(left, coefficient // size)])
                quotient, rest = quotient + part, rest - part * divisor
            if rest.terms and rest.terms[0][0] == factors:
                remainder, rest = remainder + Polynomial(rest.terms[:1]), Polynomial(rest.terms[1:])
        return quotient, remainder + rest

    @property
    def is_natural(self) -> bool:
        return all(c > 0 and all(x.lo >= 0 for x in factors) for factors, c in self.terms)

    def slope(self, index: Expr) -> Polynomial:
        held = ((factors, factors.index(index), c) for factors, c in self.terms if index in factors)
        return Polynomial.of((factors[:k] + factors[k + 1 :], c) for factors, k, c in held)

    def expr(self) -> Expr:
        products = (math.prod(factors, start=ir.const(1)) * c for factors, c in self.terms)
        return sum(products, start=ir.const(0))


def constant(value: int) -> Polynomial:
    return Polynomial((((), value),) if value else ())


def polynomial(root: Expr) -> Polynomial:
    known: dict[Expr, Polynomial] = {}

    def of(expr: Expr) -> Polynomial:
        if expr in known:
            return known[expr]
        return constant(expr.lo) if expr.lo == expr.hi else Polynomial((((expr,), 1),))

    def is_opaque(expr: Expr) -> bool:
        return expr.type is not I64 or expr.op not in ("add", "sub", "mul", "neg")

    for expr in ir.operations([root], skip=is_opaque):
        a, b = Polynomial() if expr.op == "neg" else of(expr.args[0]), of(expr.args[-1])
        found = a * b if expr.op == "mul" else a + b if expr.op == "add" else a - b
        if len(found.terms) <= _MOST_TERMS and all(len(f) <= _MOST_TERMS for f, _ in found.terms):
            known[expr] = found
    return of(root)


def product(exprs: Iterable[Expr]) -> Polynomial:
    return math.prod(map(polynomial, exprs), start=constant(1))
