"""Arrays as sets: `unique`, membership, and taking elements out or putting them in."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...ir import expr as ir
from ...ir.types import BOOL, I64
from .. import maths, views
from ..dtypes import DTYPES
from ..errors import Mistake
from ..machine import machine, require
from ..number import Number, is_number, truth, weak
from ..tensor import View, size_expr
from .assignment import as_target, assign
from .broadcasting import mapped
from .compaction import Marks, compress, flatnonzero
from .core import (
    Index,
    as_array,
    axis_in,
    cast,
    common_type_of,
    computed,
    element,
    replaced,
    store,
    uninitialised,
)
from .creation import full
from .joining import concatenate, resize, window
from .ordering import argsort, gathered, sort
from .rearranging import ravel, with_rank
from .registry import implements
from .scanning import running_sum
from .searching import count_before, precedes


def _starts(line: View, equal_nan: Any = True) -> View:
    """Marks the first of each run of equal elements."""

    def is_start(index: Index) -> Any:
        before, own = element(line, [(index[0] - 1).max(0)]), element(line, index)
        are_nan = maths.isnan(before) & maths.isnan(own) & bool(equal_nan)
        return (weak(index[0]) == 0) | (before != own) & ~are_nan

    return computed(line.shape, BOOL, is_start)


@implements("unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    array = as_array(ar)
    if axis is not None and (array.ndim != 1 or axis_in(axis, 1)):
        raise Mistake(
            "np.unique takes no axis here", "Order the rows with np.lexsort, and compare."
        )
    line = ravel(array)
    order = argsort(line) if return_index or return_inverse else None
    ordered = sort(line) if order is None else gathered(line, order)
    starts = _starts(ordered, equal_nan)
    found = [Marks.of(starts).gathered(ordered)]
    if return_index and order is not None:
        found.append(Marks.of(starts).gathered(order))
    if return_inverse and order is not None:
        numbers, inverse = running_sum(as_array(starts, I64)), uninitialised(line.shape, I64)

        def number(k: Index) -> None:
            store(inverse, [element(order, k).expr], element(numbers, k) - 1)

        machine().each(line.shape, number)
        found.append(views.reshape(inverse, array.shape))
    if return_counts:
        found.append(_run_lengths(flatnonzero(starts), line.size))
    return tuple(found) if found[1:] else found[0]


def _run_lengths(starts: View, end: Any) -> View:
    last = size_expr(starts.size) - 1

    def length(index: Index) -> Any:
        following = element(starts, [(index[0] + 1).min(last)])
        return maths.where(Number([index[0] < last]), following, end) - element(starts, index)

    return computed(starts.shape, I64, length)


class UniqueAll(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCounts(NamedTuple):
    values: Any
    counts: Any


class UniqueInverse(NamedTuple):
    values: Any
    inverse_indices: Any


implements("unique_values")(lambda x: unique(x, equal_nan=False))
implements("unique_all")(lambda x: UniqueAll(*unique(x, True, True, True, equal_nan=False)))
implements("unique_counts")(lambda x: UniqueCounts(*unique(x, return_counts=True, equal_nan=False)))
implements("unique_inverse")(lambda x: UniqueInverse(*unique(x, False, True, equal_nan=False)))


@implements("isin")
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> View:
    values, members = as_array(element), sort(test_elements, None)
    return as_array(mapped(_membership(values, members, bool(invert)), BOOL, values))


def _membership(values: View, members: View, invert: bool) -> Any:
    type, size = common_type_of(values, members), size_expr(members.size)
    mixes_signs = values.type.is_int and members.type.is_int and type.is_float
    type = members.type if mixes_signs else type  # Floats would not tell all of them apart.

    def is_member(given: Any) -> Number:
        x = cast(given, type)
        place = count_before(members, lambda own: precedes(cast(own, type), x))

        def is_there() -> list[ir.Expr]:
            return [truth(cast(element(members, [place]), type) == x)]

        may_be = (place < size) & truth(not mixes_signs or cast(x, I64) >= 0)
        return Number([machine().either(may_be, is_there, lambda: [truth(False)])[0] ^ invert])

    return is_member


def _distinct(array: Any, assume_unique: Any) -> Any:
    return ravel(array) if assume_unique else unique(array)


def _both_sorted(ar1: Any, ar2: Any, assume_unique: Any) -> View:
    return sort(concatenate([_distinct(array, assume_unique) for array in (ar1, ar2)]))


implements("union1d")(lambda ar1, ar2: unique(concatenate([ar1, ar2], None)))


@implements("intersect1d")
def _intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = _both_sorted(ar1, ar2, assume_unique)
    return compress(both[1:] == both[:-1], both[:-1])


@implements("setxor1d")
def _setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = _both_sorted(ar1, ar2, assume_unique)
    edges = concatenate([_starts(both, equal_nan=False), [True]])
    return compress(edges[1:] & edges[:-1], both)


@implements("setdiff1d")
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    own = _distinct(ar1, assume_unique)
    return compress(isin(own, ar2, invert=True), own)


def _along(arr: Any, axis: Any) -> tuple[View, int]:
    array = ravel(arr) if axis is None else as_array(arr)
    return array, axis_in(0 if axis is None else axis, array.ndim)


@implements("delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = _along(arr, axis)
    if is_number(obj):
        place = weak(array.position(obj, axis, wraps=True))
        rest = array.shape[axis] - 1
        result = uninitialised(replaced(array.shape, axis, maths.maximum(rest, 0)), array.type)
        for to, start, count in (0, 0, place), (place, place + 1, rest - place):
            assign(window(result, axis, to, count), window(array, axis, start, count))
        return result
    kept = full((array.shape[axis],), True, DTYPES[BOOL])
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return compress(kept, array, axis)


@implements("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> View:
    array, axis = _along(arr, axis)
    size, new = array.shape[axis], with_rank(as_array(values, array.type), array.ndim)
    if not is_number(obj):
        raise Mistake("np.insert takes one position here", "Join the pieces with np.concatenate.")
    place = maths.where(obj < 0, obj + size, obj)
    message = "index {} is out of bounds for an axis of size {}"
    require(truth((place >= 0) & (place <= size)), IndexError, message, obj, size)
    new = views.moveaxis(new, 0, axis)
    count = new.shape[axis]
    result = uninitialised(replaced(array.shape, axis, size + count), array.type)
    assign(window(result, axis, 0, place), window(array, axis, 0, place))
    assign(window(result, axis, place, count), new)
    assign(
        window(result, axis, place + count, size - place), window(array, axis, place, size - place)
    )
    return result


@implements("place")
def _place(arr: Any, mask: Any, vals: Any) -> None:
    marks = Marks.of(as_array(mask).reshape(as_target(arr).shape))
    is_enough = truth((marks.count == 0) | (as_array(vals).size > 0))
    require(is_enough, ValueError, "Cannot insert from an empty array!")
    marks.scatter(arr, resize(vals, marks.count))
