"""Subscripts that hold arrays: of integers, or masks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...ir.expr import Expr
from ...ir.indices import unravelled
from ...ir.types import BOOL, I64
from ..array_operators import ARRAYS, ArrayOperators
from ..loops import ListOfRows, Range
from ..machine import machine, require
from ..number import is_number, truth, weak
from ..tensor import View, size_expr, size_exprs
from .assignment import as_source, as_target, assign, into
from .broadcasting import common_shape, mapped, reader, shape_of
from .compaction import Marks, nonzero
from .core import (
    Index,
    Shape,
    along,
    are_same_shape,
    as_array,
    axis_in,
    cast,
    computed_or_scalar,
    copied,
    element,
    fail,
    operand,
    store,
    type_in,
)
from .creation import arange
from .joining import resize
from .rearranging import checked_shape, expand_dims, moveaxis, ravel
from .registry import implements
from .selections import Selection
from .ufuncs import loop_types, on_numbers


def _as_key(key: Any) -> Any:
    if isinstance(key, Range | ListOfRows):
        return as_array(key)
    if isinstance(key, tuple | list | range):
        return as_array(key, None if len(key) else I64)
    if (is_number(key) or isinstance(key, View)) and type_in(key) is BOOL:
        return as_array(key)
    return operand(as_array(key)) if isinstance(key, ArrayOperators) else key


def _keys(array: View, key: Any) -> tuple[list[Any], bool]:
    """The keys without an ellipsis, and whether those that are not slices stand together."""
    keys = list(map(_as_key, key if isinstance(key, tuple) else [key]))
    picking = [k for k, x in enumerate(keys) if not (x is None or x is ... or isinstance(x, slice))]
    for each in keys:
        if isinstance(each, View) and each.type is not BOOL and not each.type.is_int:
            fail(IndexError, "arrays used as indices must be of integer or boolean type")
    used = sum(x.ndim if _is_mask(x) else x is not None and x is not ... for x in keys)
    dots = [k for k, each in enumerate(keys) if each is ...]
    if used > array.ndim or dots[1:]:
        fail(IndexError, f"too many indices for an array of rank {array.ndim}")
    rest = dots[0] if dots else len(keys)
    keys[rest : rest + 1] = [slice(None)] * (array.ndim - used)
    return keys, picking[-1] - picking[0] < len(picking)


def _is_mask(key: Any) -> bool:
    return isinstance(key, View) and key.type is BOOL


def _masked(array: View, keys: list[Any], are_together: bool) -> Selection | None:
    """If one mask is the only array among the keys, and NumPy puts its axis first."""
    (place, *others) = (k for k, key in enumerate(keys) if isinstance(key, View))
    first = sum(key is None or isinstance(key, slice) for key in keys[:place])
    if others or not _is_mask(keys[place]) or (first and are_together):
        return None
    return _with_mask_first(array, keys, place)


def _with_mask_first(array: View, keys: list[Any], place: int) -> Selection:
    mask, first = keys[place], sum(key is None or isinstance(key, slice) for key in keys[:place])
    whole = array[(*keys[:place], *[slice(None)] * mask.ndim, *keys[place + 1 :], ...)]
    whole = moveaxis(whole, tuple(range(first, first + mask.ndim)), tuple(range(mask.ndim)))
    _require_matching(mask, whole.shape[: mask.ndim], array)
    return Selection(whole, mask)


def _require_matching(mask: View, shape: Shape, array: View) -> None:
    message = "a mask of shape {} does not match an array of shape {}"
    require(are_same_shape(shape, mask.shape), IndexError, message, mask.shape, array.shape)


def _without_masks(array: View, keys: list[Any]) -> tuple[View, list[Any]]:
    """Each mask becomes the indices of its true elements. One of rank 0 gets an axis to index."""
    plain, axis = list[Any](), 0
    for key in keys:
        if not _is_mask(key):
            plain, axis = [*plain, key], axis + (key is not None)
            continue
        mask = key if key.ndim else key[None]
        array = array if key.ndim else expand_dims(array, axis)
        _require_matching(mask, array.shape[axis : axis + mask.ndim], array)
        plain, axis = [*plain, *nonzero(mask)], axis + mask.ndim
    return array, plain


@dataclass(frozen=True)
class _Picked:
    """Integer arrays, which broadcast to `shape`, index some `axes` of a view."""

    view: View
    axes: list[int]
    indices: list[Any]
    shape: Shape
    place: int  # of their shape's first axis, in the result

    @staticmethod
    def of(array: View, keys: list[Any], are_together: bool) -> _Picked:
        array, keys = _without_masks(array, keys)
        axes = [k for k, key in enumerate(keys) if not (key is None or isinstance(key, slice))]
        view = array[(*(slice(None) if k in axes else key for k, key in enumerate(keys)), ...)]
        indices = [keys[axis] for axis in axes]
        shape = common_shape(list(map(shape_of, indices)), IndexError)
        return _Picked(view, axes, indices, shape, axes[0] if are_together else 0)

    @property
    def others(self) -> Shape:
        return tuple(n for axis, n in enumerate(self.view.shape) if axis not in self.axes)

    def in_result(self, picked: Any, others: Any) -> tuple[Any, ...]:
        return (*others[: self.place], *picked, *others[self.place :])

    def locator(self) -> Callable[[Index], Callable[[Index], Index]]:
        """From an index of `shape`, and then one of the other axes, to the view's own index."""
        read = reader(self.indices, self.shape)

        def located(index: Index) -> Callable[[Index], Index]:
            given = zip(self.axes, read(index), strict=True)
            found = {axis: self.view.position(key, axis, wraps=True) for axis, key in given}

            def whole(others: Index) -> Index:
                rest = iter(others)
                return [found.get(axis) or next(rest) for axis in range(self.view.ndim)]

            return whole

        return located

    def gathered(self) -> Any:
        locate, start, stop = self.locator(), self.place, self.place + len(self.shape)

        def value_at(index: Index) -> Any:
            return element(self.view, locate(index[start:stop])([*index[:start], *index[stop:]]))

        return computed_or_scalar(self.in_result(self.shape, self.others), self.view.type, value_at)

    def scatter(self, values: list[Any], combine: Callable[..., Any]) -> None:
        """Indices may repeat, so they are taken in order. All are checked first."""

        def apart(value: Any) -> Any:
            return copied(as_array(value)) if isinstance(value, ArrayOperators) else value

        locate = replace(self, indices=list(map(apart, self.indices))).locator()
        read = reader(list(map(apart, values)), self.in_result(self.shape, self.others))

        def check(index: Index) -> None:
            locate(index)

        def write(index: Index) -> None:
            whole = locate(index)

            def one(others: Index) -> None:
                at = whole(others)
                old = partial(element, self.view, at)
                store(self.view, at, combine(old, *read(self.in_result(index, others))))

            machine().each(self.others, one) if self.others else one([])

        machine().each(self.shape, check)
        _in_order(self.shape, [], write)


