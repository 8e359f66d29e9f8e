"""Tensors of rank 0 that stand for scalars. One that a tracer or a transform follows is not read
until the kernel runs, so the types of the results come from samples of its value."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...ir.types import Kind
from ...language.dtypes import element_type
from ...runtime import torch_memory
from ...runtime.operator import Operator
from ..arguments import Values, dtype_of
from ..shapes import Sized
from ..sites import Unknown, scalar_type, with_samples
from .planning import ANY_SIZE, require_memory

T = TypeVar("T")

_WIDEST = torch.bool, torch.int64, torch.float64, torch.complex128


def is_followed(tensor: Any) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    is_fake = isinstance(tensor, torch._subclasses.FakeTensor)
    return bool(is_wrapped or is_fake or tensor.is_meta or torch_memory.tracer())


def refuse_gradient(operator: Operator, name: str, tensor: Any) -> None:
    is_dual = forward_ad.unpack_dual(tensor).tangent is not None
    if is_dual or (tensor.requires_grad and torch.is_grad_enabled()):
        raise NotImplementedError(
            f"{operator.name}: the scalar `{name}` has no gradient. Make it an om.Tensor, or "
            "detach it"
        )


def number_in(operator: Operator, name: str, tensor: Any) -> Any:
    refuse_gradient(operator, name, tensor)
    require_memory(operator, [tensor])
    return tensor.item()


def read(operator: Operator, values: Values, positions: tuple[int, ...]) -> Values:
    return [
        number_in(operator, operator._declared[k].name, value) if k in positions else value
        for k, value in enumerate(values)
    ]


def for_a_rule(operator: Operator, values: Values, positions: tuple[int, ...]) -> Values:
    """Each is copied, as it may change before the rule runs, and is as wide as a Python number."""

    def kept(k: int, tensor: Any) -> Any:
        declared = scalar_type(operator._declared[k])
        kind = max(_kind(operator, tensor), declared.kind if declared else Kind.BOOL)
        require_memory(operator, [torch.func.debug_unwrap(tensor)])
        return tensor.to(_WIDEST[kind], copy=True)

    return [kept(k, value) if k in positions else value for k, value in enumerate(values)]


def _kind(operator: Operator, tensor: Any) -> Kind:
    return element_type(dtype_of(operator, tensor.dtype)).kind


def sampled(
    operator: Operator, values: Values, positions: tuple[int, ...], plan: Callable[[Values], T]
) -> Iterator[T]:
    """What `plan` gives for each sample that it accepts."""
    unknown = [Unknown(_kind(operator, v)) if k in positions else v for k, v in enumerate(values)]
    return with_samples(unknown, plan)


def common_types(samples: list[list[Sized]]) -> list[Sized]:
    """A size on which the samples differ is left to the run."""

    def size(first: Any, *others: Any) -> Any:
        if any(isinstance(size, str) for size in (first, *others)):
            return first if isinstance(first, str) and set(others) <= {first} else ANY_SIZE
        return first if all(statically_known_true(first == n) for n in others) else ANY_SIZE

    return [
        Sized(types[0].dtype, tuple(map(size, *(type.shape for type in types))))
        for types in zip(*samples, strict=True)
    ]
