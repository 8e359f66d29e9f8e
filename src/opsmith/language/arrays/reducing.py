"""Reductions and running totals along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import BOOL, F16, I64, Kind, Type
from .. import maths
from ..dtypes import element_type
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, as_number, is_literal, truth
from ..reductions import Reduction
from ..tensor import Size, View, size_expr
from .assignment import into
from .broadcasting import mapped, stretched
from .core import (
    Index,
    as_array,
    asking_numpy,
    axes_in,
    axis_in,
    cast,
    chosen_type,
    computed,
    computed_or_scalar,
    element,
    fail,
    replaced,
    type_given_by,
    type_in,
)
from .joining import concatenate
from .rearranging import at_least, ravel
from .registry import implements
from .scanning import scanned
from .selections import Selection
from .ufuncs import apply, loop_types, on_numbers


@dataclass(frozen=True)
class Terms:
    """The elements that a reduction combines: those along `axes`, where `mask` holds."""

    array: View
    axes: list[int]
    mask: View | None = None
    keepdims: bool = False
    selected_by: Selection | None = None  # one whose first axis is kept
    is_selected: bool = False  # whether `mask` is a selection's, so that it may leave none

    @staticmethod
    def of(a: Any, axis: Any, keepdims: Any = False, where: Any = True) -> Terms:
        if not isinstance(a, Selection):
            array = as_array(a)
            mask = None if where is True else as_array(where, BOOL)
            # A number counts as having the one axis that a ufunc may be asked to reduce.
            axis = None if not array.ndim and is_literal(axis) and axis in (0, -1) else axis
            return Terms(array, axes_in(axis, array.ndim), mask, bool(keepdims))
        first, axes = a.mask.ndim, axes_in(axis, a.ndim)
        if where is not True or (keepdims and first > 1 and 0 in axes):
            raise a.needs_array()
        rest = [axis + first - 1 for axis in axes if axis]
        if 0 not in axes:
            return Terms(a.whole, rest, None, bool(keepdims), a)
        return Terms(a.whole, [*range(first), *rest], a.wide_mask, bool(keepdims), is_selected=True)

    def with_array(self, array: View) -> Terms:
        return replace(self, array=array)

    def keeping_axes(self) -> Terms:
        return replace(self, keepdims=True, selected_by=None)

    def without_nan(self) -> Terms:
        if self.array.type.kind < Kind.FLOAT:
            return self
        others = True if self.mask is None else self.mask
        mask = mapped(lambda x, on: ~maths.isnan(x) & cast(on, BOOL), BOOL, self.array, others)
        return replace(self, mask=as_array(mask))

    @property
    def extents(self) -> tuple[Size, ...]:
        return tuple(self.array.shape[axis] for axis in sorted(self.axes))

    def count(self) -> Any:
        """For each result, how many terms it has. It broadcasts with the results."""
        if self.mask is None:
            return math.prod(self.extents)
        marks = stretched(self.mask, self.array.shape)
        return replace(self, array=marks, mask=None).combined("sum", I64)

    def require_some(self, name: str) -> None:
        message = f"zero-size array to reduction operation {name}, which has no identity"
        require(ir.all_of(size_expr(n) > 0 for n in self.extents), ValueError, message)
        if self.mask is not None and self.is_selected:
            mask = self.mask
            require(
                machine().exists(mask.shape, lambda i: element(mask, i).expr), ValueError, message
            )

    def combined(self, name: str, type: Type) -> Any:
        """One of the language's reductions, of terms that are cast to `type`."""
        reduction, mask = Reduction(name, ""), self.mask
        if type.kind is Kind.COMPLEX and reduction.needs_terms:
            raise Mistake(f"{name} is not defined for complex numbers", "Take .real or abs().")
        wide = I64 if type is BOOL and reduction.finds_position else type.computed_as
        if wide is BOOL:
            reduction = Reduction("all" if name in ("prod", "min", "all") else "any", "")
        mask = mask if mask is None else stretched(mask, self.array.shape)

        def term(index: Index) -> list[Expr]:
            value = cast(cast(element(self.array, index), type), wide)
            if mask is not None:
                value = maths.where(element(mask, index), value, reduction.identity(value))
            return list(value.parts)

        def result(whole: Callable[[Index], Index]) -> Number:
            found = machine().reduce(reduction.name, self.extents, wide, lambda k: term(whole(k)))
            if reduction.name in ("min", "max") and type.is_int and type is not wide:
                return Number([found[0].max(type.lowest).min(type.highest)])  # if it had no terms
            return Number(found)

        return self.each(I64 if reduction.finds_position else type, result)

    def each(self, type: Type, result: Callable[[Callable[[Index], Index]], Any]) -> Any:
        """`result` is given the function from a term's index to that of its element."""
        shape, axes = self.array.shape, sorted(self.axes)
        kept = [axis for axis in range(len(shape)) if axis not in axes]

        def at(outer: Index) -> Any:
            def whole(inner: Index) -> Index:
                by_axis = dict(zip([*kept, *axes], [*outer, *inner], strict=True))
                return [by_axis[axis] for axis in range(len(shape))]

            return result(whole)

        results = computed_or_scalar(tuple(shape[axis] for axis in kept), type, at)
        if self.keepdims and shape:
            key = tuple(None if axis in axes else slice(None) for axis in range(len(shape)))
            results = as_array(results)[key]
        return results if self.selected_by is None else self.selected_by.with_whole(results)


