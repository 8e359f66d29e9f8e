"""Stores to whole arrays. As in NumPy, the right side is read before anything is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.expr import Expr
from ...ir.types import BOOL
from ..array_operators import ArrayOperators
from ..errors import Mistake
from ..machine import machine, require
from ..number import describe, truth
from ..tensor import View
from .broadcasting import reader
from .core import are_same_shape, are_same_size, as_array, cast, copied, fail, operand, store


def apart_from(value: Any, *targets: View) -> Any:
    """The operand, or a copy if a store to one element of a target could change another of it."""
    if not isinstance(value, View):
        return value
    shared = (target for target in targets if set(target.memories) & set(value.memories))
    return value if all(value.geometry == target.geometry for target in shared) else copied(value)


def as_target(value: Any) -> View:
    if isinstance(value, ArrayOperators):
        value = as_array(value)
    if not isinstance(value, View):
        raise Mistake(
            f"this writes to {describe(value)}, where it needs an array",
            "Assign the result to a name instead.",
        )
    value.require_writable()
    return value


def update(
    targets: Sequence[View],
    function: Callable[..., Sequence[Any]],
    operands: Sequence[Any],
    where: Any = True,
) -> None:
    """Stores what the function gives for the operands' elements, wherever `where` holds."""
    for value in (*operands, where):
        if isinstance(value, ArrayOperators):
            as_array(value)  # A selection must become one.
    shape = targets[0].shape
    read = reader([apart_from(value, *targets) for value in operands], shape)
    is_on = reader([apart_from(operand(where), *targets)], shape)

    def iteration(index: list[Expr]) -> None:
        def write() -> list[Expr]:
            for target, value in zip(targets, function(*read(index)), strict=True):
                store(target, index, value)
            return []

        write() if where is True else machine().masked(truth(*is_on(index)), BOOL, write)

    machine().each(shape, iteration) if shape else iteration([])


def without_leading_ones(value: Any, rank: int) -> Any:
    """An assignment takes a value with more axes than its target, if those have size 1."""
    while isinstance(value, View) and value.ndim > rank:
        message = "could not broadcast an array from shape {} into {} axes"
        is_one = are_same_size(value.shape[0], 1)
        machine().check(is_one, ValueError, message, value.shape, rank)
        value = value[0, ...]
    return operand(value)


def as_source(value: Any, target: View, rank: int) -> Any:
    """The right side of an assignment to `rank` axes of the target."""
    if isinstance(value, tuple | list | range):
        value = as_array(value, target.type)
    value = without_leading_ones(value, rank)
    return value if isinstance(value, ArrayOperators) else cast(value, target.type)


def assign(target: View, value: Any, where: Any = True) -> None:
    as_target(target)
    if not (isinstance(value, View) and value.geometry == target.geometry):
        update([target], lambda own: [own], [as_source(value, target, target.ndim)], where)


def into(out: Any, result: Any) -> Any:
    """What a function with an `out` argument returns."""
    if out is None:
        return result
    array, target = as_array(result), as_target(out)
    message = "the output has shape {}, but the result has shape {}"
    require(
        are_same_shape(target.shape, array.shape), ValueError, message, target.shape, array.shape
    )
    if target.type.kind < array.type.kind:
        fail(TypeError, f"cannot cast the result to the output's dtype, {out.type}")
    assign(out, result)
    return out