def _in_order(shape: Shape, outer: list[Expr], body: Callable[[Index], None]) -> list[Expr]:
    if shape:
        machine().fold(
            size_expr(shape[0]), [], lambda k, _: _in_order(shape[1:], [*outer, k], body)
        )
    else:
        body(outer)
    return []


def select(array: View, key: Any) -> Any:
    keys, are_together = _keys(array, key)
    if not any(map(_is_mask, keys)) or (found := _masked(array, keys, are_together)) is None:
        return _Picked.of(array, keys, are_together).gathered()
    if (origin := machine().origin_of_selection()) is None:
        return Marks.of(found.mask).gathered(found.whole)
    return Selection(copied(found.whole), copied(found.mask), frozenset([origin]))


def assign_selected(array: View, key: Any, value: Any) -> None:
    array = View(**vars(as_target(array)))  # A slice of `x.flat` would be a copy.
    keys, are_together = _keys(array, key)
    masks = [place for place, each in enumerate(keys) if _is_mask(each)]
    found = _masked(array, keys, are_together) if masks else None
    if is_number(value) and masks and sum(isinstance(each, View) for each in keys) == 1:
        found = _with_mask_first(array, keys, masks[0])
    if found is None:
        picked = _Picked.of(array, keys, are_together)
        source = as_source(value, array, len(picked.shape) + len(picked.others))
        picked.scatter([source], lambda _, new: new)
        return
    if found.mask.ndim == array.ndim and isinstance(value, ArrayOperators) and value.ndim > 1:
        fail(TypeError, f"a store under a mask takes an array of rank 0 or 1, not {value.ndim}")
    source = as_source(value, array, found.ndim)
    if isinstance(source, View) and source.ndim == found.ndim:
        Marks.of(found.mask).scatter(found.whole, copied(source))
    else:
        assign(found.whole, found.beside(source), found.wide_mask)


