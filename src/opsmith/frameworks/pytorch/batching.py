"""An operator under torch.vmap."""

from __future__ import annotations

from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor

from ...graph.calls import flattened, mapped
from ...language.errors import CompileError
from ..arguments import Values, as_call, as_returned, tensor_parameters, tensors_in, with_tensors
from ..derived import Derivatives, has_derivatives
from .aliasing import apart_from, refuse_overlap
from .kernels import Kernels, as_list
from .overrides import their_call, their_results


def _item(value: Any, axis: Any, k: int | None) -> Any:
    """With no `k`, only the type of an item."""
    if isinstance(value, list | tuple) and isinstance(axis, list | tuple):
        return [_item(*pair, k) for pair in zip(value, axis, strict=True)]
    if axis is None or k is not None:
        return value if axis is None else value.select(axis, k)
    return value.new_empty(value.shape[:axis] + value.shape[axis + 1 :])


def _by_their_rule(
    kernels: Kernels, written: tuple[int, ...], info: Any, axes: Any, args: tuple[Any, ...]
) -> Any:
    """None for an update's functional overload, of which a registered rule knows nothing."""
    operator, schema, rule = kernels.operator, kernels.schema, kernels.overrides.vmap
    packed = schema.filled(args)
    axes = [*axes, *(None for _ in packed[len(axes) :])]
    outline = (
        None if kernels.is_pure else kernels.outline(schema.unpacked(_item(packed, axes, None)))
    )
    if not rule or (outline and any(outline.access) and not written):
        return None
    values: Values = schema.unpacked(packed)
    given, keywords = their_call(operator, values)
    answer, places = rule(info, as_call(operator, axes)[0], *given, **keywords)
    results = their_results(operator, answer)
    places = list(places) if isinstance(places, tuple | list) else [places for _ in results]
    if not (outline and written):
        return results, places
    fresh = [k for k, same in enumerate(outline.same_as) if same < 0]
    return as_returned(results[k] for k in fresh), as_returned(places[k] for k in fresh)


def _in_one_launch(kernels: Kernels, axes: Any, args: tuple[Any, ...]) -> list[Any] | None:
    """None if the operator must be called for each item."""
    operator, schema, own = kernels.operator, kernels.schema, kernels.overrides
    if not (kernels.is_pure and kernels.is_plain and operator._differentiable()):
        return None
    values = schema.unpacked(schema.filled(args))
    tensors, places = tensors_in(operator, values), [*axes, *(None for _ in values[len(axes) :])]
    is_followed = any(x.requires_grad or is_functorch_wrapped_tensor(x) for x in tensors)
    is_own = own.formula or not has_derivatives(operator, is_reverse=False)
    if is_own and is_followed:  # Its rule may be written for PyTorch alone.
        return None
    fronts = [
        axis
        for k in tensor_parameters(operator)
        for tensor, axis in zip(flattened([values[k]]), cycle(flattened([places[k]])))
        if tensor is not None
    ]
    moved = (
        x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, fronts, strict=True)
    )
    wanted = [k for k, axis in enumerate(fronts) if axis is not None]
    try:
        derivatives = Derivatives(operator, values, wanted, kernels.bridge.launch)
        return derivatives.batch(with_tensors(operator, values, moved))
    except CompileError:
        return None


def batched(
    kernels: Kernels,
    op: Any,
    written: tuple[int, ...],
    info: Any,
    axes: Any,
    *args: Any,
    **traced: Any,
) -> Any:
    """Without a registered rule, one launch if it can be, or else one for each item."""
    operator, schema = kernels.operator, kernels.schema
    if kernels.overrides.vmap and (answer := _by_their_rule(kernels, written, info, axes, args)):
        return answer
    if info.batch_size and (whole := _in_one_launch(kernels, axes, args)) is not None:
        return whole, [0] * len(whole)
    given = [k for k in written if k < len(args)]
    for k in given:
        pairs = zip(flattened([args[k]]), flattened([axes[k]]), strict=True)
        if any(tensor is not None and axis is None for tensor, axis in pairs):
            name = operator._declared[k].name
            raise RuntimeError(f"{operator.name}: vmap must map `{name}`, which it updates")
    targets = [x for x in flattened([args[k] for k in given]) if x is not None]
    refuse_overlap(operator, targets)
    apart = partial(apart_from, targets)
    args = tuple(own if k in written else mapped(own, apart) for k, own in enumerate(args))
    if not info.batch_size:
        values = schema.unpacked(schema.filled(tuple(_item(args, axes, None))))
        stacked = [x.new_empty(0, *x.shape) for x in kernels.fake(values, bool(written))]
    else:
        results = [op(*_item(args, axes, k), **traced) for k in range(info.batch_size)]
        lists = (own if isinstance(own, list) else as_list(own) for own in results)
        stacked = list(map(torch.stack, zip(*lists, strict=True)))
    found = as_returned(stacked) if written else stacked
    return found, mapped(found, lambda tensor: None if tensor is None else 0)
