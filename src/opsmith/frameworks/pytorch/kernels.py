"""What PyTorch's dispatcher calls for an operator: on data, on fakes and for autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeVar

import torch

from ...compiler import settings
from ...frontend.results import flattened
from ...runtime import interop
from ...runtime.operator import Bridge, Operator, Outline
from .. import arguments
from ..arguments import Values
from ..shapes import Sized
from ..sites import returned_positions
from . import scalars
from .aliasing import apart_from, refuse_overlap
from .autograd import is_recorded, recorded
from .overrides import Overrides, results_of
from .planning import (
    ANY_SIZE,
    as_traced,
    device_of,
    outline_of,
    require_memory,
    result_orders,
    result_types,
)
from .schema import Schema

T = TypeVar("T")


def as_list(result: Any) -> list[Any]:
    return list(flattened(result))


class Kernels:
    """They serve all of the overloads that have one schema's parameters."""

    functional: Any  # that overload, once it is defined

    def __init__(
        self, operator: Operator, schema: Schema, bridge: Bridge, overrides: Overrides
    ) -> None:
        self.operator, self.schema, self.overrides = operator, schema, overrides
        self.bridge, self.call_directly = bridge, operator._torch_entry()
        self.is_pure = not any(p.mutable or p.kind == "foreign" for p in operator._declared)

    def entered(
        self,
        kernel: Callable[..., list[Any]],
        count: int | None,
        *args: Any,
        _gives: list[int] | None = None,
    ) -> Any:
        """An overload that updates tensors gives `count` results, and the functional one a list."""
        results = kernel(self.schema.unpacked(self.schema.filled(args)), count is not None, _gives)
        return results if count is None else arguments.as_returned(results[:count])

    def _planned(self, plan: Callable[[Values], T], values: Values) -> Iterator[T]:
        return scalars.sampled(self.operator, values, self.schema.binder.unread(values), plan)

    def outline(self, values: Values) -> Outline:
        return next(self._planned(partial(outline_of, self.operator), values))

    def types(self, values: Values) -> list[Sized]:
        plan = partial(result_types, self.operator, self.overrides.infer)
        return scalars.common_types(list(self._planned(plan, values)))

    def _updated(self, values: Values) -> tuple[Outline, list[int]]:
        outline = self.outline(values)
        return outline, [k for k, access in enumerate(outline.access) if access]

    def launch(self, values: Values) -> list[Any]:
        if self.overrides.kernels:
            if kernel := self.overrides.kernel_for(device_of(self.operator, values).type):
                return self._launch_theirs(kernel, values)
        args, keywords = arguments.as_call(self.operator, values)
        if (result := self.call_directly(*args, **keywords)) is not NotImplemented:
            return as_list(result)
        with torch.no_grad():
            results = as_list(self.operator._call(args, keywords, settings.interpreting()))
        return [r if isinstance(r, torch.Tensor) else interop.to_torch(r) for r in results]

    def _launch_theirs(self, kernel: Callable[..., Any], values: Values) -> list[Any]:
        """New results must be laid out as the fake kernel says, and share no argument's memory."""
        tensors = arguments.tensors_in(self.operator, values)
        require_memory(self.operator, tensors)
        results = results_of(kernel, self.operator, values)
        if not self.is_pure:
            torch.autograd.graph.increment_version([tensors[k] for k in self._updated(values)[1]])
        return [apart_from([*tensors, *results[:k]], r).contiguous() for k, r in enumerate(results)]

    @property
    def _keeps_layouts(self) -> bool:
        """Whether results may have another layout than C's, which the fake kernel must foresee."""
        return self.is_pure and not (self.overrides.fake or self.overrides.kernels)

    @property
    def is_plain(self) -> bool:
        """Whether a derived operator may stand in for it."""
        own = self.overrides
        return not (own.fake or own.kernels or own.dispatch_rules or self.schema.read)

    def _as_faked(self, results: list[Any]) -> list[Any]:
        return results if self._keeps_layouts else [result.contiguous() for result in results]

    def run(self, values: Values, is_in_place: bool, gives: list[int] | None) -> list[Any]:
        with torch.no_grad():
            if self.schema.read:
                values = scalars.read(self.operator, values, self.schema.read)
            return self.served_by(self.launch, values, is_in_place, gives)

    def served_by(
        self,
        launch: Callable[[Values], list[Any]],
        values: Values,
        is_in_place: bool,
        gives: list[int] | None,
    ) -> list[Any]:
        """An overload's results, from a function that acts as a direct call does."""
        if self.is_pure:
            return as_traced(self.operator, self._as_faked(launch(values)), gives)
        outline, updated = self._updated(values)
        tensors = arguments.tensors_in(self.operator, values)
        for k in () if is_in_place else updated:
            require_memory(self.operator, [tensors[k]])
            tensors[k] = tensors[k].clone(memory_format=torch.contiguous_format)
        results = launch(arguments.with_tensors(self.operator, values, tensors))
        as_traced(self.operator, results, gives)
        fresh = [r for r, same in zip(results, outline.same_as, strict=True) if same < 0]
        fresh = self._as_faked(fresh)
        if is_in_place:
            return fresh
        known = [*(tensors[k] for k in updated), *fresh, *tensors]
        positions = returned_positions(outline, updated)
        # No result may share memory with an argument, or with another result.
        return [
            known[k].clone(memory_format=torch.contiguous_format)
            if k >= len(updated) + len(fresh) or k in positions[:at]
            else known[k]
            for at, k in enumerate(positions)
        ]

    def fake(self, values: Values, is_in_place: bool, _: Any = None) -> list[Any]:
        device, theirs = device_of(self.operator, values), self.overrides.fake
        types = results_of(theirs, self.operator, values) if theirs else self.types(values)

        late = cache(lambda _: torch.library.get_ctx().new_dynamic_size())

        def size(planned: Any) -> Any:
            if isinstance(planned, str):
                return late(planned)
            is_unknown = isinstance(planned, int) and planned == ANY_SIZE
            return torch.library.get_ctx().new_dynamic_size() if is_unknown else planned

        def empty(like: Any, order: tuple[int, ...] = ()) -> Any:
            dtype = getattr(torch, arguments.dtype_of(self.operator, like.dtype).name)
            shape = list(map(size, like.shape))
            return torch.empty_permuted(
                shape, order or [*range(len(shape))], dtype=dtype, device=device
            )

        if self.is_pure:
            orders = self._keeps_layouts and next(
                self._planned(partial(result_orders, self.operator), values)
            )
            return list(map(empty, types, orders or [()] * len(types)))
        outline, updated = self._updated(values)
        tensors = arguments.tensors_in(self.operator, values)
        if device.type == "meta" and not all(tensors[k].is_meta for k in updated):
            raise ValueError(f"{self.operator.name} cannot update a real tensor from meta ones")
        fresh = [type for type, same in zip(types, outline.same_as, strict=True) if same < 0]
        known = [*(tensors[k] for k in updated), *fresh, *tensors]
        given = fresh if is_in_place else [known[k] for k in returned_positions(outline, updated)]
        return list(map(empty, given))

    def recorded(self, values: Values, run: Callable[[], Any], tensors: list[Any]) -> list[Any]:
        if self.schema.read:
            values = scalars.for_a_rule(self.operator, values, self.schema.read)
        source = self.overrides.formula or self.bridge
        return recorded(self.operator, source, values, run, tensors, self.is_plain)

    def autograd(self, op: Any, is_in_place: bool, keys: Any, *args: Any, **traced: Any) -> Any:
        def below() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **traced)

        packed = self.schema.filled(args)
        for k in self.schema.read:
            scalars.refuse_gradient(self.operator, self.operator._declared[k].name, packed[k])
        if not is_recorded(tensors := arguments.tensors_in(self.operator, packed)):
            return below()
        if not is_in_place:
            return self.recorded(self.schema.unpacked(packed), below, tensors)
        # The rule is given the tensors as they were, so it works on copies.
        fresh = self.update_by_copying(packed, traced)
        return arguments.as_returned(fresh[: len(op._schema.returns)])

    def update_by_copying(self, packed: Values, traced: dict[str, Any]) -> list[Any]:
        """What an overload that updates tensors does, through the functional one."""
        tensors = arguments.tensors_in(self.operator, packed)
        outline, updated = self._updated(self.schema.unpacked(packed))
        refuse_overlap(self.operator, targets := [tensors[k] for k in updated])
        require_memory(self.operator, tensors)
        before = (apart_from(targets, tensor) for tensor in tensors)
        results = self.functional(*arguments.with_tensors(self.operator, packed, before), **traced)
        known = dict(zip(returned_positions(outline, updated), results, strict=True))
        for position, k in enumerate(updated):
            tensors[k].copy_(known[position])
        return [known[len(updated) + k] for k in range(outline.same_as.count(-1))]
