"""What a user has registered for an operator, in the forms that torch.library.custom_op takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ...graph.calls import mapped
from ...language.dtypes import DType
from ...runtime.operator import Operator
from ..arguments import Values, as_call

Function = Callable[..., Any]


class Formula(NamedTuple):
    backward: Function
    setup_context: Function | None


@dataclass
class Overrides:
    infer: Function | None
    fake: Function | None = None
    vmap: Function | None = None
    formula: Formula | None = None
    kernels: dict[str | None, Function] = field(default_factory=dict)  # None is any device type
    disabled: set[str | None] = field(default_factory=set)
    casts: dict[str, Any] = field(default_factory=dict)  # autocast's dtype, by device type
    dispatch_rules: dict[type, Function] = field(default_factory=dict)

    def kernel_for(self, device_type: str) -> Function | None:
        keys = (key for key in (device_type, None) if key not in self.disabled)
        return next((self.kernels[key] for key in keys if key in self.kernels), None)


def their_call(operator: Operator, values: Values) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments as a user's function gets them, with PyTorch's dtypes."""

    def theirs(value: Any) -> Any:
        return getattr(torch, value.name) if isinstance(value, DType) else value

    return as_call(operator, [mapped(value, theirs) for value in values])


def their_results(operator: Operator, answer: Any) -> list[Any]:
    """What such a function gives: one tensor, several or None."""
    found = list(answer) if isinstance(answer, tuple | list) else [] if answer is None else [answer]
    for result in found:
        if not isinstance(result, torch.Tensor):
            problem = f"must give torch.Tensors, got {type(result).__name__}"
            raise TypeError(f"a function that is registered for {operator.name} {problem}")
    return found


def results_of(function: Function, operator: Operator, values: Values) -> list[Any]:
    args, keywords = their_call(operator, values)
    return their_results(operator, function(*args, **keywords))
