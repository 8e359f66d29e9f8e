"""Exceptions whose messages hold run-time values: taken apart to compile, rebuilt on failure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..language.errors import Mistake
from ..language.number import Number
from ..language.tensor import View
from ..language.vector import Vector
from .joins import same_sequence

MAX_REPORTED_VALUES = 64  # as in the native runtime


@dataclass(frozen=True)
class Deferred:
    """A call, such as the formatting of an f-string, that waits for run-time values."""

    function: Callable[..., Any]
    args: tuple[Any, ...]

    _noun = "string with run-time values"


def split(details: Any) -> tuple[list[Expr], Callable[[list[Any]], Any]]:
    """The run-time values in `details`, and the function that puts them back as constants."""
    exprs = list(_exprs(details))
    if len(exprs) > MAX_REPORTED_VALUES:
        raise Mistake(
            f"this message holds more than {MAX_REPORTED_VALUES} run-time values",
            "Report fewer of them.",
        )
    return exprs, lambda values: _rebuilt(details, iter(values))


def _exprs(value: Any) -> Iterator[Expr]:
    if isinstance(value, Number):
        yield from value.parts
    elif isinstance(value, Vector):
        raise Mistake("a message cannot hold a vector", "Report om.simd.max of it, for example.")
    elif isinstance(value, View):
        yield from _exprs(value.shape)
    elif isinstance(value, Deferred):
        yield from _exprs(value.args)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _exprs(item)


def _rebuilt(value: Any, values: Iterator[Any]) -> Any:
    if isinstance(value, Number):
        return Number([ir.const(next(values), part.type) for part in value.parts], value.weak)
    if isinstance(value, View):
        return value.with_axes(list(zip(_rebuilt(value.shape, values), value.steps, strict=True)))
    if isinstance(value, Deferred):
        return value.function(*_rebuilt(value.args, values))
    if isinstance(value, tuple | list):
        return same_sequence(value, [_rebuilt(item, values) for item in value])
    return value


def plain(value: Any) -> Any:
    """An exception's argument, with Python's numbers in place of ours."""
    if isinstance(value, tuple | list):
        return same_sequence(value, [plain(item) for item in value])
    return value.known() if isinstance(value, Number) else value
