"""The elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir.types import BOOL, I64, Kind, Type
from .. import maths
from ..dtypes import DTYPES, finfo
from ..machine import differentiates, require
from ..number import Number, are_python, as_number, is_literal, known_integer, truth
from ..tensor import View
from .assignment import into
from .broadcasting import mapped
from .compaction import nonzero
from .core import (
    are_same_shape,
    as_array,
    as_typed,
    cast,
    common_type_of,
    copied,
    fail,
    operand,
    standing_for_view,
    type_in,
)
from .rearranging import is_known
from .reducing import all_of
from .registry import implements
from .ufuncs import apply


@implements("where")
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None or y is None:
        if x is not y:
            fail(ValueError, "either both or neither of x and y should be given")
        return nonzero(condition)
    x, y = operand(x), operand(y)
    type = common_type_of(x, y)

    def wrapped(value: Any) -> Number:
        return cast(as_typed(value), type)

    result = mapped(lambda on, a, b: maths.where(on, wrapped(a), wrapped(b)), type, condition, x, y)
    return as_array(result) if isinstance(result, Number) else result


@implements("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = [*map(operand, choicelist), operand(default)]
    if len(condlist) != len(choicelist):
        fail(ValueError, "list of cases must be same length as list of conditions")
    result = cast(0, common_type_of(*choices))
    for condition, choice in reversed(list(zip([*condlist, True], choices, strict=True))):
        result = where(condition, choice, result)
    return result


@implements("choose", "choose")
def _choose(a: Any, choices: Any) -> Any:
    options = list(map(operand, choices))
    type = common_type_of(*options)
    if type_in(operand(a)).kind > Kind.INT:
        fail(TypeError, "np.choose takes integers to choose by")

    def chosen(key: Any, *values: Any) -> Any:
        own = cast(key, I64)
        require(truth((own >= 0) & (own < len(values))), ValueError, "invalid choice {}", own)
        result = cast(values[0], type)
        for position, value in enumerate(values):
            result = maths.where(own == position, cast(value, type), result)
        return result

    return mapped(chosen, type, a, *options)


@implements("clip", "clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    result = operand(a)
    type = type_in(result)
    result = cast(result, type) if are_python(result) else result
    for ufunc, *given in (np.maximum, a_min, min), (np.minimum, a_max, max):
        for limit in (operand(each) for each in given if each is not None):
            before = result
            result = apply(ufunc, before, _within(type, limit, is_lower=ufunc is np.maximum))
            if differentiates() and type_in(result).is_float:
                result = mapped(_unless_equal, type_in(result), result, before)
    return into(out, copied(result) if result is a and isinstance(a, View) else result)


def _unless_equal(clipped: Any, before: Any) -> Any:
    """A value at a limit keeps its whole gradient, as in PyTorch's clamp."""
    return maths.where(clipped == before, cast(before, clipped.type), clipped)


def _within(type: Type, limit: Any, is_lower: bool) -> Any:
    """One of Python's ints may be a limit that the dtype cannot pass."""
    if not (type.is_int and are_python(limit) and type_in(limit).is_int):
        return limit
    if is_lower:
        return maths.maximum(limit, type.lowest)
    return maths.minimum(limit, min(type.highest, I64.highest))


@implements("round around", "round")
def rounded(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    type, places = type_in(operand(a)), known_integer(decimals, "the number of decimals")
    if type.is_int and places >= 0:
        return into(out, apply(np.positive, a))
    if not places:
        return apply(np.rint, a, out=out)
    scale, undo = (np.multiply, np.divide) if places > 0 else (np.divide, np.multiply)
    factor = 10.0 ** abs(places)
    result = apply(undo, apply(np.rint, apply(scale, a, factor)), factor)
    return into(out, mapped(lambda x: x, type, result))


@implements("fix")
def _fix(x: Any, out: Any = None) -> Any:
    return apply(np.trunc, x, out=out)


def _part(name: str, val: Any) -> Any:
    value = val if isinstance(val, View) else operand(val)
    if isinstance(value, Number) or is_literal(value):
        return getattr(value, name) if are_python(value) else _part_of(name, value)
    if name == "real" and type_in(value).kind is not Kind.COMPLEX:
        return value
    part = mapped(partial(_part_of, name), type_in(value).component, value)
    return standing_for_view(part, f"the .{name} of an array") if isinstance(part, View) else part


def _part_of(name: str, x: Any) -> Number:
    return cast(getattr(as_number(x), name), type_in(x).component)


real = implements("real")(partial(_part, "real"))
imag = implements("imag")(partial(_part, "imag"))


implements("isreal")(lambda x: apply(np.equal, imag(x), 0))
implements("iscomplex")(lambda x: apply(np.not_equal, imag(x), 0))


@implements("angle")
def _angle(z: Any, deg: Any = False) -> Any:
    value = operand(z)
    radians = apply(
        np.arctan2, imag(value) if type_in(value).kind is Kind.COMPLEX else 0, real(value)
    )
    return apply(np.multiply, radians, 180 / math.pi) if deg else radians


@implements("sinc")
def _sinc(x: Any) -> Any:
    angle = apply(np.multiply, math.pi, x)
    return mapped(lambda y: maths.where(y == 0, 1, maths.sin(y) / y), type_in(angle), angle)


@implements("nan_to_num")
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    type = type_in(operand(x))
    if type.kind < Kind.FLOAT:
        return mapped(lambda own: own, type, x)
    largest = finfo(DTYPES[type]).max
    low, high = -largest if neginf is None else neginf, largest if posinf is None else posinf

    def finite(part: Number) -> Any:
        limited = maths.where(part == math.inf, high, maths.where(part == -math.inf, low, part))
        return cast(maths.where(maths.isnan(part), nan, limited), part.type)

    return mapped(lambda z: Number([finite(Number([p])).expr for p in as_number(z).parts]), type, x)


for _name, _infinity in ("isposinf", math.inf), ("isneginf", -math.inf):
    implements(_name)(
        partial(lambda limit, x, out=None: apply(np.equal, x, limit, out=out), _infinity)
    )


@implements("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    b = operand(b)
    if type_in(b).kind < Kind.FLOAT:
        b = apply(np.multiply, b, 1.0) if not are_python(b) else b * 1.0
    size = abs(b) if are_python(b) else apply(np.absolute, b)
    limit = (
        atol + rtol * size
        if are_python(size)
        else apply(np.add, atol, apply(np.multiply, rtol, size))
    )
    is_near = apply(np.less_equal, apply(np.absolute, apply(np.subtract, a, b)), limit)

    def is_close(near: Number, same: Number, x: Any, y: Any) -> Any:
        both_nan = maths.isnan(x) & maths.isnan(y) & cast(equal_nan, BOOL)
        return near & maths.isfinite(y) | same | both_nan

    return mapped(is_close, BOOL, is_near, apply(np.equal, a, b), a, b)


@implements("allclose")
def _allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return Number(all_of(_isclose(a, b, rtol, atol, equal_nan)).parts, weak=True)


@implements("array_equal")
def _array_equal(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    if not is_known(are_same_shape(a.shape, b.shape), "whether the shapes agree"):
        return False
    return Number(all_of(apply(np.equal, a, b)).parts, weak=True)


@implements("polyval")
def _polyval(p: Any, x: Any) -> Any:
    points = as_array(x)
    result = mapped(lambda _: False, points.type, points)
    for coefficient in as_array(p):
        result = apply(np.add, apply(np.multiply, result, points), coefficient)
    return result