ARRAYS.update(select=select, assign_selected=assign_selected, assign=assign)


def update_at(ufunc: np.ufunc, a: Any, indices: Any, /, *b: Any) -> None:
    keys, are_together = _keys(as_target(a), indices)
    values = list(map(operand, b))
    function = on_numbers(ufunc, loop_types(ufunc, [a, *values], [None]))
    _Picked.of(a, keys, are_together).scatter(values, lambda old, *new: function(old(), *new)[0])


@implements("take", "take")
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None) -> Any:
    array = ravel(a) if axis is None else as_array(a)
    axis, key = axis_in(0 if axis is None else axis, array.ndim), _as_key(indices)
    return into(out, select(array, along(axis, as_array(key, I64) if _is_mask(key) else key)))


def _repeating(values: Any, target: View, shape: Shape, store: Callable[[View], None]) -> None:
    """Stores the values, repeated up to a shape, unless there are none."""
    source = as_array(values, as_target(target).type)
    machine().when(truth(source.size > 0), lambda: store(resize(source, shape)))


@implements("put", "put")
def _put(a: Any, ind: Any, v: Any) -> None:
    keys = ravel(_as_key(ind))
    keys = as_array(keys, I64) if _is_mask(keys) else keys
    _repeating(v, a, keys.shape, lambda values: assign_selected(a.flat, keys, values))


@implements("putmask")
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    if isinstance(values, View) and not np.can_cast(np.dtype(values.dtype), as_target(a).dtype):
        fail(TypeError, f"cannot cast {values.type} to {a.type} by the rule 'safe'")
    marks = as_array(mask, BOOL).reshape(as_target(a).shape)
    _repeating(values, a, a.shape, lambda own: assign(a, own, marks))


def _keys_along(array: View, indices: Any, axis: Any) -> tuple[Any, ...]:
    own, given = axis_in(axis, array.ndim), as_array(indices)
    if given.ndim != array.ndim or not given.type.is_int:
        fail(ValueError, "`indices` must be integers, and have the rank of the array")
    lines = (arange(n)[(..., *[None] * (array.ndim - k - 1))] for k, n in enumerate(array.shape))
    return tuple(given if k == own else line for k, line in enumerate(lines))


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, axis = (ravel(arr), 0) if axis is None else (as_array(arr), axis)
    return select(array, _keys_along(array, indices, axis))


@implements("put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    assign_selected(arr, _keys_along(as_target(arr), indices, axis), values)


@implements("unravel_index")
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    sizes = checked_shape(shape)

    def along_axis(axis: int, position: Any) -> Any:
        flat, size = cast(position, I64).expr, size_expr(math.prod(sizes))
        message = "index {} is out of bounds for an array of size {}"
        require((flat >= 0) & (flat < size), ValueError, message, weak(flat), weak(size))
        return weak(unravelled(flat, size_exprs(sizes))[axis])

    return tuple(mapped(partial(along_axis, axis), I64, indices) for axis in range(len(sizes)))
