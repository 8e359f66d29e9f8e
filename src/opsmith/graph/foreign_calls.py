"""The call of a C++ or an aclnn operator on a graph's values. Its plan takes only real sizes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..extensions import words
from ..extensions.foreign import ForeignOperator
from ..frontend.annotations import signature_of
from ..ir.types import Kind
from ..runtime.operator import Outline
from ..runtime.tensor_type import TensorType
from .calls import Call, Given, Slot, Word, flattened, mapped, type_text
from .scope import Scope, symbols_of

_SAMPLES = (64, 1, 8)


def planned_call(
    call: Call, operator: ForeignOperator, scope: Scope, declared: list[TensorType] | None
) -> list[TensorType | Slot]:
    """Fills in the call. Gives each result's type, or the argument that it is."""
    given = _sort_arguments(call, operator, scope)
    is_exact = not given and not symbols_of(call)
    outline, failure = None, None
    for sample in _SAMPLES[: 1 if is_exact else None]:
        try:
            outline = operator._outline((), _sampled(call, given, sample))
            break
        except Exception as error:
            failure = failure or error
    if outline is None and (is_exact or declared is None):
        assert failure
        raise failure
    types = declared if declared is not None and not is_exact else None
    if outline is None or (types and len(types) != len(outline.types)):
        count = len(outline.types) if outline else len(types or ())
        if count != len(types or ()):
            raise ValueError(f"{operator.name} has {count} results, not {len(types or ())}")
        outline = Outline(types or [], [-1] * count, count > 1, [0] * len(call.inputs))
    if types is None and not is_exact and min(outline.same_as, default=0) < 0:
        raise TypeError(
            f"{operator.name} is not written in Python, so with symbolic sizes or scalar inputs "
            "it needs infer=, a function from its arguments' TensorTypes to its results'"
        )
    call.is_tuple, call.is_declared = outline.is_tuple, not is_exact
    call.writes = list(map(bool, outline.access))
    _find_words(call, operator, given)
    results = zip(types or outline.types, outline.same_as, strict=True)
    return [type if same < 0 else call.inputs[same] for type, same in results]


def _sort_arguments(call: Call, operator: ForeignOperator, scope: Scope) -> dict[str, Slot | str]:
    """Puts constants' values where they are not tensors. Gives the scalars that are not known."""
    given: dict[str, Slot | str] = {}

    def as_tensor(value: Any) -> Any:
        return scope.constant(np.asarray(value)) if isinstance(value, np.generic) else value

    def as_number(value: Any) -> Any:
        is_known = isinstance(value, Slot) and value.constant is not None
        return value.constant.numpy().tolist() if is_known else value

    for parameter in operator._parameters:
        name, letter = parameter.name, parameter.letters.lstrip("?")
        value = mapped(call.arguments[name], as_tensor if "T" in letter else as_number)
        if isinstance(value, str) and letter == "l":
            value = scope.size(value, call)
            given |= {name: value} if isinstance(value, str) else {}
        elif isinstance(value, Slot) and "T" not in letter and _fits(value, letter):
            value = scope.number(value)
            given |= {name: value} if isinstance(value, Slot) else {}
        slots = [item for item in flattened(value) if isinstance(item, Slot)]
        if slots and "T" not in letter and name not in given:
            raise TypeError(
                f"{operator.name}: `{name}` must be {words.describe(parameter.letters)}, got a "
                f"graph value of type {type_text(slots[0].type)}; a scalar is a constant, or an "
                "input whose dtype the parameter holds"
            )
        call.arguments[name] = value
        if "T" in letter:
            call.inputs += slots
    return given


def _fits(slot: Slot, letter: str) -> bool:
    own, wanted = slot.element, words.NUMBERS.get(letter)
    if not slot.is_input or slot.type.shape or own.kind is Kind.COMPLEX:
        return False
    if wanted is None or wanted.is_float:
        return wanted is not None or (letter == "S" and own.name != "uint64")
    return not own.is_float and wanted.lowest <= own.lowest and own.highest <= wanted.highest


def _sampled(call: Call, given: dict[str, Slot | str], sample: int) -> dict[str, Any]:
    def sized(value: Any) -> Any:
        if not isinstance(value, Slot):
            return value
        shape = (sample if isinstance(n, str) else n for n in value.type.shape)
        return TensorType(value.type.dtype, shape)

    numbers = {
        name: (bool, int, float)[v.element.kind](sample) if isinstance(v, Slot) else sample
        for name, v in given.items()
    }
    return {name: mapped(value, sized) for name, value in call.arguments.items()} | numbers


def _find_words(call: Call, operator: ForeignOperator, given: dict[str, Slot | str]) -> None:
    """A scalar that is not known yet goes in the word that changes with it."""
    zeros, ones = (_sampled(call, given, sample) for sample in (0, 1))
    base = operator._encode((), zeros)
    call.scalars = list(map(Word, base))
    for name, value in given.items():
        other = operator._encode((), zeros | {name: ones[name]})
        (position,) = (k for k, word in enumerate(base) if word != other[k])
        if isinstance(value, Slot):
            as_real = other[position] != 1 and not value.element.is_float
            call.scalars[position] = Given(value, 0, as_real)
        else:
            call.scalars[position] = value


def inferred(rule: Callable[..., Any], name: str, given: dict[str, Any]) -> list[TensorType]:
    """The rule takes the arguments by name if it uses their names, and otherwise in order."""

    def typed(value: Any) -> Any:
        return value.type if isinstance(value, Slot) else value

    arguments = {key: mapped(value, typed) for key, value in given.items()}
    names, takes_all = [], True
    with suppress(ValueError):
        declared = signature_of(rule, follow_wrapped=True).parameters.values()
        names = [p.name for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if any(p.kind is p.VAR_KEYWORD for p in declared):
            names = list(arguments)
        takes_all = any(p.kind is p.VAR_POSITIONAL for p in declared)
    if set(names) <= set(arguments) and not takes_all:
        answer = rule(**{key: arguments[key] for key in names})
    else:
        answer = rule(*list(arguments.values())[: None if takes_all else len(names)])
    types = list(flattened([] if answer is None else answer))
    if not all(isinstance(type, TensorType) for type in types):
        raise TypeError(f"{name}: infer= must give om.TensorTypes, got {answer!r}")
    return types
