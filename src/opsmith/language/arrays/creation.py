"""The functions that make arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.types import BOOL, F64, I64, Kind, Type
from .. import maths
from ..dtypes import DTYPES, FloatInfo, element_type, finfo, iinfo
from ..errors import Mistake
from ..loops import Range
from ..machine import require
from ..number import Number, is_number, truth, weak
from ..tensor import View, size_expr
from .assignment import as_target, assign
from .broadcasting import mapped, reader, stretched
from .core import (
    Index,
    as_array,
    cast,
    chosen_type,
    common_type_of,
    computed,
    copied,
    element,
    fail,
    operand,
    type_in,
    uninitialised,
)
from .rearranging import (
    checked_shape,
    contiguous,
    diagonal,
    ravel,
    require_order,
    transpose,
    with_rank,
    writable_diagonal,
)
from .registry import implements
from .selections import Selection
from .ufuncs import apply


def _made(shape: Any, type: Type, value: Any, order: Any, like: list[View]) -> View:
    require_order(order, "C", "F", *"K" * len(like))
    sizes, like = checked_shape(shape), like if order == "K" else []
    if order == "F":
        turned = value if value is None else transpose(stretched(as_array(value), sizes))
        return transpose(_made(sizes[::-1], type, turned, "C", []))
    if value is None:
        return uninitialised(sizes, type, like)
    read = reader([value if is_number(value) else as_array(value)], sizes)
    return computed(sizes, type, lambda index: read(index)[0], like)


def _filled(value: Any, shape: Any, dtype: Any = None, order: Any = "C") -> View:
    return _made(shape, chosen_type(dtype, F64), value, order, [])


def _filled_like(
    value: Any, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> View:
    model = as_array(a)
    type = chosen_type(dtype, model.type)
    if shape is not None:
        return _made(shape, type, value, "C" if order == "K" else order, [])
    return _made(model.shape, type, value, order, [model])


for _name, _value in ("empty", None), ("zeros", False), ("ones", True):
    implements(_name)(partial(_filled, _value))
    implements(f"{_name}_like")(partial(_filled_like, _value))
implements("ndarray")(partial(_filled, None))


@implements("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> View:
    return _made(shape, chosen_type(dtype, type_in(operand(fill_value))), fill_value, order, [])


@implements("full_like")
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> View:
    return _filled_like(fill_value, a, dtype, order, shape=shape)


@implements("asarray asanyarray")
def _asarray(a: Any, dtype: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy)


@implements("array")
def _array(object: Any, dtype: Any = None, *, copy: Any = True, ndmin: Any = 0) -> Any:
    array = as_array(object, None if dtype is None else element_type(dtype))
    array = copied(array) if copy and array is object else array
    return with_rank(array, ndmin)


@implements("astype", "astype")
def astype(x: Any, dtype: Any, *, copy: Any = True) -> Any:
    type = element_type(dtype)
    if isinstance(x, View):
        return x if x.type is type and not copy else copied(x, type)
    return mapped(lambda own: own, type, x)


def _copy(keeps_layout: bool, a: Any, order: Any = None) -> Any:
    require_order(order, "C", "F", "K")
    if isinstance(a, Selection):
        return a.with_whole(copied(a.whole))
    if is_number(a) and not keeps_layout:
        return a
    if order == "F":
        return transpose(copied(transpose(a), keeps_layout=False))
    return copied(as_array(a), keeps_layout=order == "K" if order else keeps_layout)


implements("asfortranarray")(lambda a: transpose(contiguous(transpose(a))))
implements("copy")(partial(_copy, True))
implements("", "copy")(partial(_copy, False))


@implements("copyto")
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    if type_in(operand(src)).kind > as_target(dst).type.kind:
        fail(
            TypeError, f"cannot cast {type_in(operand(src))} to {dst.type} by the rule 'same_kind'"
        )
    assign(dst, src, where)


@implements("", "fill")
def _fill(a: Any, value: Any) -> None:
    assign(a, value)


@implements("arange")
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> View:
    bounds = (0, start, step) if stop is None else (0 if start is None else start, stop, step)
    start, stop, step = map(operand, bounds)
    own = common_type_of(*(cast(x, type_in(x)) for x in (start, stop, step)), np.int64(0))
    type = chosen_type(dtype, own)
    require(truth(step != 0), ZeroDivisionError, "np.arange is given a step of 0")
    if own.is_int:
        count = Range.of(*(weak(cast(x, I64).expr) for x in (start, stop, step))).count
    else:
        length = maths.ceil((cast(stop, F64) - cast(start, F64)) / cast(step, F64))
        require(truth(length < 2.0**48), ValueError, "np.arange cannot make {} elements", length)
        count = weak(cast(length, I64).expr)
    # As in NumPy, the step is the difference between the first two elements, once they are cast.
    first = cast(cast(start, own), type)
    gap = cast(cast(start, own) + cast(step, own), type) - first
    shape = checked_shape(maths.maximum(count, 0))
    return computed(shape, type, lambda index: first + cast(Number(index), gap.type) * gap)


@implements("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    start, stop = operand(start), operand(stop)
    own = common_type_of(start, stop, 0.0)
    if not (is_number(start) and is_number(stop)):
        raise Mistake("np.linspace takes numbers as its ends here", "Scale np.linspace(0, 1, n).")
    (count,) = checked_shape(num)
    gaps, first, last = count - bool(endpoint), cast(start, own), cast(stop, own)
    step = cast(maths.where(gaps > 0, (last - first) / cast(gaps, own.component), np.nan), own)
    type = chosen_type(dtype, own)

    def value_at(index: Index) -> Any:
        k = weak(index[0])
        # The choice also keeps the product from being fused, which would move the points.
        offset = maths.where(k > 0, cast(k, own.component) * step, 0)
        value = maths.where((k == gaps) & (k > 0), last, offset + first)
        return maths.floor(value) if type.is_int else value

    points = computed((count,), type, value_at)
    return (points, step) if retstep else points


@implements("logspace")
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    return apply(np.power, base, linspace(start, stop, num, endpoint))


@implements("geomspace")
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    first, last = cast(operand(start), F64), cast(operand(stop), F64)
    require(truth((first != 0) & (last != 0)), ValueError, "Geometric sequence cannot include zero")
    sign = maths.copysign(1.0, first)
    powers = linspace(maths.log10(first * sign), maths.log10(last * sign), num, endpoint)

    def value_at(index: Index) -> Any:
        k, inner = weak(index[0]), sign * maths.pow(10.0, element(powers, index))
        is_last = (k == powers.size - 1) & bool(endpoint)
        return maths.where(k == 0, first, maths.where(is_last, last, inner))

    return computed(powers.shape, F64, value_at)


@implements("vander")
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Any:  # noqa: N803
    line = as_array(x)
    if line.ndim != 1:
        fail(ValueError, "x must be a one-dimensional array or sequence.")
    type = common_type_of(line, np.int64(0))
    powers = arange(checked_shape(line.size if N is None else N)[0])
    return apply(np.power, as_array(line, type)[:, None], powers if increasing else powers[::-1])


def _by_diagonal(test: Any, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> View:  # noqa: N803
    shape, offset = checked_shape((N, N if M is None else M)), size_expr(k)
    return computed(shape, chosen_type(dtype, F64), lambda i: Number([test(i[1] - i[0], offset)]))


eye = implements("eye")(partial(_by_diagonal, ir.Expr.eq))
implements("tri")(partial(_by_diagonal, ir.Expr.__le__))
implements("identity")(lambda n, dtype=None: eye(n, dtype=dtype))


def _triangle(test: Any, m: Any, k: Any = 0) -> Any:
    array = as_array(m)
    if not array.ndim:
        fail(ValueError, "a triangle needs an array, not a number")
    rows, columns = (array.shape * 2)[-2:]
    kept = _by_diagonal(test, rows, columns, k, DTYPES[BOOL])
    return mapped(lambda on, x: maths.where(on, x, False), array.type, kept, array)


implements("tril")(partial(_triangle, ir.Expr.__le__))
implements("triu")(partial(_triangle, ir.Expr.__ge__))


@implements("diag")
def _diag(v: Any, k: Any = 0) -> View:
    array = as_array(v)
    if array.ndim not in (1, 2):
        fail(ValueError, "Input must be 1- or 2-d.")
    if array.ndim == 2:
        return diagonal(array, k)
    size = array.shape[0] + abs(k)
    result = full((size, size), False, array.dtype)
    assign(writable_diagonal(result, k), array)
    return result


implements("diagflat")(lambda v, k=0: _diag(ravel(v), k))


@implements("fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    if as_target(a).ndim != 2:
        raise Mistake("np.fill_diagonal takes a matrix here", "Assign the elements in a loop.")
    assign(writable_diagonal(a), val)


def _type_named(value: Any) -> Any:
    return value.dtype if isinstance(value, View | Number) else value


@implements("finfo")
def _finfo(dtype: Any) -> Any:
    type, limits = element_type(_type_named(dtype)).component, finfo(_type_named(dtype))
    typed: list[Any] = [cast(limit, type) for limit in limits[1:]]
    return FloatInfo(limits.bits, *typed)


@implements("result_type promote_types")
def _result_type(*arrays_and_dtypes: Any) -> Any:
    given = (
        x if is_number(x) or isinstance(x, View) else cast(0, element_type(x))
        for x in arrays_and_dtypes
    )
    return DTYPES[common_type_of(*given)]


implements("iinfo")(lambda int_type: iinfo(_type_named(int_type)))
implements("dtype")(lambda dtype: DTYPES[element_type(dtype)])
implements("issubdtype")(np.issubdtype)
implements("iscomplexobj")(lambda x: type_in(operand(x)).kind is Kind.COMPLEX)
implements("isrealobj")(lambda x: type_in(operand(x)).kind is not Kind.COMPLEX)
implements("isdtype")(lambda dtype, kind: np.isdtype(np.dtype(dtype), kind))
implements("can_cast")(
    lambda from_, to, casting="safe": np.can_cast(np.dtype(_type_named(from_)), to, casting)
)
implements("isscalar")(is_number)
