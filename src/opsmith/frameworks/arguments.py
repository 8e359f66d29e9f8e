"""A call's arguments as a list with a value for each parameter, and the tensors among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..frontend.definition import NO_DEFAULT, RESERVED
from ..graph.calls import flattened, mapped
from ..language.dtypes import DType, find_dtype
from ..runtime.declaration import Declaration, bind, binding_error, declare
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
    keywords: list[str]  # the keyword-only parameters, which come last
    declaration: Declaration
    defaults: dict[int, list[Any]]  # by how many positional arguments they complete


@lru_cache(1024)
def _layout(operator: Operator) -> _Layout:
    declared = operator._declared
    tensors = {
        k: parameter.name for k, parameter in enumerate(declared) if takes_tensors(parameter)
    }
    keywords = [parameter.name for parameter in declared if parameter.keyword_only]
    defaults = {
        count: [parameter.default for parameter in declared[count:]]
        for count in range(len(declared) - len(keywords) + 1)
        if all(parameter.default is not NO_DEFAULT for parameter in declared[count:])
    }
    return _Layout(tensors, keywords, declare(operator.name, declared), defaults)


def bound(operator: Operator, args: Sequence[Any], keywords: dict[str, Any]) -> Values:
    layout = _layout(operator)
    if not keywords and len(args) in layout.defaults:  # This is the fast path of most calls.
        values = [*args, *layout.defaults[len(args)]]
    else:
        for name in RESERVED:
            if name in keywords and name not in layout.declaration.signature.parameters:
                problem = f"got an unexpected keyword argument {name!r}; the framework decides that"
                raise binding_error(layout.declaration, problem)
        values = bind(layout.declaration, args, keywords)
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
