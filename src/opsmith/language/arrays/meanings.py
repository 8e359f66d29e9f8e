"""What a call means if it is to NumPy, if it is given arrays, or if it follows NumPy's rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...ir.expr import Expr
from ...ir.types import BOOL, I64
from .. import builtin, maths, reductions
from ..array_operators import ArrayOperators
from ..dtypes import DType, element_type, find_dtype
from ..errors import Mistake
from ..loops import ListOfRows, Range, foreach
from ..machine import follows_numpy, require
from ..number import Number, are_python, class_in_python, is_number, truth, weak
from ..sequences import count_of
from ..tensor import View
from . import reducing
from .broadcasting import mapped
from .core import as_array, cast, common_type_of, operand, type_in
from .elementwise import rounded
from .indexing import update_at
from .kernels import KERNELS
from .methods import Method, item, operate
from .products import outer
from .registry import BY_NAME, FUNCTIONS, checking_arguments
from .scanning import scan
from .ufuncs import apply

Function = Callable[..., Any]

# The ufunc that stands behind each of Python's operators.
UFUNC_NAMES: dict[Function, str] = {
    getattr(operator, name): ufunc
    for name, ufunc in zip(
        """add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor eq ne lt le gt ge
        neg pos invert abs matmul""".split(),
        """add subtract multiply divide floor_divide remainder power left_shift right_shift
        bitwise_and bitwise_or bitwise_xor equal not_equal less less_equal greater greater_equal
        negative positive invert absolute matmul""".split(),
        strict=True,
    )
} | {abs: "absolute", pow: "power", divmod: "divmod"}

_UFUNC_METHODS: dict[str, Function] = {
    "reduce": reducing.reduce,
    "accumulate": reducing.accumulate,
    "reduceat": reducing.reduce_at,
    "outer": outer,
    "at": update_at,
}
_OF_ROWS: dict[Function, Function] = {
    sum: lambda a, start=0: operate(
        "add", start, reducing.sum_of(a, 0, a.dtype if a.type.kind else None)
    ),
    any: lambda a: item(reducing.any_of(a, 0)),
    all: lambda a: item(reducing.all_of(a, 0)),
}
_OF_FLOATS = {
    getattr(maths, name)
    for name in """exp exp2 expm1 log log2 log1p log10 sqrt rsqrt cbrt sin cos tan tanh sinh cosh
    asin acos atan asinh acosh atanh atan2 hypot erf erfc gamma lgamma sigmoid fma pow""".split()
}
_AS_NUMPY = {
    getattr(maths, name): getattr(np, name)
    for name in "floor ceil round minimum maximum where isnan isinf isfinite".split()
}
_OUTSIDE = "Call it outside the operator, and pass its result in."
_ADVICE = {
    "numpy.random": "Use om.random_uniform or om.random_normal, or pass the numbers in.",
    "numpy.fft": _OUTSIDE,
    "numpy.linalg": _OUTSIDE,
}


def goes_to_numpy(*operands: Any) -> bool:
    """Whether an operator on these follows NumPy's rules."""
    if any(isinstance(value, ArrayOperators) for value in operands):
        return True
    return follows_numpy() and all(map(is_number, operands)) and not are_python(*operands)


class PythonReduction(reductions.Reduction):
    """Python's `sum`, `min` or another over a generator, whose terms keep NumPy's types."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "")
        self._terms: list[Any] = []
        self._knows_first = True

    def as_term(self, value: Any) -> Any:
        if isinstance(value, ArrayOperators) and self.name in ("sum", "prod"):
            return value
        self._terms.append(value)
        return super().as_term(value)

    def in_turn(self, term: Any, is_first: Expr | None) -> Any:
        """Python's `min` and `max` pass over any NaN but a first one."""
        if not (self.needs_terms and isinstance(term, Number) and term.type.is_float):
            return term
        self._knows_first &= is_first is not None
        if is_first is None:
            return term
        return maths.where(maths.isnan(term) & Number([~is_first]), self.identity(term), term)

    def fold(self, terms: list[Any]) -> Any:
        if any(isinstance(term, ArrayOperators) for term in terms):
            ufunc, start = ("add", 0) if self.name == "sum" else ("multiply", 1)
            return reduce(partial(operate, ufunc), terms, start)
        return reductions.Reduction(self.name, "").fold(terms)

    def finished(self, result: Any) -> Any:
        if not self._knows_first:
            message = (
                f"{self.name} met NaN in a filtered or nested generator; use np.nan{self.name}"
            )
            require(truth(~maths.isnan(result)), NotImplementedError, message)
        if not is_number(result) or are_python(*self._terms) or self.name in ("any", "all"):
            return result
        return cast(result, common_type_of(*self._terms, *[0] * (not self.needs_terms)))


