"""Derived derivatives in JAX: a linear primitive pushes tangents, and its transpose pulls back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..language.errors import CompileError
from ..runtime.operator import Operator
from .arguments import Values, with_tensors
from .derived import Derivatives, Launch

Linear = Callable[..., list[Any]]

# Its operands are `count` arrays and then the tangents. `push` takes them all. `pull` takes those
# arrays and a cotangent or None for each result.
_linear = Primitive("opsmith_tangents")
_linear.multiple_results = True


def is_inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _pushed(*operands: Any, push: Linear, **_: Any) -> list[Any]:
    return push(*operands)


def _transposed(
    cotangents: Sequence[Any], *operands: Any, pull: Linear, count: int, **_: Any
) -> Any:
    given = [None if type(own) is ad.Zero else own for own in cotangents]
    if all(own is None for own in given):
        return [None] * len(operands)
    found = zip(pull(*operands[:count], *given), operands[count:], strict=True)
    return [None] * count + [own if ad.is_undefined_primal(x) else None for own, x in found]


def _differentiated(
    primals: Sequence[Any], tangents: Sequence[Any], *, push: Linear, **more: Any
) -> Any:
    moving = [k for k, own in enumerate(tangents) if type(own) is not ad.Zero]

    def along(*values: Any) -> list[Any]:
        given = dict(zip(moving, values, strict=True))
        return push(*(given.get(k, own) for k, own in enumerate(primals)))

    changes = jax.jvp(along, *([own[k] for k in moving] for own in (primals, tangents)))[1]
    return _linear.bind(*primals, push=push, **more), changes


def _batched(
    operands: Sequence[Any],
    axes: Sequence[Any],
    *,
    push: Linear,
    pull: Linear,
    count: int,
    types: Any,
) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    fronts = [None if axis is None else 0 for axis in axes]
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]

    def pull_each(*given: Any) -> list[Any]:
        found = jax.vmap(pull, (*fronts[:count], *[0] * len(types)), axis_size=size)(*given)
        return [
            x.sum(0) if axis is None else x for x, axis in zip(found, fronts[count:], strict=True)
        ]

    whole = tuple(_with_items(own, size) for own in types)
    results = _linear.bind(
        *moved, push=jax.vmap(push, tuple(fronts)), pull=pull_each, count=count, types=whole
    )
    return results, [0] * len(results)


def _with_items(type: Any, size: int) -> Any:
    sharding = type.sharding.update(spec=jax.sharding.PartitionSpec(None, *type.sharding.spec))
    return type.update(shape=(size, *type.shape), sharding=sharding)


_linear.def_impl(_pushed)
_linear.def_abstract_eval(lambda *_, types, **__: list(types))
mlir.register_lowering(_linear, mlir.lower_fun(_pushed, multiple_results=True))
ad.primitive_transposes[_linear] = _transposed
ad.primitive_jvps[_linear] = _differentiated
batching.primitive_batchers[_linear] = _batched


def with_derivatives(
    operator: Operator,
    call: Callable[..., Any],
    launch: Launch,
    with_scalars: Callable[[Any], Values],
) -> Any:
    """`call` takes the tensors and the scalars that are traced."""
    made: Any = jax.custom_jvp(call)

    def jvp(primals: Any, changes: Any) -> Any:
        (tensors, scalars), (tangents, of_scalars) = primals, changes
        if any(type(own) is not SymbolicZero and is_inexact(own) for own in of_scalars):
            raise scalar_refusal(operator)
        wanted = [
            k for k, own in enumerate(tangents) if type(own) is not SymbolicZero and is_inexact(own)
        ]

        def values_of(arrays: Sequence[Any]) -> Values:
            return with_tensors(operator, with_scalars(arrays[len(tensors) :]), arrays)

        known = [*tensors, *scalars]
        derivatives = Derivatives(operator, values_of(known), wanted, launch)
        try:
            outputs, kept, _ = derivatives.run(
                values_of(known), jax.dtypes.canonicalize_dtype(np.float64).itemsize
            )
        except CompileError as error:
            raise NotImplementedError(str(error)) from None
        moving, count = (
            [k for k, own in enumerate(outputs) if is_inexact(own)],
            len(known) + len(kept),
        )

        def push(*operands: Any) -> list[Any]:
            found = derivatives.push(values_of(operands[: len(known)]), operands[count:])
            return [found[k] for k in moving]

        def pull(*operands: Any) -> list[Any]:
            """JAX's complex cotangents are the conjugates of ours."""
            given = {
                k: x if x is None else x.conj()
                for k, x in zip(moving, operands[count:], strict=True)
            }
            cotangents = list(map(given.get, range(total)))
            found = derivatives.pull(
                values_of(operands[: len(known)]), operands[len(known) : count], cotangents
            )
            return [own.conj() for own in found]

        total, types = len(outputs), tuple(jax.typeof(outputs[k]) for k in moving)
        given = [*known, *kept, *(tangents[k] for k in wanted)]
        found = dict(
            zip(
                moving,
                _linear.bind(*given, push=push, pull=pull, count=count, types=types),
                strict=True,
            )
        )
        return outputs, [
            found.get(k, np.zeros(x.shape, jax.dtypes.float0)) for k, x in enumerate(outputs)
        ]

    made.defjvp(jvp, symbolic_zeros=True)
    return made


def scalar_refusal(operator: Operator) -> NotImplementedError:
    return NotImplementedError(
        f"{operator.name}: a scalar parameter has no gradient. Make it an om.Tensor, or "
        "use jax.lax.stop_gradient"
    )
