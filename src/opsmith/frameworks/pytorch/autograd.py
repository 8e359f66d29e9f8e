"""An operator's gradient rule, or a formula that takes its place, as a node of autograd's graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from ...runtime.operator import Bridge, Operator
from ..arguments import Values, as_call, as_returned, each_tensor, tensor_parameters, with_tensors
from ..derived import has_derivatives
from ..gradients import gradients, missing_rule, wants_outputs
from . import derived
from .overrides import Formula, their_call

LIBRARY = torch.library.Library("opsmith", "FRAGMENT")


def _refuse(incoming: Any, tensor: Any, name: str) -> Any:
    """It is given an operator's name, or the lines that say why that has no derivative."""
    raise NotImplementedError(name) if "\n" in name else missing_rule(name)


# The compiler traces every backward pass, wanted or not, so this raises only when it runs.
LIBRARY.define("_without_rule(Tensor incoming, Tensor tensor, str name) -> Tensor")
LIBRARY.impl("_without_rule", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    "opsmith::_without_rule", lambda _, tensor, name: tensor.new_empty(tensor.shape), lib=LIBRARY
)


def is_recorded(tensors: Sequence[Any]) -> bool:
    if forward_ad._current_level >= 0:  # then a tangent must be refused, and not dropped
        return True
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _outputs(run: Callable[[], Any], is_nested: bool | None) -> tuple[Any, ...]:
    if is_nested is None:
        return tuple(run())
    # An outer level of torch.func records what this one runs.
    with torch.set_grad_enabled(is_nested), forward_ad._set_fwd_grad_enabled(True):
        return tuple(run())


class _Node(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """Unlike a torch.autograd.Function, it works inside the dispatcher under torch.func."""

    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], *tensors: Any) -> tuple[Any, ...]:
        context.operator, context.bridge, values, run, is_nested = call
        context.values = each_tensor(context.operator, values, lambda _: True)
        outputs, context.count = _outputs(run, is_nested), len(tensors)
        context.save_for_backward(*tensors, *(outputs if wants_outputs(context.operator) else ()))
        if forward_ad._current_level >= 0:
            context.save_for_forward(*tensors)
        return outputs

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        operator, saved = context.operator, context.saved_tensors
        tensors, outputs = saved[: context.count], saved[context.count :]
        if operator._gradient_rule is None:
            return None, *(
                torch.ops.opsmith._without_rule(incoming[0], t, operator.name) for t in tensors
            )
        values = with_tensors(operator, context.values, tensors)
        found = gradients(operator, context.bridge, incoming, values, outputs)
        return None, *map(_fitted, found, tensors, context.needs_input_grad[1:])

    @staticmethod
    def jvp(context: Any, _: Any, *incoming: Any) -> Any:
        if not has_derivatives(context.operator, is_reverse=False):
            raise NotImplementedError(f"{context.operator.name} has gradients only in reverse mode")
        return derived.tangents(context, context.bridge.launch, incoming)


class _DerivedNode(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: derived.Call, *tensors: Any) -> tuple[Any, ...]:
        return derived.forward(context, call, tensors)

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        return None, *derived.backward(context, incoming, torch.ops.opsmith._without_rule)

    @staticmethod
    def jvp(context: Any, _: Any, *incoming: Any) -> Any:
        return derived.tangents(context, context.launch, incoming)


class _FormulaNode(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """The context is the formula's, but for one attribute."""

    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], *tensors: Any) -> tuple[Any, ...]:
        operator, formula, values, run, is_nested = call
        context._opsmith = operator, formula, each_tensor(operator, values, lambda _: True)
        outputs = _outputs(run, is_nested)
        if formula.setup_context:
            args, keywords = their_call(operator, with_tensors(operator, values, tensors))
            named = {"keyword_only_inputs": keywords} if keywords else {}
            with _by_argument(context):
                formula.setup_context(
                    ctx=context, inputs=args, output=as_returned(outputs), **named
                )
        return outputs

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        operator, formula, layout = context._opsmith
        with _by_argument(context):
            answer = formula.backward(context, *incoming)
        answer, taken = (
            answer if isinstance(answer, tuple) else (answer,),
            tensor_parameters(operator),
        )
        if not max(taken, default=-1) < len(answer) <= len(layout):
            problem = f"must give a gradient, or None, for each argument; got {len(answer)} values"
            raise TypeError(f"the autograd formula of {operator.name} {problem}")
        return None, *(g for k in taken for g in _listed(layout[k], answer[k]))

    @staticmethod
    def jvp(context: Any, *_: Any) -> Any:
        raise NotImplementedError(f"{context._opsmith[0].name} has gradients only in reverse mode")


def _listed(value: Any, gradient: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        pairs = zip(value, [None for _ in value] if gradient is None else gradient, strict=True)
        return [own for pair in pairs for own in _listed(*pair)]
    return [] if value is None else [gradient]


@contextmanager
def _by_argument(context: Any) -> Iterator[None]:
    """A formula's `needs_input_grad` has an item for each argument, and not for each tensor."""
    (operator, _, layout), by_tensor = context._opsmith, context.needs_input_grad
    needs, taken = with_tensors(operator, layout, by_tensor[1:]), tensor_parameters(operator)
    flags = [k in taken and (own or False) for k, own in enumerate(needs)]
    context.needs_input_grad = as_call(operator, flags)[0]
    try:
        yield
    finally:
        context.needs_input_grad = by_tensor


def _fitted(gradient: Any, tensor: Any, is_needed: bool) -> Any:
    if gradient is None or not is_needed:
        return None
    if not isinstance(gradient, torch.Tensor):
        raise TypeError(f"a gradient rule must give torch.Tensors, got {type(gradient).__name__}")
    return gradient.real if gradient.is_complex() and not tensor.is_complex() else gradient


def recorded(
    operator: Operator,
    source: Bridge | Formula,
    values: Values,
    run: Callable[[], Any],
    tensors: list[Any],
    is_plain: bool,
) -> list[Any]:
    """What `run` gives, with its derivatives behind it. `tensors` are those of `values`.

    It `is_plain` if it does no more than run the operator.
    """
    is_nested = torch.is_grad_enabled() if torch._C._are_functorch_transforms_active() else None
    node: Any = _FormulaNode if isinstance(source, Formula) else _Node
    call: Any = operator, source, values, run, is_nested
    if isinstance(source, Bridge) and has_derivatives(operator, is_reverse=True):
        outputs, may_keep = partial(_outputs, run, is_nested), is_plain and is_nested is None
        node, call = _DerivedNode, derived.Call(operator, values, source.launch, outputs, may_keep)
    with nullcontext() if is_nested is None else enable_single_level_autograd_function():
        return list(node.apply(call, *tensors))
