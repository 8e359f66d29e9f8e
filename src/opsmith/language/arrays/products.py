"""Sums of products. Each is one `contraction`, which the passes treat as a plain loop."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...ir.expr import Expr
from ...ir.types import BOOL, Kind
from .. import views
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, known_integer
from ..tensor import Size, View
from .assignment import into
from .broadcasting import common_shape, stretched
from .core import (
    Index,
    are_same_shape,
    as_array,
    axes_in,
    cast,
    common_type_of,
    computed_or_scalar,
    copied,
    element,
    fail,
    standing_for_view,
)
from .creation import eye
from .joining import stack
from .rearranging import diagonal, moveaxis, ravel, with_rank
from .reducing import sum_of
from .registry import implements
from .ufuncs import apply

Labels = Sequence[Hashable]  # one for each axis


def contraction(factors: Sequence[tuple[View, Labels]], kept: Labels) -> Any:
    """Axes with one label broadcast together, and those whose label is not kept are summed."""
    found: dict[Hashable, list[tuple[Size]]] = {}
    for array, labels in factors:
        for label, size in zip(labels, array.shape, strict=True):
            found.setdefault(label, []).append((size,))
    sizes = {label: common_shape(own)[0] for label, own in found.items()}
    arrays = [stretched(array, tuple(sizes[x] for x in labels)) for array, labels in factors]
    summed, type = [label for label in sizes if label not in kept], common_type_of(*arrays)

    def value_at(outer: Index) -> Number:
        def term(inner: Index) -> list[Expr]:
            at = dict(zip([*kept, *summed], [*outer, *inner], strict=True))
            given = zip(arrays, factors, strict=True)
            numbers = (cast(element(a, [at[x] for x in labels]), type) for a, (_, labels) in given)
            return list(reduce(operator.and_ if type is BOOL else operator.mul, numbers).parts)

        if not summed:
            return Number(term([]))
        name, extents = "any" if type is BOOL else "sum", tuple(sizes[x] for x in summed)
        return Number(machine().reduce(name, extents, type.computed_as, term))

    return computed_or_scalar(tuple(sizes[label] for label in kept), type, value_at)


def _require_aligned(
    a: View, b: View, a_axes: Sequence[int], b_axes: Sequence[int]
) -> tuple[View, View]:
    """The sizes that are summed over must be equal. It gives both arrays those of the first."""
    same = are_same_shape(tuple(a.shape[k] for k in a_axes), tuple(b.shape[k] for k in b_axes))
    require(same, ValueError, "shapes {} and {} are not aligned", a.shape, b.shape)
    axes = list(zip(b.shape, b.steps, strict=True))
    for own, other in zip(b_axes, a_axes, strict=True):
        axes[own] = a.shape[other], b.steps[own]
    return a, b.with_axes(axes)


@implements("matmul linalg.matmul")
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not (a.ndim and b.ndim):
        fail(ValueError, "matmul: an operand does not have enough dimensions")
    a, b = _require_aligned(a, b, [-1], [-min(b.ndim, 2)])
    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    a_batch, b_batch = range(2 - a.ndim, 0), range(2 - b.ndim, 0)
    factors = (a, [*a_batch, *rows, "inner"]), (b, [*b_batch, "inner", *columns])
    return into(out, contraction(factors, [*max(a_batch, b_batch, key=len), *rows, *columns]))


@implements("tensordot linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    return as_array(_over_axes(as_array(a), as_array(b), axes))


def _over_axes(a: View, b: View, axes: Any) -> Any:
    if not isinstance(axes, tuple | list):
        count = known_integer(axes, "the number of axes")
        axes = list(range(-count, 0)), list(range(count))
    a_axes, b_axes = axes_in(axes[0], a.ndim), axes_in(axes[1], b.ndim)
    a, b = _require_aligned(a, b, a_axes, b_axes)
    shared = dict(zip(b_axes, a_axes, strict=True))
    b_labels = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in [*range(a.ndim), *b_labels] if label not in a_axes]
    return contraction([(a, range(a.ndim)), (b, b_labels)], kept)


@implements("dot", "dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = as_array(a), as_array(b)
    return into(out, _over_axes(x, y, (-1, -min(y.ndim, 2)) if x.ndim and y.ndim else 0))


@implements("inner")
def _inner(a: Any, b: Any, /) -> Any:
    x, y = as_array(a), as_array(b)
    return _over_axes(x, y, (-1, -1) if x.ndim and y.ndim else 0)


def conjugated(array: View) -> View:
    return as_array(apply(np.conjugate, array)) if array.type.kind is Kind.COMPLEX else array


@implements("vdot")
def _vdot(a: Any, b: Any, /) -> Any:
    return dot(conjugated(ravel(a)), ravel(b))


@implements("vecdot linalg.vecdot")
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = _require_aligned(conjugated(moveaxis(x1, axis, -1)), moveaxis(x2, axis, -1), [-1], [-1])
    factors = [(array, range(-array.ndim, 0)) for array in (a, b)]
    return contraction(factors, range(-max(a.ndim, b.ndim), -1))


implements("matvec")(lambda x1, x2: matmul(x1, as_array(x2)[..., None])[..., 0])
implements("vecmat")(lambda x1, x2: matmul(conjugated(as_array(x1))[..., None, :], x2)[..., 0, :])


@implements("linalg.matrix_power")
def _matrix_power(a: Any, n: Any) -> Any:
    matrix, power = as_array(a), known_integer(n, "the power of a matrix")
    if power < 0:
        raise Mistake("a negative power of a matrix needs its inverse", "Pass the inverse in.")
    _require_aligned(matrix, matrix, [-1], [-2])
    if power < 2:
        return (
            matrix
            if power
            else copied(stretched(eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape))
        )
    half = _matrix_power(matrix, power // 2)
    return matmul(matmul(half, half), matrix) if power % 2 else matmul(half, half)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, out: Any = None) -> Any:
    second = as_array(b)
    return apply(ufunc, as_array(a)[(..., *[None] * second.ndim)], second, out=out)


implements("outer linalg.outer")(lambda a, b, out=None: outer(np.multiply, ravel(a), ravel(b), out))


@implements("kron")
def _kron(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    rank = max(x.ndim, y.ndim)
    x, y = with_rank(x, rank), with_rank(y, rank)
    blocks = contraction([(x, range(0, 2 * rank, 2)), (y, range(1, 2 * rank, 2))], range(2 * rank))
    return views.reshape(blocks, tuple(map(operator.mul, x.shape, y.shape))) if rank else blocks


@implements("trace", "trace")
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return sum_of(diagonal(a, offset, axis1, axis2), -1, dtype)


implements("linalg.trace")(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))
implements("linalg.multi_dot")(lambda arrays: reduce(dot, arrays))


@implements("cross linalg.cross")
def _cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    x, y = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    sizes = x.shape[-1], y.shape[-1]
    require(are_same_shape(sizes, (3, 3)), ValueError, "np.cross takes vectors of 3, not {}", sizes)
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(stack(parts, -1), -1, axis)


def _labels(text: str, rank: int) -> list[Hashable]:
    """An ellipsis stands for the labels -n to -1."""
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots) or not all(map(str.isalpha, before + after)):
        fail(ValueError, "np.einsum: the subscripts {!r} do not suit {} axes", text, rank)
    return [*before, *range(-hidden, 0), *after]


@implements("einsum")
def _einsum(subscripts: Any, /, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    arrays, texts = list(map(as_array, operands)), inputs.split(",")
    if len(arrays) != len(texts):
        fail(ValueError, f"np.einsum has subscripts for {len(texts)} operands, not {len(arrays)}")
    factors = [(a, _labels(text, a.ndim)) for a, text in zip(arrays, texts, strict=True)]
    used = [label for _, labels in factors for label in labels]
    hidden = len({label for label in used if isinstance(label, int)})
    if not arrow:
        output = "..." + "".join(sorted(x for x in inputs if used.count(x) == 1))
    kept = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(kept)) < len(kept) or not set(kept) <= set(used):
        fail(ValueError, "np.einsum: the result's subscripts {!r} repeat or are new", output)
    result = contraction(factors, kept)
    if len(factors) == 1 and isinstance(result, View) and set(kept) == set(used):
        result = standing_for_view(result, "what np.einsum gives for one array")
    return into(out, result)
