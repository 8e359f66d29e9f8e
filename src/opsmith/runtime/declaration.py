"""Matches a call's arguments to an operator's parameters, by Python's rules."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from ..frontend.definition import Definition


class Declaration(NamedTuple):
    """What binding needs to know of an operator that has no `Definition`."""

    name: str
    parameters: Sequence[Any]
    signature: Signature


def declare(
    name: str, parameters: Sequence[Any], positional: Sequence[Any] | None = None
) -> Declaration:
    """Only the `positional` parameters, if they are listed, can be given without their names."""
    if positional is None:
        positional = [p for p in parameters if not p.keyword_only]
    kinds = {p.name: Parameter.POSITIONAL_OR_KEYWORD for p in positional}
    listed = [
        Parameter(p.name, kinds.get(p.name, Parameter.KEYWORD_ONLY), default=p.default)
        for p in parameters
    ]
    listed.sort(key=lambda parameter: parameter.kind)
    # Validation would refuse a default before a required parameter, which C++ allows.
    return Declaration(name, parameters, Signature(listed, __validate_parameters__=False))


def bind(
    declared: Declaration | Definition, args: Sequence[Any], keywords: dict[str, Any]
) -> list[Any]:
    """Returns the argument or the default of each parameter. Raises TypeError on a mismatch."""
    try:
        given = declared.signature.bind(*args, **keywords).arguments
    except TypeError as error:
        raise binding_error(declared, str(error)) from None
    return [given.get(p.name, p.default) for p in declared.parameters]


def binding_error(declared: Declaration | Definition, problem: str) -> TypeError:
    names = ", ".join(parameter.name for parameter in declared.parameters)
    return TypeError(f"{declared.name}({names}): {problem}")