def is_function(value: Any) -> bool:
    """Whether it is something to call, rather than a class or a dtype."""
    return callable(value) and not isinstance(value, type | DType)


def _package(function: Any) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]


def meaning(function: Any, args: list[Any]) -> Function | None:
    """What to call in the function's place, or None if the usual rules apply."""
    if isinstance(function, Method) or function is scan:
        return function  # type: ignore[no-any-return]
    is_named = isinstance(function, DType) or hasattr(function, "__name__")
    if not (is_named and callable(function) and isinstance(function, Hashable)):
        return None
    if isinstance(function, DType) or (
        isinstance(function, type) and issubclass(function, np.generic)
    ):
        return _cast_to(function, args)
    if _package(function) == "numba" and getattr(function, "__name__", "") == "prange":
        return lambda *bounds: foreach(Range.of(*bounds))
    if function is isinstance and follows_numpy():
        return _isinstance
    if function is hasattr and args and isinstance(args[0], ArrayOperators | Number):
        return lambda value, name: hasattr(_class_of(value), name)
    if function is type and len(args) == 1 and follows_numpy():
        return _class_of
    if found := _numpy_meaning(function):
        return found
    if args and isinstance(args[0], ListOfRows) and function in (len, min, max, *_OF_ROWS):
        return partial(_of_list, function)
    if function in UFUNC_NAMES and args and goes_to_numpy(*args):
        return partial(operate, UFUNC_NAMES[function])
    if any(isinstance(arg, ArrayOperators) for arg in args):
        return _on_arrays(function, args)
    return _on_scalars(function, args) if follows_numpy() else None


def _of_list(function: Any, items: ListOfRows) -> Any:
    if function is len:
        return items.length
    rows = items.rows()
    result = (_on_arrays(function, [rows]) or function)(rows)
    if not is_number(result):
        return result
    is_item = function in (min, max) or (function is sum and rows.type is not BOOL)
    return items.as_item(result) if is_item else item(result) if items.holds_python else result


def _class_of(value: Any) -> Any:
    """The one that it would have in Python."""
    if isinstance(value, Number):
        return class_in_python(value)
    if isinstance(value, ArrayOperators):
        return np.ndarray
    return (
        list
        if isinstance(value, list | ListOfRows)
        else range
        if type(value) is Range
        else type(value)
    )


def _isinstance(value: Any, classes: Any) -> bool:
    return issubclass(_class_of(value), classes) or isinstance(value, classes)


def _cast_to(dtype: Any, args: list[Any]) -> Function | None:
    takes_array = any(isinstance(arg, ArrayOperators | tuple | list) for arg in args)
    if len(args) != 1 or not find_dtype(dtype) or not (takes_array or follows_numpy()):
        return None
    type = element_type(dtype)
    return (lambda a: operand(as_array(a, type))) if takes_array else partial(cast, type=type)


def _numpy_meaning(function: Any) -> Function | None:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    if isinstance(function, np.ufunc) and name in KERNELS and getattr(np, name, None) is function:
        return checking_arguments(f"np.{name}", partial(apply, getattr(np, name)))
    if isinstance(owner, np.ufunc) and _numpy_meaning(owner) and name in _UFUNC_METHODS:
        label = f"np.{owner.__name__}.{name}"
        return checking_arguments(label, partial(_UFUNC_METHODS[name], owner))
    if isinstance(function, np.ufunc) and name in _SPECIAL:
        return partial(_of_floats, _SPECIAL[name])
    if (
        isinstance(function, np.ufunc)
        or isinstance(owner, np.ufunc)
        or _package(function) == "numpy"
    ):
        raise unsupported(function)
    return None


# The ufuncs of scipy.special that the language has.
_SPECIAL = {
    "erf": maths.erf,
    "erfc": maths.erfc,
    "gamma": maths.gamma,
    "gammaln": maths.lgamma,
    "expit": maths.sigmoid,
}


