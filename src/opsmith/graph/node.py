"""A node as its author added it, and the binding of its arguments to an operator's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pickle import PicklingError
from typing import Any

from ..frontend.capture import Pinned
from ..frontend.definition import NO_DEFAULT
from ..runtime.declaration import bind, declare
from ..runtime.operator import Operator
from ..runtime.tensor_type import TensorType
from .calls import Line, Slot
from .tracing import are_current


class BindingError(TypeError):
    """The arguments do not match the parameters, whatever their types."""


@dataclass(eq=False)
class Node:
    label: str
    line: Line
    operator: Operator | str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    is_custom: bool = False  # then `args` skip Const parameters, and may skip mutable ones
    out_types: list[TensorType] | None = None
    infer: Callable[..., Any] | None = None
    results: list[Any] = field(default_factory=list)  # its Values, as far as they are known
    whole: Any = None  # a Value for all that it returns, if that was not known
    found: Operator | None = None  # what its name stood for when it was added
    unknown_because: str = ""  # why its types are not known before it is compiled
    pinned: Pinned = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Its operator will read its globals anew, so they must be as this node first read them."""
        for guard in self.pinned.values():
            if not are_current([guard]):
                raise PicklingError(
                    f"cannot pickle the node added at {self.line}: {self.name} read "
                    f"`{guard.name}`, which has been rebound since. Build the graph again"
                )
        return vars(self) | {"pinned": {}}

    @property
    def name(self) -> str:
        return self.operator if isinstance(self.operator, str) else self.operator.name

    @property
    def values(self) -> list[Any]:
        return [*self.results] if self.whole is None else [*self.results, self.whole]

    def bound(
        self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        """Returns each parameter's argument. A tensor for the graph to allocate is a TensorType."""
        parameters, positional, hint = operator._declared, None, ""
        if self.is_custom:
            free = [p for p in parameters if p.kind != "const" and p.name not in keywords]
            fresh = _left_out(free, args, len(self.out_types or ()))
            keywords = keywords | dict(zip(fresh, self.out_types or (), strict=False))
            positional = [p for p in free if p.name not in fresh]
            hint = _hint(parameters, {*keywords, *(p.name for p in positional[: len(args)])})
        try:
            values = bind(declare(operator.name, parameters, positional), args, keywords)
        except TypeError as error:
            raise BindingError(f"{error}{hint}") from None
        return {p.name: value for p, value in zip(parameters, values, strict=True)}


def _hint(parameters: Sequence[Any], given: set[str]) -> str:
    """Says how `om.ops.custom` takes the arguments that are missing."""
    missing = [p for p in parameters if p.default is NO_DEFAULT and p.name not in given]
    if any(p.kind == "const" for p in missing):
        return "; give it in consts="
    if missing and any(p.mutable for p in parameters):
        return "; give out_types= for the tensors that the graph is to allocate"
    return ""


def _left_out(parameters: list[Any], args: tuple[Any, ...], most: int) -> list[str]:
    """The fewest mutable parameters without which the arguments fit, the last for preference."""
    mutable = [p.name for p in parameters if p.mutable and p.kind == "tensor"]
    for count in range(min(most, len(mutable)) + 1):
        choices = list(combinations(mutable, count))
        trailing = tuple(p.name for p in parameters[len(args) :] if p.name in mutable)
        for fresh in sorted(choices, key=lambda choice: choice != trailing):
            rest = [p for p in parameters if p.name not in fresh]
            is_complete = all(p.default is not NO_DEFAULT for p in rest[len(args) :])
            if is_complete and len(args) <= len(rest) and all(map(_may_take, rest, args)):
                return list(fresh)
    return []


def _may_take(parameter: Any, value: Any) -> bool:
    if parameter.kind != "tensor" or value is None:
        return True
    if not isinstance(value, Slot):
        return hasattr(value, "dtype") and not parameter.mutable
    return value.constant is None or not parameter.mutable
