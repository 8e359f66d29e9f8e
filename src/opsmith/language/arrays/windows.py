"""The window functions of signal processing."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import F64, I64
from .. import maths
from ..machine import machine
from ..number import Number, weak
from ..tensor import View, as_size
from .core import Index, cast, computed
from .registry import implements


def _window(shape_at: Callable[..., Any], M: Any, *more: Any) -> View:  # noqa: N803
    """`shape_at` takes a position from -1 to 1."""
    count = as_size(M)

    def value_at(index: Index) -> Any:
        position = cast(2 * weak(index[0]) + 1 - count, F64) / cast(count - 1, F64)
        return maths.where(count == 1, 1.0, shape_at(position, *more))

    return computed((maths.maximum(count, 0),), F64, value_at)


def _cosines(*weights: float) -> Callable[[Number], Any]:
    return lambda x: sum(w * maths.cos(k * math.pi * x) for k, w in enumerate(weights))


def _bessel_i0(x: Number) -> Number:
    """By its power series, whose terms are all positive."""

    def step(k: Expr, state: list[Expr]) -> list[Expr]:
        ratio = x.expr / ir.cast(2 * k + 2, F64)
        return [state[0] + state[1] * ratio * ratio, state[1] * ratio * ratio]

    terms = cast(maths.minimum(abs(x), 1000), I64).expr + 30
    return Number(machine().fold(terms, [ir.const(1.0, F64)] * 2, step)[:1])


def _kaiser(x: Number, beta: Any) -> Any:
    return _bessel_i0(cast(beta, F64) * maths.sqrt(1 - x * x)) / _bessel_i0(cast(beta, F64))


implements("hanning")(partial(_window, _cosines(0.5, 0.5)))
implements("hamming")(partial(_window, _cosines(0.54, 0.46)))
implements("blackman")(partial(_window, _cosines(0.42, 0.5, 0.08)))
implements("bartlett")(partial(_window, lambda x: 1 - abs(x)))
implements("kaiser")(partial(_window, _kaiser))
