"""A call's arguments as a list with a value for each parameter, and the tensors among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from ..frontend.definition import NO_DEFAULT, RESERVED
from ..graph.calls import flattened, mapped
from ..language.dtypes import DType, find_dtype
from ..runtime.interop import shown
from ..runtime.operator import Operator

Values = list[Any]


def require_operator(given: Any, function: str) -> None:
    if not isinstance(given, Operator):
        hint = ". Give it as @om.op makes it, and not registered" if callable(given) else ""
        raise TypeError(f"opsmith.{function} takes an operator, got {shown(given)}{hint}")


def takes_tensors(parameter: Any) -> bool:
    return "T" in parameter.letters if parameter.kind == "foreign" else "tensor" in parameter.kind


class _Layout(NamedTuple):
    tensors: dict[int, str]
    keywords: list[str]  # the last parameters


@lru_cache(1024)
def _layout(operator: Operator) -> _Layout:
    declared = operator._declared
    tensors = {
        k: parameter.name for k, parameter in enumerate(declared) if takes_tensors(parameter)
    }
    return _Layout(tensors, [parameter.name for parameter in declared if parameter.keyword_only])


def bound(operator: Operator, args: Iterable[Any], keywords: dict[str, Any]) -> Values:
    parameters, values, rest = operator._declared, list(args), dict(keywords)

    def refusal(problem: str) -> TypeError:
        return TypeError(f"{operator.name}({', '.join(p.name for p in parameters)}): {problem}")

    if len(values) > len(parameters) - len(_layout(operator).keywords):
        raise refusal("too many positional arguments")
    for parameter in parameters[len(values) :]:
        values.append(rest.pop(parameter.name, parameter.default))
        if values[-1] is NO_DEFAULT:
            raise refusal(f"missing a required argument: {parameter.name!r}")
    for name in rest:
        if any(parameter.name == name for parameter in parameters):
            raise refusal(f"multiple values for argument {name!r}")
        why = "; the framework decides that" if name in RESERVED else ""
        raise refusal(f"got an unexpected keyword argument {name!r}{why}")
    return [list(value) if isinstance(value, list) else value for value in values]  # not a subclass


def as_call(operator: Operator, values: Values) -> tuple[tuple[Any, ...], dict[str, Any]]:
    names = _layout(operator).keywords
    count = len(values) - len(names)
    return tuple(values[:count]), dict(zip(names, values[count:], strict=True)) if names else {}


def tensor_parameters(operator: Operator) -> dict[int, str]:
    """Their positions and names."""
    return _layout(operator).tensors


def tensors_in(operator: Operator, values: Values) -> list[Any]:
    found: list[Any] = []
    for k in _layout(operator).tensors:
        if type(values[k]) in (list, tuple):
            found += (tensor for tensor in flattened(values[k]) if tensor is not None)
        elif values[k] is not None:
            found.append(values[k])
    return found


def each_tensor(operator: Operator, values: Values, change: Callable[[Any], Any]) -> Values:
    changed = list(values)
    for k in _layout(operator).tensors:
        if type(values[k]) in (list, tuple):
            changed[k] = mapped(values[k], lambda item: None if item is None else change(item))
        elif values[k] is not None:
            changed[k] = change(values[k])
    return changed


def with_tensors(operator: Operator, values: Values, tensors: Iterable[Any]) -> Values:
    remaining = iter(tensors)
    return each_tensor(operator, values, lambda _: next(remaining))


def dtype_of(operator: Operator, given: Any) -> DType:
    """Of a framework's dtype."""
    if found := find_dtype(given):
        return found
    raise TypeError(f"{operator.name}: a tensor has dtype {given}, which operators do not take")


def as_returned(results: Iterable[Any]) -> Any:
    found = tuple(results)
    return found if len(found) > 1 else next(iter(found), None)
