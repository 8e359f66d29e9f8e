"""Calls of NumPy's ufuncs. NumPy itself says which types each one computes in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.evaluate import numpy_dtype
from ...ir.types import BOOL, I64, Kind, Type
from ..array_operators import ArrayOperators
from ..dtypes import element_type
from ..machine import require
from ..maths import where as choose
from ..number import are_python, is_literal
from .assignment import as_target, update
from .broadcasting import mapped
from .complex_kernels import COMPLEX_KERNELS
from .core import are_same_shape, as_typed, asking_numpy, cast, dtype_of, fail, operand, type_in
from .kernels import COMPARISONS, KERNELS
from .selections import Selection


def loop_types(
    ufunc: np.ufunc,
    inputs: list[Any],
    outs: list[Any],
    dtype: Any = None,
    casting: str = "same_kind",
) -> list[Type]:
    """The types of its inputs, and then of its results."""
    given = (*map(dtype_of, inputs), *(out if out is None else dtype_of(out) for out in outs))
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        wanted = numpy_dtype(element_type(dtype))
        options["signature"] = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    if all(isinstance(each, type) for each in given[: ufunc.nin]):
        given = tuple(np.dtype(each) if isinstance(each, type) else each for each in given)
    return list(map(element_type, asking_numpy(ufunc.resolve_dtypes, given, **options)))


def on_numbers(ufunc: np.ufunc, types: list[Type]) -> Callable[..., list[Any]]:
    """The ufunc as a function of numbers, which gives a list of its results."""
    kernel, is_comparison = KERNELS[ufunc.__name__], ufunc.__name__ in COMPARISONS
    if types[0].kind is Kind.COMPLEX:
        kernel = COMPLEX_KERNELS.get(ufunc.__name__, kernel)

    def as_input(value: Any, type: Type) -> Any:
        if is_comparison and type.is_int and are_python(value) and not _is_huge(value):
            return cast(value, I64)  # It is compared as it is, even if it does not fit.
        return cast(value, type)

    def function(*values: Any) -> list[Any]:
        results = kernel(*map(as_input, values, types))
        results = results if isinstance(results, tuple) else [results]
        return list(map(cast, map(as_typed, results), types[ufunc.nin :]))

    return function


def _is_huge(value: Any) -> bool:
    return is_literal(value) and not I64.lowest <= value <= I64.highest


def apply(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        fail(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} inputs, not {len(args)}")
    inputs = list(map(operand, args[: ufunc.nin]))
    outs = list(args[ufunc.nin :] or (out if isinstance(out, tuple) else [out]))
    outs += [None] * (ufunc.nout - len(outs))
    types = loop_types(ufunc, inputs, outs, dtype, casting)
    function = on_numbers(ufunc, types)
    for value, type in zip(inputs, types, strict=False):
        if not isinstance(value, ArrayOperators) and ufunc.__name__ not in COMPARISONS:
            cast(value, type)  # One that does not fit is an error before anything is written.
    if ufunc is np.power and isinstance(inputs[1], Selection) and types[1].kind is Kind.INT:
        inputs[1] = _zero_elsewhere(inputs[1])
    if targets := [as_target(target) for target in outs if target is not None]:
        if len(targets) < len(outs):
            fail(TypeError, f"in an operator, {ufunc.__name__}() takes all its outputs or none")
        for other in targets[1:]:
            same = are_same_shape(other.shape, targets[0].shape)
            require(
                same, ValueError, "the outputs have shapes {} and {}", targets[0].shape, other.shape
            )
        update(targets, function, inputs, where)
        return tuple(targets) if targets[1:] else targets[0]
    results = tuple(
        mapped(lambda *values, k=k: function(*values)[k], type, *inputs)
        for k, type in enumerate(types[ufunc.nin :])
    )
    return results if results[1:] else results[0]


def _zero_elsewhere(exponents: Selection) -> Selection:
    """A negative exponent that is left out must not raise."""
    whole, mask = exponents.whole, exponents.wide_mask
    kept = mapped(lambda on, x: choose(cast(on, BOOL), x, False), type_in(whole), mask, whole)
    return exponents.with_whole(kept)