def unsupported(function: Any) -> Mistake:
    module, name = getattr(function, "__module__", None) or "", function.__name__
    chapter = next((chapter for chapter in _ADVICE if module.startswith(chapter)), "")
    prefix = f"np{chapter.removeprefix('numpy')}." if hasattr(np, name) or chapter else ""
    remedy = _ADVICE.get(chapter, _OUTSIDE)
    return Mistake(f"{prefix}{name} does not work in an operator", remedy)


def _of_floats(function: Function, *args: Any) -> Any:
    type = common_type_of(*map(operand, args), 0.0)
    return mapped(lambda *numbers: function(*(cast(x, type) for x in numbers)), type, *args)


def _on_arrays(function: Any, args: list[Any]) -> Function | None:
    if function in _OF_FLOATS:
        return partial(_of_floats, function)
    if function in _AS_NUMPY:
        return _numpy_meaning(_AS_NUMPY[function])
    if isinstance(function, reductions.Reduction):
        return BY_NAME[function.name]
    if function is len and not isinstance(args[0], View):
        return lambda a: a.shape[0]
    if function in (min, max) and len(args) == 1 and args[0].ndim == 1:
        return partial(_extreme_item, function)
    if function in _OF_ROWS:
        return _OF_ROWS[function]
    if function in (int, float, complex, bool, round, min, max) or _package(function) == "math":
        if all(not arg.ndim for arg in args if isinstance(arg, ArrayOperators)):
            return lambda *own: _as_python(function, *map(operand, own))
        if hasattr(np, name := function.__name__) and function not in (int, float, complex, bool):
            instead = {"min": "minimum", "max": "maximum"}.get(name, name)
            raise Mistake(f"{name} takes numbers, not arrays", f"Use np.{instead}.")
    return None


def _extreme_item(function: Any, array: Any) -> Any:
    """Python's own passes over any NaN but a first one."""
    if not array.type.is_float:
        return BY_NAME[function.__name__](array)
    found, first = BY_NAME[f"nan{function.__name__}"](array), as_array(array)[0]
    return cast(maths.where(maths.isnan(first), first, found), array.type)


def _as_python(function: Any, *args: Any) -> Any:
    found = _on_scalars(function, list(args)) or builtin.meaning(function, list(args))
    assert found is not None
    return found(*args)


def _on_scalars(function: Any, args: list[Any]) -> Function | None:
    """Python's own functions, as they treat NumPy's scalars."""
    items = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
    if not count_of(items) or not all(map(is_number, items)):
        return None
    if function in (min, max) and not builtin.is_compile_time(items):
        return lambda *_: reduce(partial(_extreme, function), items)
    if function in (min, max):
        return function  # type: ignore[no-any-return]
    if items is not args:
        fold = {sum: (0, "add"), math.prod: (1, "multiply")}.get(function)
        if fold and not are_python(*items):
            return lambda _: reduce(partial(operate, fold[1]), items, fold[0])
        return None
    if are_python(*args):
        return None
    if function is round:
        return lambda x, *digits: rounded(x, *digits) if digits else _whole(x)
    if _package(function) == "math" and (own := builtin.meaning(function, args)):
        return lambda *given: own(*map(item, map(_as_scalar, given)))
    return None


def _as_scalar(value: Any) -> Number:
    return cast(value, type_in(value))


def _whole(x: Any) -> Number:
    return weak(cast(maths.round(x), I64).expr)


def _extreme(function: Any, a: Any, b: Any) -> Any:
    """The first, unless the second is beyond it."""
    if are_python(a, b):
        return maths.where(b < a if function is min else b > a, b, a)
    type = common_type_of(a, b)
    if type.is_int and (are_python(a) or are_python(b)):
        # The result must fit the dtype, but one of Python's ints that loses need not.
        typed, own = (b, a) if are_python(a) else (a, b)
        wins = operate("less" if function is min else "greater", own, typed)
        return cast(maths.where(wins, cast(maths.where(wins, own, 0), type), typed), type)
    if type.is_int:
        return cast((maths.minimum if function is min else maths.maximum)(a, b), type)
    is_beyond = operate("less" if function is min else "greater", b, a)
    return cast(maths.where(is_beyond, cast(b, type), cast(a, type)), type)
