"""One operator calling another, by the rules of an eager call.

The frontend and the interpreter share these rules.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from ..ir.types import C128, F64, Kind
from ..language.errors import Mistake
from ..language.machine import require
from ..language.memory import copy_into, empty_like, full
from ..language.number import Number, as_number, describe, is_literal, is_number, parts_as, type_of
from ..language.tensor import View
from .definition import RESERVED, Definition, Parameter, const_value
from .joins import Values, same_sequence
from .overlap import share_an_element


def bound_arguments(definition: Definition, args: list[Any], keywords: Values) -> Values:
    try:
        bound = definition.signature.bind(*args, **keywords)
    except TypeError as error:
        remedy = f"Inside an operator, calls take no {', '.join(RESERVED)}; check the signature."
        raise Mistake(f"{definition.name}: {error}", remedy) from None
    bound.apply_defaults()
    return {
        p.name: _argument(definition, p, bound.arguments[p.name]) for p in definition.parameters
    }


def call_operator(
    definition: Definition, args: list[Any], keywords: Values, run: Callable[[Values], Any]
) -> Any:
    """Call `run` with the callee's arguments, so that inlining acts as a real call would."""
    values = bound_arguments(definition, args, keywords)
    tensors = list(_tensors(definition, values))
    written = [(label, view) for label, view in tensors if view.writable]
    for (first, a), (second, b) in combinations(written, 2):
        message = f"{definition.name}: {second} and {first} are both written, but overlap"
        require(~share_an_element(a, b), ValueError, "{}", message)
    changing = {memory for _, view in written for memory in view.memories}
    given = {memory for _, view in tensors for memory in view.memories}
    values = {name: _unchanging(value, changing) for name, value in values.items()}
    return _results(run(values), given)


def _tensors(definition: Definition, values: Values) -> Iterator[tuple[str, View]]:
    for parameter in definition.parameters:
        name, value = parameter.name, values[parameter.name]
        if isinstance(value, View):
            yield f"`{name}`", value
        elif parameter.kind == "tensors":
            yield from ((f"`{name}[{k}]`", view) for k, view in enumerate(value or ()))


def _copy(view: View) -> View:
    return replace(copy_into(empty_like(view), view), name=view.name)


def _unchanging(value: Any, changing: set[Any]) -> Any:
    """An argument, with a copy in place of each input whose memory the callee writes."""
    if isinstance(value, list):
        return [_unchanging(item, changing) for item in value]
    if isinstance(value, View) and not value.writable and changing.intersection(value.memories):
        return replace(_copy(value), writable=False)
    return value


def _results(value: Any, in_use: set[Any]) -> Any:
    """Each tensor is writable, and shares no memory with an argument or with another result."""
    if isinstance(value, tuple | list):
        results = [_results(item, in_use) for item in value]
        return tuple(results) if isinstance(value, list) else same_sequence(value, results)
    if not isinstance(value, View):
        return value
    if not value.writable or in_use.intersection(value.memories):
        return _copy(value)
    in_use.update(value.memories)
    return value


def _argument(definition: Definition, parameter: Parameter, value: Any) -> Any:
    def tensor(view: Any) -> View:
        if is_number(view) and not type_of(view).weak and not parameter.mutable:
            view = full((), view, view.dtype)  # as a NumPy scalar is a tensor of rank 0
        if not isinstance(view, View) or (parameter.mutable and not view.writable):
            raise TypeError
        return replace(view, writable=parameter.mutable)

    if value is None and parameter.optional:
        return None
    try:
        if parameter.kind == "tensor":
            return tensor(value)
        if parameter.kind == "tensors" and isinstance(value, tuple | list):
            return [tensor(item) for item in value]
        if parameter.kind == "const":
            return const_value(_known(value, f"`{parameter.name}`"), parameter.expected)
        if parameter.kind == "scalar":
            number = value[()] if isinstance(value, View) and not value.ndim else value
            if is_number(number) and type_of(number).type.kind <= parameter.type.kind:
                return scalar_argument(definition, parameter, number)
        raise TypeError
    except Mistake:
        raise
    except TypeError:
        raise Mistake(
            f"{definition.name} cannot take {describe(value)} as `{parameter.name}`",
            f"It expects {parameter.description}.",
        ) from None


def scalar_argument(definition: Definition, parameter: Parameter, value: Any) -> Number:
    """A number of the parameter's kind or a lower one, as the callee sees it."""
    type = parameter.type
    if type.kind > Kind.INT:  # a caller passes it in float64
        value = Number(parts_as(value, F64 if type.is_float else C128))
    elif type.is_int and type_of(value).type.is_int and not is_literal(value):
        given = as_number(value).expr
        lowest, highest = max(type.lowest, given.type.lowest), min(type.highest, given.type.highest)
        fits = (given >= lowest) & (given <= highest)
        message = f"{definition.name}: `{parameter.name}` must fit in {type}"
        require(fits, ValueError, "{}, got {}", message, as_number(value))
    return parameter.number(parts_as(value, type))


def _known(value: Any, what: str) -> Any:
    if isinstance(value, tuple | list):
        return same_sequence(value, [_known(item, what) for item in value])
    return value.known(what) if isinstance(value, Number) else value