def total(terms: Terms, dtype: Any = None, name: str = "sum") -> Any:
    return terms.combined(name, chosen_type(dtype, type_given_by(np.sum, terms.array.type)))


def _with_initial(ufunc: np.ufunc, result: Any, initial: Any) -> Any:
    if initial is None:
        return result
    return apply(ufunc, cast(initial, type_in(result)), result)


def _total(
    name: str,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    terms = Terms.of(a, axis, keepdims, where)
    if dtype is None and out is not None:
        dtype = np.result_type(out.dtype, type_given_by(np.sum, terms.array.type).name)
    result = total(terms.without_nan() if skips_nan else terms, dtype, name)
    return into(out, _with_initial(np.add if name == "sum" else np.multiply, result, initial))


def _extreme(
    name: str,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    terms = Terms.of(a, axis, keepdims, where)
    if initial is None:
        if where is not True:
            fail(ValueError, f"to use a where mask with {name}, one has to specify `initial`")
        terms.require_some(name)
    result = terms.combined(name, terms.array.type)
    return into(out, _with_initial(np.minimum if name == "min" else np.maximum, result, initial))


def _extreme_number(
    name: str, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    terms = Terms.of(a, axis, keepdims)
    terms.require_some(name)
    type, terms = terms.array.type, terms.without_nan()
    result = terms.combined(name, type)
    if type.is_float:
        result = mapped(lambda x, n: maths.where(n > 0, x, math.nan), type, result, terms.count())
    return into(out, result)


def _position(
    name: str, skips_nan: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    array = as_array(a)
    terms = Terms.of(array, axis if axis is None else axis_in(axis, max(array.ndim, 1)), keepdims)
    terms.require_some(name)
    if skips_nan and array.type.is_float:
        terms = terms.without_nan()
        has_numbers = all_of(apply(np.greater, terms.count(), 0))
        require(truth(has_numbers), ValueError, "All-NaN slice encountered")
    return into(out, terms.combined(name, array.type))


def _logical(
    name: str,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return into(out, Terms.of(a, axis, keepdims, where).combined(name, BOOL))


sum_of = implements("sum", "sum")(partial(_total, "sum", False))
product_of = implements("prod", "prod")(partial(_total, "prod", False))
min_of = implements("min amin", "min")(partial(_extreme, "min"))
max_of = implements("max amax", "max")(partial(_extreme, "max"))
any_of = implements("any", "any")(partial(_logical, "any"))
all_of = implements("all", "all")(partial(_logical, "all"))
for _name in ("sum", "prod"):
    implements(f"nan{_name}")(partial(_total, _name, True))
for _name in ("min", "max"):
    implements(f"nan{_name}")(partial(_extreme_number, _name))
    implements(f"arg{_name}", f"arg{_name}")(partial(_position, f"arg{_name}", False))
    implements(f"nanarg{_name}")(partial(_position, f"arg{_name}", True))


@implements("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_of(mapped(lambda x: cast(x, BOOL), BOOL, a), axis, keepdims=keepdims)


@implements("ptp")
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return apply(
        np.subtract, max_of(a, axis, None, keepdims), min_of(a, axis, None, keepdims), out=out
    )


_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.minimum: min_of,
    np.maximum: max_of,
    np.logical_or: any_of,
    np.logical_and: all_of,
}


_ASSOCIATIVE = """add multiply minimum maximum fmin fmax logaddexp logaddexp2 bitwise_and bitwise_or
bitwise_xor logical_and logical_or logical_xor""".split()


def _folding_type(ufunc: np.ufunc, array: View, dtype: Any) -> Type:
    if dtype is None:
        dtype = asking_numpy(ufunc.reduce, np.ones(1, array.dtype)).dtype
    return element_type(dtype)


def _step(ufunc: np.ufunc, type: Type) -> Callable[[list[Expr], Number], list[Expr]]:
    zero = cast(False, type)
    function = on_numbers(ufunc, loop_types(ufunc, [zero, zero], [None]))
    return lambda so_far, x: list(
        cast(function(cast(Number(so_far), type), cast(x, type))[0], type).parts
    )


def reduce(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    if ufunc in (np.add, np.multiply):
        return (sum_of if ufunc is np.add else product_of)(
            array, axis, dtype, out, keepdims, initial
        )
    if ufunc in _REDUCTIONS and dtype is None:
        return into(
            out, _with_initial(ufunc, _REDUCTIONS[ufunc](array, axis, None, keepdims), initial)
        )
    source = as_array(array)
    if axis is None and not keepdims and (source.ndim == 1 or ufunc.identity is not None):
        source, axis = ravel(source), 0
    terms, type = Terms.of(source, axis, keepdims), _folding_type(ufunc, source, dtype)
    if len(terms.axes) != 1:
        raise Mistake(f"np.{ufunc.__name__}.reduce takes one axis here", "Reduce each in turn.")
    step, (length,) = _step(ufunc, type), terms.extents
    start = ufunc.identity if initial is None else initial
    if start is None:
        terms.require_some(ufunc.__name__)
    skipped = int(start is None)

    def result(whole: Callable[[Index], Index]) -> Number:
        def term(k: Expr) -> Number:
            return element(source, whole([k]))

        first = term(ir.const(0)) if start is None else Number(as_number(start).parts)
        parts, count = list(cast(first, type).parts), size_expr(length) - skipped
        return Number(machine().fold(count, parts, lambda k, own: step(own, term(k + skipped))))

    return into(out, terms.each(type, result))


def reduce_at(
    ufunc: np.ufunc, /, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source, starts = as_array(array), as_array(indices)
    if starts.ndim != 1 or not starts.type.is_int:
        fail(TypeError, "reduceat takes a vector of integers")
    axis, type = axis_in(axis, source.ndim), _folding_type(ufunc, source, dtype)
    step, size, count = _step(ufunc, type), source.shape[axis], size_expr(starts.size)
    is_inside = ((starts >= 0) & (starts < size)).all()
    require(truth(is_inside), IndexError, "an index of reduceat is out of bounds for size {}", size)

    def result(index: Index) -> Number:
        def start_of(number: Expr) -> Expr:
            return cast(element(starts, [number]), I64).expr

        def term(k: Expr) -> Number:
            return element(source, [*index[:axis], first + k, *index[axis + 1 :]])

        first, following = start_of(index[axis]), index[axis] + 1
        stop = ir.select(following < count, start_of(following.min(count - 1)), size_expr(size))
        parts = list(cast(term(ir.const(0)), type).parts)
        return Number(
            machine().fold(stop - first - 1, parts, lambda k, own: step(own, term(k + 1)))
        )

    return into(out, computed(replaced(source.shape, axis, starts.size), type, result))


def accumulate(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    axis, type = axis_in(axis, source.ndim), _folding_type(ufunc, source, dtype)
    step = _step(ufunc, type)

    def combine(so_far: list[Number], following: list[Number]) -> list[Number]:
        return [Number(step(list(so_far[0].parts), following[0]))]

    # A piece's own product may overflow where the running one does not.
    is_in_order = type is F16 or (ufunc is np.multiply and type.kind >= Kind.FLOAT)
    is_associative = ufunc.__name__ in _ASSOCIATIVE and not is_in_order
    return into(out, *scanned(combine, [source], [type], axis, is_associative=is_associative))


def _cumulative(
    ufunc: np.ufunc, skips_nan: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    array = ravel(a) if axis is None else at_least(1, a)
    if skips_nan:
        array = mapped(
            lambda x: maths.where(maths.isnan(x), bool(ufunc.identity), x), array.type, array
        )
    return accumulate(ufunc, array, axis or 0, dtype, out)


for _name, _ufunc in ("cumsum", np.add), ("cumprod", np.multiply):
    implements(_name, _name)(partial(_cumulative, _ufunc, False))
    implements(f"nan{_name}")(partial(_cumulative, _ufunc, True))


def _with_initial_total(
    ufunc: np.ufunc, x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Any:
    if axis is None and as_array(x).ndim > 1:
        fail(ValueError, "an array of rank 2 or more needs an `axis`")
    totals = _cumulative(ufunc, False, x, axis, dtype)
    own = axis_in(axis or 0, totals.ndim)
    first = stretched(as_array(ufunc.identity, totals.type), replaced(totals.shape, own, 1))
    return concatenate([first, totals], own) if include_initial else totals


implements("cumulative_sum")(partial(_with_initial_total, np.add))
implements("cumulative_prod")(partial(_with_initial_total, np.multiply))
