"""Means, spreads and norms."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir.types import F64, Kind, Type
from .. import maths
from ..dtypes import DTYPES
from ..errors import Mistake
from ..machine import differentiates, require
from ..number import Number, as_number, truth
from ..tensor import View
from .assignment import into
from .broadcasting import mapped
from .core import (
    are_same_shape,
    as_array,
    axes_in,
    cast,
    chosen_type,
    common_type_of,
    fail,
    type_given_by,
    type_in,
    widest_float,
)
from .elementwise import clip, real
from .joining import concatenate
from .products import conjugated, matmul
from .rearranging import at_least, diagonal, is_known, on_own_axis, transpose
from .reducing import Terms, all_of, max_of, min_of, sum_of
from .registry import implements
from .ufuncs import apply


def _divided(total: Any, count: Any, type: Type) -> Any:
    wide = type.computed_as if type.kind >= Kind.FLOAT else F64
    return mapped(lambda x, n: cast(x, wide) / cast(n, wide.component), type, total, count)


def _mean_of(terms: Terms, dtype: Any) -> Any:
    type = chosen_type(dtype, type_given_by(np.mean, terms.array.type))
    return _divided(terms.combined("sum", type.computed_as), terms.count(), type)


def _terms(skips_nan: bool, a: Any, axis: Any, keepdims: Any, where: Any) -> Terms:
    terms = Terms.of(a, axis, keepdims, where)
    return terms.without_nan() if skips_nan else terms


def _mean(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return into(out, _mean_of(_terms(skips_nan, a, axis, keepdims, where), dtype))


def _squared_magnitude(x: Number) -> Any:
    return x.real * x.real + x.imag * x.imag if x.parts[1:] else x * x


def _spread(
    takes_root: bool,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    terms = _terms(skips_nan, a, axis, keepdims, where)
    centred = apply(np.subtract, terms.array, _mean_of(terms.keeping_axes(), dtype))
    type = chosen_type(dtype, type_in(centred).component)
    squares = as_array(mapped(_squared_magnitude, type.computed_as, centred))
    lost = cast(ddof if correction is None else correction, F64)

    def freedom(count: Any) -> Any:
        left = cast(count, F64) - lost
        return maths.where(left > 0, left, math.nan if skips_nan else 0)

    total = terms.with_array(squares).combined("sum", type.computed_as)
    variance = _divided(total, mapped(freedom, F64, terms.count()), type)
    return into(out, _root(variance) if takes_root else variance)


mean = implements("mean", "mean")(partial(_mean, False))
implements("nanmean")(partial(_mean, True))
for _name in ("var", "std"):
    implements(_name, _name)(partial(_spread, _name == "std", False))
    implements(f"nan{_name}")(partial(_spread, _name == "std", True))


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    array, weights = as_array(a), as_array(weights)
    if weights.ndim != array.ndim and axis is not None and weights.ndim == 1:
        (own,) = axes_in(axis, array.ndim)
        same = are_same_shape(weights.shape, array.shape[own : own + 1])
        weights = on_own_axis(weights, own, array.ndim)
    else:
        same = are_same_shape(weights.shape, array.shape)
    message = "weights of shape {} do not suit an array of shape {} and this axis"
    require(same, TypeError if axis is None else ValueError, message, weights.shape, array.shape)
    at_least_float = [np.float64(0)] if array.type.kind <= Kind.INT else []
    dtype = DTYPES[common_type_of(array, weights, *at_least_float)]
    scale = sum_of(weights, axis, dtype, keepdims=keepdims)
    message = "Weights sum to zero, can't be normalized"
    require(truth(all_of(scale)), ZeroDivisionError, message)
    weighted = apply(np.multiply, array, weights, dtype=dtype)
    return apply(np.divide, sum_of(weighted, axis, keepdims=keepdims), scale)


def _variables(m: Any, rowvar: Any) -> View:
    array = as_array(m)
    if array.ndim > 2:
        fail(ValueError, "the data has more than 2 dimensions")
    return at_least(2, array) if rowvar or array.ndim < 2 else transpose(array)


@implements("cov")
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    given = [_variables(each, rowvar) for each in (m, y) if each is not None]
    data = as_array(concatenate(given) if given[1:] else given[0], widest_float(*given))
    centred = apply(np.subtract, data, mean(data, 1, keepdims=True))
    freedom = maths.maximum(data.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    result = apply(
        np.multiply, matmul(centred, transpose(conjugated(centred))), 1 / cast(freedom, F64)
    )
    return result[0, 0, ...] if is_known(truth(data.shape[0] == 1), "its rank") else result


@implements("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return apply(np.divide, covariance, covariance)
    spread = apply(np.sqrt, real(diagonal(covariance)))
    return clip(covariance / spread[:, None] / spread[None, :], -1, 1)


@implements("linalg.vector_norm")
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    array = as_array(x)
    array = as_array(array, F64) if array.type.kind <= Kind.INT else array
    type, order = array.type.component, as_number(ord).known("the order of a norm")
    if order == 2:
        return _root(sum_of(mapped(_squared_magnitude, type, array), axis, keepdims=keepdims))
    sizes = apply(np.absolute, array)
    if math.isinf(order):
        initial = 0 if order > 0 else None
        return (max_of if order > 0 else min_of)(sizes, axis, None, keepdims, initial)
    if order == 0:
        return sum_of(apply(np.not_equal, sizes, 0), axis, DTYPES[type], keepdims=keepdims)
    return _root(sum_of(apply(np.power, sizes, order), axis, keepdims=keepdims), order)


def _root(total: Any, order: float = 2) -> Any:
    """Its derivative is 0 at 0, as that of PyTorch's norms is."""
    root = apply(np.sqrt, total) if order == 2 else apply(np.power, total, 1 / order)
    if not differentiates():
        return root
    return mapped(lambda own: maths.where(own == 0, 0, own), type_in(root), root)


@implements("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array = as_array(x)
    axes = axes_in(axis, array.ndim)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(array, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2 and not (ord is None and axis is None):
        fail(ValueError, "this norm does not suit this number of axes")
    if ord is None or (isinstance(ord, str) and ord == "fro"):
        return _vector_norm(array, axis=axes, keepdims=keepdims)
    order = ord if isinstance(ord, str) else as_number(ord).known("the order of a norm")
    if order not in (1, -1, math.inf, -math.inf):
        raise Mistake(
            f"the matrix norm of order {order!r} needs singular values, which operators lack",
            'The orders "fro", 1, -1, inf and -inf work.',
        )
    summed = axes[math.isinf(order)]
    sums = _vector_norm(array, axis=summed, keepdims=True, ord=1)
    return (max_of if order > 0 else min_of)(sums, axes, None, keepdims)


@implements("linalg.matrix_norm")
def _matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
