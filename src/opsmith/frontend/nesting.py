"""One operator calling another. The frontend and the interpreter share these rules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..language.errors import Mistake
from ..language.machine import require
from ..language.memory import copy_into, empty_like, full
from ..language.number import Number, describe, is_number, parts_as, truth, type_of
from ..language.tensor import View
from .definition import RESERVED, Definition, Parameter, const_value
from .joins import Values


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
    views = [view for value in values.values() for view in _views(value)]
    written = {memory for view in views if view.writable for memory in view.memories}
    places = [(v.memories, repr(v.offset), repr(v.strides)) for v in views if v.writable]
    message = f"{definition.name} is given the same tensor to write twice"
    require(truth(len(set(places)) == len(places)), ValueError, "{}", message)
    given = {memory for view in views for memory in view.memories}
    values = {name: _detached(value, written, keep_writable=True) for name, value in values.items()}
    return _detached(run(values), given, keep_writable=False)


def _views(value: Any) -> list[View]:
    return [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, View)]


def _detached(value: Any, memories: set[Any], keep_writable: bool) -> Any:
    if isinstance(value, tuple | list) and any(isinstance(item, View) for item in value):
        return type(value)(_detached(item, memories, keep_writable) for item in value)
    if not isinstance(value, View) or (keep_writable and value.writable):
        return value
    if memories.isdisjoint(value.memories):
        return value
    copy = copy_into(empty_like(value), value)
    return replace(copy, writable=not keep_writable, name=value.name)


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
        if parameter.kind == "scalar" and is_number(value):
            if type_of(value).type.kind <= parameter.type.kind:
                return parameter.number(parts_as(value, parameter.type))
        raise TypeError
    except Mistake:
        raise
    except TypeError:
        raise Mistake(
            f"{definition.name} cannot take {describe(value)} as `{parameter.name}`",
            f"It expects {parameter.description}.",
        ) from None


def _known(value: Any, what: str) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_known(item, what) for item in value)
    return value.known(what) if isinstance(value, Number) else value
