"""What Python's built-in and `math` functions mean in a kernel."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from types import BuiltinFunctionType
from typing import Any, cast

import numpy as np

from ..ir import expr as ir
from ..ir.evaluate import numpy_dtype
from ..ir.types import C128, F64, I64
from . import maths, reductions
from .arithmetic import unified_floats
from .array_operators import ArrayOperators
from .dtypes import DType, find_dtype
from .errors import Mistake
from .loops import Items, ListOfRows, Range, as_range
from .machine import require
from .number import (
    Number,
    NumberType,
    as_number,
    boolean,
    convert,
    is_literal,
    parts_as,
    truth,
    type_of,
)
from .tensor import View
from .vector import Vector, has_vector, in_each_lane

Function = Callable[..., Any]


def _int(x: Any = 0) -> Any:
    return convert(x, NumberType(I64, True))


def _float(x: Any = 0.0) -> Any:
    return convert(x, NumberType(F64, True))


def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return convert(real, NumberType(C128, True))
    parts = unified_floats(real, imag)
    return Number([parts_as(part, part.type.component)[0] for part in parts], parts[0].weak)


def _whole(rounding: Function) -> Function:
    """Python gives an int. A typed float stays one, so that infinity and NaN survive."""
    return lambda x: _int(rounding(x)) if type_of(x).weak else rounding(x)


def _length(x: Any) -> Any:
    if isinstance(x, Range):
        return maths.maximum(x.count, 0)
    if isinstance(x, View) and not x.shape:
        raise Mistake("a tensor of rank 0 has no length", "Read its element with x[()].")
    return x.shape[0] if isinstance(x, View) else len(x)


def _zip(*sequences: Any, strict: bool = False) -> Any:
    found = [steps for steps in map(as_range, sequences) if steps is not None]
    if len(found) < len(sequences):
        return zip(*sequences, strict=strict)
    lengths = tuple(map(_length, found))
    if strict:
        same = ir.all_of(truth(length == lengths[0]) for length in lengths)
        require(same, ValueError, "zip() is given lengths {}", lengths)
    return Items(
        0,
        reduce(maths.minimum, lengths),
        1,
        lambda k: tuple(s.at(as_number(k).expr) for s in found),
    )


def _enumerate(sequence: Any, start: Any = 0) -> Any:
    steps = as_range(sequence)
    if steps is None:
        return enumerate(sequence, start)
    return Items(0, steps.count, 1, lambda k: (start + k, steps.at(as_number(k).expr)))


def _round(x: Any, digits: Any = None) -> Any:
    if digits is not None:
        raise Mistake("round takes no digits in an operator", "Scale it: round(x * 100) / 100.")
    return _whole(maths.round)(x)


def _extreme(pick: Function) -> Function:
    return lambda *values: reduce(pick, values[0] if len(values) == 1 else values)


def _log(x: Any, base: Any = None) -> Any:
    return maths.log(x) if base is None else maths.log(x) / maths.log(base)


def _hypot(*coordinates: Any) -> Any:
    return reduce(maths.hypot, coordinates) if coordinates[1:] else maths.hypot(sum(coordinates), 0)


def _bool(x: Any) -> Any:
    return boolean(truth(x), is_python=True)


def _predicate(test: Function) -> Function:
    """Python's own gives a Python bool."""
    return lambda x: _bool(test(x))


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Number):
        if not value.is_python and isinstance(numpy_dtype(value.type).type(0), classes):
            return True
        value = (False, 0, 0.0, 0j)[value.type.kind]
    elif type(value) is Range:
        value = range(0)
    return isinstance(value, classes)


