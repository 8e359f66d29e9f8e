"""Medians and quantiles. They put in order only the places that they read."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.evaluate import numpy_dtype
from ...ir.expr import Expr
from ...ir.types import BOOL, F32, F64, I64, Kind, Type
from .. import maths, views
from ..dtypes import element_type
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, are_python, is_number, truth
from ..tensor import View, size_expr
from .broadcasting import mapped
from .core import (
    Index,
    as_array,
    as_typed,
    asking_numpy,
    axes_in,
    cast,
    computed_or_scalar,
    dtype_of,
    element,
    operand,
    type_given_by,
    type_in,
)
from .ordering import Ordered
from .registry import implements

Between = Callable[[Number, Number, Number], Any]  # of two neighbours, given a share of their gap


def _at_fractions(
    array: View,
    fractions: Any,
    axis: Any,
    keepdims: Any,
    skips_nan: bool,
    type: Type,
    between: Between,
    rounded: Callable[[Any], Any] = lambda place: place,
) -> Any:
    """The axes of `fractions` come first in the result."""
    if array.type.kind is Kind.COMPLEX:
        raise Mistake("quantiles are not defined for complex numbers", "Take .real or abs().")
    axes = axes_in(axis, array.ndim)
    kept = [own for own in range(array.ndim) if own not in axes]
    lines = views.moveaxis(array, tuple(axes), tuple(range(len(kept), array.ndim)))
    length, shares = math.prod(lines.shape[len(kept) :]), as_array(fractions)
    skips_nan, has_nan = skips_nan and array.type.is_float, array.type.is_float

    def neighbours(count: Any, fraction: Any) -> tuple[Expr, Expr, Number]:
        last = maths.maximum(count - 1, 0)
        place = rounded(cast(last, shares.type) * cast(fraction, shares.type))
        low = cast(place, I64).expr.max(0).min(size_expr(last))
        return low, (low + 1).min(size_expr(last)), place - maths.floor(place)

    ends = (
        (fractions, fractions)
        if is_number(fractions)
        else (shares.min(initial=1.0), shares.max(initial=0.0))
    )
    low, high = neighbours(length, ends[0])[0], neighbours(length, ends[1])[1]
    span = (None, None) if skips_nan else (low.min(high), high + 1)
    ordered = Ordered.of(lines, span[0], span[1], rank=len(axes))
    nans = as_array(mapped(maths.isnan, BOOL, array).sum(tuple(axes))) if has_nan else None

    def value_at(index: Index) -> Any:
        line = index[shares.ndim :]
        missing = 0 if nans is None else element(nans, line)
        count = length - missing if skips_nan else length
        *places, share = neighbours(count, element(shares, index[: shares.ndim]))

        def read() -> list[Expr]:
            a, b = (ordered.element([*line, place]) for place in places)
            return [cast(between(a, b, share), type).expr]

        is_defined = truth((count > 0) & (skips_nan or missing == 0))
        undefined = cast(math.nan if type.is_float else 0, type).expr
        return Number(machine().either(is_defined, read, lambda: [undefined]))

    found = computed_or_scalar((*shares.shape, *lines.shape[: len(kept)]), type, value_at)
    if not (keepdims and array.ndim):
        return found
    return as_array(found)[(..., *(None if k in axes else slice(None) for k in range(array.ndim)))]


def _median(skips_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    type = type_given_by(np.mean, array.type) if array.type.kind < Kind.FLOAT else array.type

    def mean(low: Number, high: Number, share: Number) -> Any:
        x, y = cast(low, type), cast(high, type)
        return maths.where(share > 0, (x + y) / 2, x)

    return _at_fractions(array, 0.5, axis, keepdims, skips_nan, type, mean)


_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda place: place,
    "midpoint": lambda place: (maths.floor(place) + maths.ceil(place)) / 2,
    "lower": maths.floor,
    "higher": maths.ceil,
    "nearest": maths.round,
}


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    array, given = as_array(a), operand(q)
    if method not in _ROUNDINGS:
        methods = ", ".join(map(repr, _ROUNDINGS))
        raise Mistake(
            f"quantiles have no method {method!r} in an operator", f"They have {methods}."
        )
    model = dtype_of(given)(0) if are_python(given) else np.zeros(1, dtype_of(given))
    theirs = np.quantile if whole == 1 else np.percentile
    sample = asking_numpy(theirs, np.ones(2, numpy_dtype(array.type)), model, method=method)
    type = element_type(sample.dtype)
    precision = F32 if type_in(given) is F32 else F64  # NumPy finds the places in that of q.
    fractions = mapped(lambda x: cast(x, precision) / whole, precision, given)
    is_valid = as_array(mapped(lambda x: (x >= 0) & (x <= 1), BOOL, fractions)).all()
    require(truth(is_valid), ValueError, f"q must be in the range [0, {whole}]")
    if not skips_nan:
        sizes = (size_expr(array.shape[own]) for own in axes_in(axis, array.ndim))
        require(ir.all_of(n > 0 for n in sizes), IndexError, "an empty array has no quantiles")

    def interpolated(low: Number, high: Number, share: Number) -> Any:
        if method not in ("linear", "midpoint") or not type.is_float:
            return low
        gap = cast(cast(as_typed(high - low), array.type), type)
        from_low = cast(low, type) + gap * cast(share, type)
        return maths.where(share < 0.5, from_low, cast(high, type) - gap * cast(1 - share, type))

    rounded = _ROUNDINGS[method]
    return _at_fractions(array, fractions, axis, keepdims, skips_nan, type, interpolated, rounded)


for _prefix in ("", "nan"):
    implements(f"{_prefix}median")(partial(_median, bool(_prefix)))
    implements(f"{_prefix}quantile")(partial(_quantile, 1, bool(_prefix)))
    implements(f"{_prefix}percentile")(partial(_quantile, 100, bool(_prefix)))
