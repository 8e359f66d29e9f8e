"""Calling an operator's gradient rule, which is the same for every framework."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ..runtime import operator as operators
from ..runtime.interop import shown
from ..runtime.operator import Bridge, Operator
from .arguments import Values, as_call, tensor_parameters, tensors_in
from .derived import Derivatives, has_derivatives


def missing_rule(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name} has no gradient rule. Give it one with @{name}.backward, or stop the gradient "
        "at its arguments"
    )


@cache
def _takes_outputs(rule: Callable[..., Any]) -> bool:
    declared = inspect.signature(rule).parameters.get("outputs")
    return declared is not None and declared.kind is declared.KEYWORD_ONLY


def wants_outputs(operator: Operator) -> bool:
    return operator._gradient_rule is not None and _takes_outputs(operator._gradient_rule)


def gradients(
    operator: Operator,
    bridge: Bridge | None,
    incoming: Sequence[Any],
    values: Values,
    outputs: Sequence[Any],
) -> list[Any]:
    """A gradient, or None, for each of the tensors among `values`."""
    if (rule := operator._gradient_rule) is None:
        return _derived(operator, incoming, values)
    args, keywords = as_call(operator, values)
    keywords |= {"outputs": tuple(outputs)} if wants_outputs(operator) else {}
    before = operators.bridge.set(bridge)
    try:
        answer = rule(*incoming, *args, **keywords)
    except TypeError as error:
        if error.__traceback__ and not error.__traceback__.tb_next:  # from the call itself
            names = ", ".join(["grad"] * len(incoming) + [p.name for p in operator._declared])
            raise TypeError(
                f"the gradient rule of {operator.name} must take ({names}): {error}"
            ) from None
        raise
    finally:
        operators.bridge.reset(before)
    taken = [(name, values[k]) for k, name in tensor_parameters(operator).items()]
    if len(taken) == 1 and not (
        _is_many(answer) and len(answer) == 1 and _suits(answer[0], taken[0][1])
    ):
        answer = [answer]
    if not (_is_many(answer) and len(answer) == len(taken)):
        names = ", ".join(name for name, _ in taken)
        problem = f"must give a gradient, or None, for each of {names}; got {_shown(answer)}"
        raise TypeError(f"the gradient rule of {operator.name} {problem}")
    pairs = zip(taken, answer, strict=True)
    return [g for (name, value), own in pairs for g in _matched(operator, name, value, own)]


def _derived(operator: Operator, incoming: Sequence[Any], values: Values) -> list[Any]:
    """For a framework that traces rules with a graph's values, and wants every gradient."""
    if not has_derivatives(operator, is_reverse=True):
        raise missing_rule(operator.name)
    tensors = tensors_in(operator, values)
    wanted = [k for k, tensor in enumerate(tensors) if tensor.dtype.kind in "fc"]
    derivatives = Derivatives(operator, values, wanted, lambda own, given: own(*given))
    found = derivatives.pull(values, (), [g if g.dtype.kind in "fc" else None for g in incoming])
    return list(map(dict(zip(wanted, found, strict=True)).get, range(len(tensors))))


def _is_many(value: Any) -> bool:
    return isinstance(value, (tuple, list))


def _suits(gradient: Any, value: Any) -> bool:
    return gradient is None or _is_many(gradient) == _is_many(value)


def _shown(answer: Any) -> str:
    return f"{len(answer)} values" if _is_many(answer) else shown(answer)


def _matched(operator: Operator, name: str, value: Any, gradient: Any) -> list[Any]:
    if value is None:
        return []
    if not _is_many(value) and getattr(gradient, "shape", None) == value.shape:
        return [gradient]
    whose = f"the gradient rule of {operator.name} gives for `{name}`"
    if _is_many(value):
        items = [None] * len(value) if gradient is None else gradient
        if not (_is_many(items) and len(items) == len(value)):
            raise TypeError(f"{whose} {_shown(items)}, but that is {len(value)} tensors")
        return [
            g for pair in zip(value, items, strict=True) for g in _matched(operator, name, *pair)
        ]
    if gradient is not None and not hasattr(gradient, "shape"):
        raise TypeError(f"{whose} {_shown(gradient)}, not a tensor or None")
    if gradient is not None and tuple(gradient.shape) != tuple(value.shape):
        raise ValueError(f"{whose} shape {tuple(gradient.shape)}, not {tuple(value.shape)}")
    return [gradient]