# These apply when an argument is a run-time value; otherwise Python's own function does.
_RUN_TIME: dict[Any, Function] = {
    abs: abs,
    bool: _bool,
    int: _int,
    float: _float,
    complex: _complex,
    len: _length,
    min: _extreme(maths.minimum),
    max: _extreme(maths.maximum),
    sum: sum,
    any: lambda values: reduce(operator.or_, map(_bool, values), False),
    all: lambda values: reduce(operator.and_, map(_bool, values), True),
    pow: operator.pow,
    divmod: lambda a, b: (a // b, a % b),
    round: _round,
    range: Range.of,
    reversed: lambda x: tuple(reversed(x)) if (steps := as_range(x)) is None else steps.backwards(),
    zip: _zip,
    enumerate: _enumerate,
    isinstance: _isinstance,
    itertools.repeat: lambda item, times: Items(0, times, 1, lambda _: item),
    math.fabs: lambda x: abs(unified_floats(x)[0]),
    math.log: _log,
    math.hypot: _hypot,
    math.dist: lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
    math.degrees: lambda x: unified_floats(x)[0] * (180 / math.pi),
    math.radians: lambda x: unified_floats(x)[0] * (math.pi / 180),
    math.prod: math.prod,
    **{getattr(math, name): _whole(getattr(maths, name)) for name in ("floor", "ceil", "trunc")},
    **{
        getattr(math, name): _predicate(getattr(maths, name))
        for name in ("isnan", "isinf", "isfinite")
    },
    **{
        getattr(math, name): getattr(maths, name)
        for name in """exp exp2 expm1 log2 log1p sqrt pow sin cos tan atan2
        tanh erf fma copysign fmod erfc log10 cbrt asin acos atan sinh cosh asinh acosh atanh
        gamma lgamma""".split()
        if hasattr(math, name)
    },
    **{function: function for function in (tuple, list, slice)},
    **{
        getattr(operator, name): getattr(operator, name)
        for name in """add sub mul truediv floordiv mod pow neg pos abs lt le gt
        ge eq ne and_ or_ xor invert lshift rshift""".split()
    },
}
_LANEWISE = [
    _RUN_TIME[function]
    for function in _RUN_TIME
    if function in (bool, int, float, complex, min, max, round)
    or (function.__module__ == "math" and function is not math.prod)
]
_COMPILE_TIME = {sorted, str, repr, bin, hex, ord, chr, callable, itertools.product}
_COMPILE_TIME |= {itertools.combinations, itertools.permutations}

# Over a generator, these are the reductions.
_REDUCTIONS: dict[Any, reductions.Reduction] = {
    sum: reductions.sum,
    min: reductions.min,
    max: reductions.max,
    any: reductions.any,
    all: reductions.all,
    math.prod: reductions.prod,
}


def reduction_for(function: Any) -> reductions.Reduction | None:
    if isinstance(function, reductions.Reduction):
        return function
    return _REDUCTIONS.get(function) if isinstance(function, BuiltinFunctionType) else None


def is_compile_time(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_compile_time, value))
    return not isinstance(value, Number | Vector | ArrayOperators | Range | ListOfRows | np.generic)


def reads_iterators(function: Any) -> bool:
    """Whether one of Python's functions takes all the items of an iterator that it is given."""
    return function not in (zip, enumerate, isinstance) and not is_record(function)


def is_record(value: Any) -> bool:
    """Whether it is a named tuple, or the class of one."""
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_intrinsic(function: Any) -> bool:
    """Whether `function` is one of the language's own, which run as they are."""
    module = getattr(function, "__module__", None) or ""
    if module == "collections" and is_record(getattr(function, "__self__", None)):
        return bool(function.__name__ == "_replace")
    return isinstance(function, DType) or module.startswith(__package__)


def call(function: Function, /, *args: Any, **keywords: Any) -> Any:
    """Call an intrinsic, or a `meaning`. A pure one of numbers works on each lane of a vector."""
    is_maths = isinstance(function, DType) or getattr(function, "__module__", "") == maths.__name__
    if has_vector(args) and (is_maths or function in _LANEWISE):
        return in_each_lane(partial(function, **keywords), args)
    return function(*args, **keywords)


def meaning(function: Any, args: list[Any]) -> Function | None:
    """What to call in place of a function that Python or NumPy provides, if kernels have it."""
    if isinstance(function, type) and issubclass(function, np.generic):
        return find_dtype(function)
    if isinstance(function, type) and is_record(function):
        return cast(Function, function)
    if function in (min, max) and len(args) > 1 and all(map(is_literal, args)):
        return _RUN_TIME[function]  # Python's own ignore a NaN that is not first
    if function is reversed and args and isinstance(args[0], range):
        return lambda x: x[::-1]
    known = function in _RUN_TIME
    if not is_compile_time(args):
        return _RUN_TIME[function] if known else None
    pure = getattr(function, "__module__", None) == "math" or function in _COMPILE_TIME
    return function if known or pure or isinstance(getattr(function, "__self__", 0), str) else None
