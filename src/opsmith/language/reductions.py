"""The reductions, and the types that they give."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterable
from typing import Any

from ..ir.evaluate import identity
from ..ir.expr import Expr
from ..ir.types import BOOL, I64, U64, Kind
from . import maths
from .errors import Mistake
from .machine import outside_operator, require
from .number import Number, NumberType, as_number, convert, truth, type_of
from .vector import Vector, has_vector, in_each_lane

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": maths.minimum,
    "max": maths.maximum,
    "any": operator.or_,
    "all": operator.and_,
}


class Reduction:
    """`om.sum` and its kin. They take a generator, so the frontend and interpreter run them."""

    _noun = "function"

    def __init__(self, name: str, doc: str) -> None:
        self.__name__, self.__doc__ = name, doc
        self.name = name
        self.finds_position = name.startswith("arg")
        self.needs_terms = name.endswith(("min", "max"))

    def __repr__(self) -> str:
        return f"om.{self.name}"

    def __call__(self, terms: Iterable[Any], /) -> Any:
        raise outside_operator()

    def as_term(self, value: Any) -> Any:
        """`value` in the type in which terms are combined."""
        if isinstance(value, Vector):
            return value
        if isinstance(value, tuple) and value and self.name in ("sum", "prod"):
            return tuple(map(self.as_term, value))
        type, weak = type_of(value)
        if self.name in ("any", "all"):
            type = BOOL
        elif type.kind is Kind.COMPLEX and self.needs_terms:
            raise Mistake(f"{self!r} is not defined for complex numbers", "Take .real or abs().")
        elif type.kind <= Kind.INT and not self.needs_terms:
            type = U64 if type.is_int and not type.signed else I64
        return convert(value, NumberType(type, weak or type is BOOL))

    def in_turn(self, term: Any, is_first: Expr | None) -> Any:
        """The term, given whether it is the first, if that is known."""
        return term

    def result_type(self, term: NumberType) -> NumberType:
        return NumberType(I64, True) if self.finds_position else term

    def identity(self, like: Any) -> Any:
        """The term that changes nothing, with the type of another."""
        if isinstance(like, tuple):
            return tuple(map(self.identity, like))
        return convert(identity(self.name, type_of(like).type), type_of(like))

    def fold(self, terms: list[Any]) -> Any:
        """Combine a list of terms, pairwise."""
        if self.name in ("sum", "prod") and builtins.any(isinstance(x, tuple) for x in terms):
            if len({len(x) if isinstance(x, tuple) else -1 for x in terms}) > 1:
                raise Mistake(
                    f"the terms of {self!r} differ in length", "Give tuples of one length."
                )
            return tuple(self.fold(list(column)) for column in zip(*terms, strict=True))
        if has_vector(terms):
            return in_each_lane(lambda *numbers: self.fold(list(numbers)), terms)
        self.require_terms(truth(terms))
        if not terms:
            return self.as_term(identity(self.name, I64))
        entries = [(self.as_term(term), position) for position, term in enumerate(terms)]
        while len(entries) > 1:
            paired = list(map(self._combine, entries[::2], entries[1::2]))
            entries = paired + entries[2 * len(paired) :]
        return as_number(entries[0][self.finds_position])

    def _combine(self, first: tuple[Number, Any], second: tuple[Number, Any]) -> tuple[Number, Any]:
        (a, i), (b, j) = first, second
        if not self.finds_position:
            return _COMBINE[self.name](a, b), i
        keeps = (a <= b if self.name == "argmin" else a >= b) | maths.isnan(a)
        return maths.where(keeps, a, b), maths.where(keeps, i, j)

    def require_terms(self, any_terms: Expr) -> None:
        if self.needs_terms:
            require(any_terms, ValueError, f"{self!r} of an empty sequence")


sum = Reduction("sum", "The sum of a generator's terms; 0 if there are none.")
prod = Reduction("prod", "The product of the terms; 1 if there are none.")
min = Reduction("min", "The smallest term; NaN if any is.")
max = Reduction("max", "The largest term; NaN if any is.")
argmin = Reduction("argmin", "The position of the first NaN or smallest term.")
argmax = Reduction("argmax", "The position of the first NaN or largest term.")
any = Reduction("any", "Whether any term is true. All are evaluated.")
all = Reduction("all", "Whether every term is true. All are evaluated.")
