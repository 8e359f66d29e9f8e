"""Compares an operator's gradients with finite differences of its reference."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..frameworks import arguments
from ..frameworks.gradients import gradients
from ..frontend.results import flattened, items_of, rebuilt
from ..language.dtypes import finfo
from ..language.errors import CompileError
from ..runtime import interop
from ..runtime.derivatives import is_inexact, vjp
from ..runtime.interop import Array
from ..runtime.operator import Operator

# Given tensors, this gives the results. If there are none, it gives the tensors that were updated.
Reference = Callable[[list[Array]], list[Array]]

_ADVICE = "If it is not meant to be the true gradient, pass check_gradients=False."


class Gradients(NamedTuple):
    """Those of the sum of the outputs times the weights, for each tensor or None."""

    weights: list[Array | None]
    found: list[Array | None]


def _widened(array: Any) -> Array:
    own = np.asarray(array)
    return own.astype(complex if own.dtype.kind == "c" else float) if is_inexact(own) else own


def _noise(like: Any, random: np.random.Generator) -> Array | None:
    if not is_inexact(own := np.asarray(like)):
        return None
    real, imag = random.normal(size=(2, *own.shape))
    return np.asarray(real + 1j * imag if own.dtype.kind == "c" else real).astype(own.dtype)


def gradients_of(
    op: Operator, args: Any, keywords: dict[str, Any], tensors: Sequence[Array]
) -> Gradients | None:
    """None if it has none. The `tensors` are the arrays among the arguments."""
    random = np.random.default_rng(0)
    if op._gradient_rule is not None:
        return _by_rule(op, args, keywords, tensors, random)
    if op._differentiable() is None:
        return None
    placement = {name: value for name, value in keywords.items() if name == "device"}
    call = inspect.signature(op).bind(*args, **{k: keywords[k] for k in {*keywords} - {*placement}})
    args, keywords = call.args, call.kwargs | placement
    try:
        result, pullback = vjp(op, *args, **keywords)
        weights = [
            x
            if x is None
            else _noise(interop.as_array(x, False) if interop.is_tensor_like(x) else x, random)
            for x in items_of(result)
        ]
        found = pullback(rebuilt(result, iter(weights)))
    except CompileError:
        return None
    pairs = dict(zip(map(id, items_of(args)), items_of(found), strict=True))
    given = [own for x, own in zip(items_of(result), weights, strict=True) if x is not None]
    return Gradients(given, [pairs.get(id(tensor)) for tensor in tensors])


def _by_rule(
    op: Operator,
    args: Any,
    keywords: dict[str, Any],
    tensors: Sequence[Array],
    random: np.random.Generator,
) -> Gradients | None:
    own = {name: value for name, value in keywords.items() if name != "device"}
    values = arguments.bound(op, args, own)
    if any(parameter.mutable for parameter in op._declared):
        return None
    outputs = [np.asarray(x) for x in flattened(op(*args, **keywords))]
    weights = [_noise(x, random) for x in outputs]
    incoming = [np.zeros_like(x) if w is None else w for x, w in zip(outputs, weights, strict=True)]
    try:
        found = gradients(op, None, incoming, values, outputs)
    except (TypeError, AttributeError) as error:  # It may be written for one framework's tensors.
        warnings.warn(f"check_op cannot run the gradient rule of {op.name}: {error}", stacklevel=4)
        return None
    pairs = dict(zip(map(id, arguments.tensors_in(op, values)), found, strict=True))
    return Gradients(weights, [pairs.get(id(tensor)) for tensor in tensors])


def compare_with_differences(
    name: str, own: Gradients, reference: Reference, tensors: list[Array]
) -> None:
    """Along one random direction for each tensor. It allows for any kink that the steps cross."""
    random, wide = np.random.default_rng(1), list(map(_widened, tensors))
    coarsest = max((_epsilon(x) for x in [*tensors, *own.weights] if x is not None), default=0)

    def value(moved: list[Array]) -> tuple[float, float]:
        """The weighted sum, and its rounding error."""
        pairs = [
            (x, w) for x, w in zip(reference(moved), own.weights, strict=False) if w is not None
        ]
        terms = [((_widened(w).conj() * _widened(x)).real, _epsilon(x)) for x, w in pairs]
        return sum(x.sum() for x, _ in terms), sum(8 * e * abs(x).sum() for x, e in terms)

    middle, noise = value(wide)
    for position, (tensor, gradient) in enumerate(zip(wide, own.found, strict=True)):
        if gradient is None or (direction := _noise(tensor, random)) is None or not tensor.size:
            continue
        step = 1e-6 * (float(np.median(abs(tensor))) or 1)
        high, low = (
            value([*wide[:position], tensor + h * direction, *wide[position + 1 :]])[0]
            for h in (step, -step)
        )
        terms = (_widened(gradient).conj() * direction).real
        slope, doubt = (high - low) / (2 * step), (abs(high - 2 * middle + low) + noise) / step
        allowed = doubt + (1e-5 + coarsest**0.5) * max(np.linalg.norm(terms), abs(slope))
        is_flat = high == low  # A rule for a step function stands for something else.
        if np.isfinite(doubt) and not is_flat and not abs(terms.sum() - slope) <= allowed:
            raise AssertionError(
                f"the gradient of {name} for tensor argument {position} differs from finite "
                f"differences\n  along a random direction it gives {terms.sum():.6g}, not "
                f"{slope:.6g}\n{_ADVICE}"
            )


def _epsilon(array: Any) -> float:
    own = np.asarray(array)
    return float(finfo(own.real.dtype).eps) if is_inexact(own) else 0
