"""An operator under torch.vmap."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ...graph.calls import flattened, mapped
from ..arguments import Values, as_call, as_returned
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


def batched(
    kernels: Kernels,
    op: Any,
    written: tuple[int, ...],
    info: Any,
    axes: Any,
    *args: Any,
    **traced: Any,
) -> Any:
    """Without a registered rule, one launch for each item of the batch."""
    operator, schema = kernels.operator, kernels.schema
    if kernels.overrides.vmap and (answer := _by_their_rule(kernels, written, info, axes, args)):
        return answer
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
