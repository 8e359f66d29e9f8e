"""What a function's annotations meant where it was defined, even if Python postponed them."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, ForwardRef, get_args

from ..language.errors import Mistake
from .source import enclosing_names, read_names


def signature_of(function: Callable[..., Any], follow_wrapped: bool = False) -> inspect.Signature:
    """Its signature, even if an annotation names something that is not defined."""
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(function, **options)


def annotations_now(function: FunctionType) -> dict[str, Any]:
    """The values of the annotations that can be evaluated now, before their names are rebound."""
    parameters = signature_of(function).parameters.values()
    is_postponed = any(isinstance(parameter.annotation, str) for parameter in parameters)
    variables = _enclosing_variables(function) if is_postponed else {}
    found = {}
    for parameter in parameters:
        with suppress(Exception):  # it may name something that is defined further on
            found[parameter.name] = _evaluated(function, parameter.annotation, variables)
    return found


def annotation_later(function: FunctionType, name: str) -> Any:
    """The value of one that could not be evaluated at first."""
    try:
        return _evaluated(function, signature_of(function).parameters[name].annotation, {})
    except Exception as error:
        remedy = "An operator's annotations are evaluated, so import their names at run time."
        raise Mistake(f"the annotation of `{name}` fails: {error}", remedy) from None


def _evaluated(function: FunctionType, annotation: Any, variables: dict[str, Any]) -> Any:
    for _ in range(2):  # one in quotes is quoted again when it is postponed
        if isinstance(annotation, str):
            names = read_names(ast.parse(annotation, mode="eval"))
            _refuse_lost_variables(function, set(names) - {"om", *variables})
            # `om` may have been imported inside a function that has since returned.
            annotation = eval(
                annotation, {"om": sys.modules["opsmith"], **function.__globals__}, variables
            )
    _refuse_undefined(annotation)
    return annotation


def _refuse_undefined(annotation: Any) -> None:
    if isinstance(annotation, ForwardRef):
        raise NameError(f"{annotation.__forward_arg__} is not defined")
    for part in get_args(annotation):
        _refuse_undefined(part)


def _refuse_lost_variables(function: FunctionType, names: set[str]) -> None:
    """A global of the same name must not stand in for a variable of a function that has ended."""
    if "<locals>" in function.__code__.co_qualname:
        for name in sorted(names & enclosing_names(function)):
            raise NameError(
                f"`{name}` belongs to a function that has returned, and Python kept only the "
                "annotation's text. Apply om.op inside that function"
            )


def _enclosing_variables(function: FunctionType) -> dict[str, Any]:
    """Its closure's variables, and those of the running code that its `def` is written in."""
    variables: dict[str, Any] = {}
    code, frame = function.__code__, inspect.currentframe()
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            if frame.f_locals is not frame.f_globals:
                variables = dict(frame.f_locals) | variables
            code = frame.f_code
        frame = frame.f_back
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables
