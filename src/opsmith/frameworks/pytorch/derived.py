"""An operator's derived gradients and tangents, as a node of autograd's graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from ...language.errors import CompileError
from ...runtime.operator import Operator
from ..arguments import Values, each_tensor, with_tensors
from ..derived import Derivatives, Launch

_PLAIN = torch.Tensor, torch.nn.Parameter
_TRACED = torch._subclasses.FakeTensor, FunctionalTensor


class Call(NamedTuple):
    operator: Operator
    values: Values
    launch: Launch
    outputs: Callable[[], Sequence[Any]]  # the operator's own
    may_keep: bool  # whether a run that keeps what the gradient needs may stand in for it


def is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _may_stand_in(call: Call, tensors: Sequence[Any]) -> bool:
    """Not where a mode, a tracer or a subclass would see another operator than was called."""
    if not call.may_keep or forward_ad._current_level >= 0 or torch._C._is_tracing():
        return False
    if all(type(tensor) in _PLAIN for tensor in tensors):
        return not torch._C._len_torch_dispatch_stack()
    numbers = [*call.values, *(size for tensor in tensors for size in tensor.shape)]
    is_static = not any(isinstance(n, torch.SymInt | torch.SymFloat) for n in numbers)
    is_compiled = torch._guards.CompileContext.try_get() and not torch.compiler.is_exporting()
    return bool(is_static and is_compiled) and all(type(x) in _TRACED for x in tensors)


def forward(context: Any, call: Call, tensors: Sequence[Any]) -> tuple[Any, ...]:
    operator, needs = call.operator, context.needs_input_grad[1:]
    context.operator, context.launch = operator, call.launch
    context.values = each_tensor(operator, call.values, lambda _: True)
    context.wanted = [k for k, is_needed in enumerate(needs) if is_needed]
    context.set_materialize_grads(False)
    outputs, kept, saved = None, list[Any](), list(tensors)
    if context.wanted and _may_stand_in(call, tensors):
        with suppress(CompileError):  # It is raised only if a gradient is asked for.
            derivatives = Derivatives(operator, call.values, context.wanted, call.launch)
            outputs, kept, reads = derivatives.run(call.values)
            saved = [tensor if reads(k) else None for k, tensor in enumerate(tensors)]
    context.types = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
    context.save_for_backward(*saved, *kept)
    if forward_ad._current_level >= 0:
        context.save_for_forward(*tensors)
    return tuple(call.outputs() if outputs is None else outputs)


def backward(context: Any, incoming: Sequence[Any], refusal: Callable[..., Any]) -> list[Any]:
    """A gradient that will itself be differentiated must follow from the arguments alone."""
    saved, count = context.saved_tensors, len(context.types)
    cotangents = [own if own is not None and is_inexact(own) else None for own in incoming]
    if all(own is None for own in cotangents):
        return [None] * count
    tensors = [
        torch.empty((), dtype=dtype, device=device).expand(shape) if own is None else own
        for own, (shape, dtype, device) in zip(saved, context.types, strict=False)
    ]
    values = with_tensors(context.operator, context.values, tensors)
    kept = () if torch.is_grad_enabled() else saved[count:]
    derivatives = Derivatives(context.operator, values, context.wanted, context.launch)
    try:
        found = derivatives.pull(values, kept, cotangents)
    except CompileError as error:
        first = next(own for own in cotangents if own is not None)
        found = [refusal(first, tensors[k], str(error)) for k in context.wanted]
    return list(map(dict(zip(context.wanted, found, strict=True)).get, range(count)))


def tangents(context: Any, launch: Launch, incoming: Sequence[Any]) -> tuple[Any, ...]:
    """An outer level of torch.func may be differentiating this too."""
    given = {k: own for k, own in enumerate(incoming) if own is not None and is_inexact(own)}
    with forward_ad._set_fwd_grad_enabled(True):
        primals = [forward_ad.unpack_dual(tensor).primal for tensor in context.saved_tensors]
        values = with_tensors(context.operator, context.values, primals)
        found = Derivatives(context.operator, values, [*given], launch).push(
            values, [*given.values()]
        )
    return tuple(own if is_inexact(own) else None for own in found)
