"""Operators as XLA custom calls, with their gradient rules."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec

from .. import _native
from ..ir.types import Kind
from ..language.dtypes import element_type
from ..language.errors import CompileError
from ..runtime.interop import has_array, is_torch, shown
from ..runtime.operator import Bridge, Operator
from ..runtime.tensor_type import TensorType
from . import arguments
from .arguments import Values
from .derived import Derivatives, has_derivatives
from .gradients import gradients, wants_outputs
from .jax_derivatives import is_inexact, scalar_refusal, with_derivatives
from .padding import padded
from .sites import Site, Unknown, scalar_type, site_for

_TARGET = "opsmith"

jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(), platform="cpu")


class _Registered:
    """Unlike a closure, it pickles."""

    def __init__(self, operator: Operator) -> None:
        functools.update_wrapper(self, operator, updated=())
        self._operator = operator

    def __repr__(self) -> str:
        return f"<JAX operator {self._operator.name}>"

    def __reduce__(self) -> Any:
        return register, (self._operator,)

    def __deepcopy__(self, _: Any) -> _Registered:
        return self

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return arguments.as_returned(_call(self._operator, args, keywords)[1])


_registered: weakref.WeakValueDictionary[Operator, _Registered] = weakref.WeakValueDictionary()


def register(
    op: Operator, /, *, size: int | None = None, fill_value: Any = 0
) -> Callable[..., Any]:
    """The operator as a function of JAX arrays, for `jit`, `grad` and `vmap`.

    Each axis of a result whose size depends on data is padded to `size` with `fill_value`.
    """
    arguments.require_operator(op, "jax.register")
    op = padded(op, size, fill_value)
    return _registered.setdefault(op, _Registered(op))


def _as_array(operator: Operator, tensor: Any) -> Any:
    if isinstance(tensor, jax.Array):
        return jnp.asarray(tensor)
    if not has_array(tensor) or is_torch(tensor):
        raise TypeError(f"{operator.name}: expected a JAX array, got {shown(tensor)}")
    return jnp.asarray(np.asanyarray(tensor))


def _described(operator: Operator, parameter: Any, value: Any) -> Any:
    """Of an argument that is not a tensor."""
    if not isinstance(value, jax.Array):
        return value
    if not isinstance(value, jax.core.Tracer):
        return value.tolist()
    if scalar_type(parameter) is None or value.ndim:
        raise TypeError(
            f"{operator.name}: `{parameter.name}` must be known when it is traced, got "
            f"{value.aval.str_short()}; make it a static argument"
        )
    return Unknown(element_type(arguments.dtype_of(operator, value.dtype)).kind)


def _operands(scalar: Any) -> list[Any]:
    if jnp.iscomplexobj(scalar):
        return [scalar.real, scalar.imag]
    wide = jnp.float32 if jnp.issubdtype(scalar.dtype, jnp.floating) else jnp.int32
    return [scalar.astype(wide) if scalar.dtype.itemsize < 4 else scalar]


def _varying(arrays: list[Any]) -> frozenset[Any]:
    """The axes of a shard_map along which any of them differs between devices."""
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in arrays))


def _varied(x: Any, axes: frozenset[Any]) -> Any:
    return jax.lax.pcast(x, tuple(sorted(axes - _varying([x]))), to="varying")


def _their_type(type: TensorType, axes: frozenset[Any]) -> Any:
    """If a result that varies were taken not to, its gradient would be summed over the devices."""
    own = jax.ShapeDtypeStruct(type.shape, jax.dtypes.canonicalize_dtype(type.dtype.dtype))
    if not axes:
        return own
    sharding = NamedSharding(jax.sharding.get_abstract_mesh(), PartitionSpec())
    return own.update(sharding=sharding, manual_axis_type=ManualAxisType(varying=axes))


def _launch(site: Site, tensors: list[Any], scalars: list[Any]) -> list[Any]:
    if not site.types:
        return [tensors[k] for k in site.returned]
    operands = [*tensors, *(part for scalar in scalars for part in _operands(scalar))]
    types = [_their_type(type, _varying(operands)) for type in site.types]
    call = jax.ffi.ffi_call(
        _TARGET,
        types,
        vmap_method="broadcast_all" if site.updated else "expand_dims",
        input_output_aliases={position: k for k, position in enumerate(site.updated)},
    )
    known = [*call(*operands, ticket=np.array(site.ticket, np.int64)), *tensors]
    return [known[k] for k in site.returned]


def _call(
    operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Site, list[Any]]:
    given = arguments.bound(operator, args, keywords)
    given = arguments.each_tensor(operator, given, functools.partial(_as_array, operator))
    values = arguments.each_tensor(
        operator, given, lambda x: TensorType(arguments.dtype_of(operator, x.dtype), x.shape)
    )
    values = [_described(operator, *pair) for pair in zip(operator._declared, values, strict=True)]
    scalars = [x for x, value in zip(given, values, strict=True) if isinstance(value, Unknown)]
    site, tensors = site_for(operator, values), arguments.tensors_in(operator, given)
    call = _differentiable(operator, site, values)
    if jax.sharding.get_abstract_mesh().manual_axes:
        axes, call = _varying(tensors + scalars), jax.jit(call)  # only a jit has symbolic zeros
        tensors, scalars = ([_varied(x, axes) for x in own] for own in (tensors, scalars))
    return site, call(tensors, scalars)


def _call_in_rule(operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    site, results = _call(operator, args, keywords)
    if site.updated:
        raise TypeError(
            f"a gradient rule calls {operator.name}, which updates a tensor, but JAX's arrays "
            "never change. Call an operator that returns its result"
        )
    return tuple(results) if site.is_tuple else arguments.as_returned(results)


def _results(operator: Operator, values: Values) -> list[Any]:
    return _call(operator, tuple(values), {})[1]


def _batching(operator: Operator, site: Site, with_scalars: Callable[[Any], Values]) -> Any:
    """Under vmap it makes one launch if it can, or else one for each item."""
    plain = functools.partial(_launch, site)
    if not site.types or operator._differentiable() is None:
        return plain

    @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
    def call(tensors: list[Any], scalars: list[Any]) -> list[Any]:
        return plain(tensors, scalars)

    def rule(size: int, are_batched: Any, tensors: list[Any], scalars: list[Any]) -> Any:
        results = None
        if size and not any(are_batched[1]):
            values = arguments.with_tensors(operator, with_scalars(scalars), tensors)
            wanted = [k for k, is_batched in enumerate(are_batched[0]) if is_batched]
            with contextlib.suppress(CompileError):
                results = Derivatives(operator, values, wanted, _results).batch(values)
        if results is None:
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(are_batched))
            results = jax.vmap(plain, axes)(tensors, scalars)
        return results, [True] * len(results)

    call.def_vmap(rule)
    return functools.partial(call)


def _differentiable(operator: Operator, site: Site, values: Values) -> Any:
    def with_scalars(scalars: Any) -> Values:
        remaining = iter(scalars)
        return [next(remaining) if isinstance(v, Unknown) else v for v in values]

    launch = _batching(operator, site, with_scalars)
    if has_derivatives(operator, is_reverse=True):
        return with_derivatives(operator, launch, _results, with_scalars)
    call: Any = jax.custom_vjp(launch)

    def forward(tensors: list[Any], scalars: list[Any]) -> Any:
        if any(scalar.perturbed and is_inexact(scalar.value) for scalar in scalars):
            raise scalar_refusal(operator)
        primals = [[x.value for x in own] for own in (tensors, scalars)]
        outputs = call(*primals)
        return outputs, (*primals, outputs if wants_outputs(operator) else [])

    def backward(saved: Any, incoming: list[Any]) -> Any:
        tensors, scalars, outputs = saved
        incoming = [g if hasattr(g, "dtype") else jnp.asarray(g) for g in incoming]
        is_zero = [isinstance(g, SymbolicZero) or not is_inexact(g) for g in incoming]
        if all(is_zero):
            return None, None
        types = [*site.types, *arguments.tensors_in(operator, values)]
        zeros = (_varied(_zeros(types[k]), _varying(tensors + scalars)) for k in site.returned)
        # A rule is written for the conjugates of JAX's complex gradients.
        filled = [z if n else g.conj() for g, n, z in zip(incoming, is_zero, zeros, strict=True)]
        own = arguments.with_tensors(operator, with_scalars(scalars), tensors)
        found = gradients(operator, _BRIDGE, filled, own, outputs)
        return list(map(_fitted, found, tensors)), None

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call


def _zeros(type: TensorType) -> Any:
    return jnp.zeros(type.shape, jax.dtypes.canonicalize_dtype(type.dtype.dtype))


def _fitted(gradient: Any, tensor: Any) -> Any:
    if gradient is None or not is_inexact(tensor):
        return None
    is_complex = element_type(tensor.dtype).kind is Kind.COMPLEX
    own = jnp.asarray(gradient.conj() if is_complex else gradient.real, tensor.dtype)
    return _varied(own, _varying([tensor]))


_BRIDGE = Bridge(lambda value: isinstance(value, jax.Array), _call_in_rule, _results)
