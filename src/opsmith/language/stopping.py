"""`om.stop_gradient`."""

from __future__ import annotations

import copy
from typing import Any

from ..ir import expr as ir
from ..ir.types import Kind
from .array_operators import ArrayOperators
from .arrays.broadcasting import mapped
from .arrays.core import as_array
from .errors import Mistake
from .gradients import as_if
from .loops import ListOfRows
from .number import Number
from .vector import Vector, in_each_lane


def stop_gradient(value: Any) -> Any:
    """A number, or a copy of an array, that a derivative takes for a constant."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(stop_gradient, value))
    if isinstance(value, list):
        return list(map(stop_gradient, value))
    if isinstance(value, dict):
        return {key: stop_gradient(item) for key, item in value.items()}
    if isinstance(value, ListOfRows):
        raise Mistake("om.stop_gradient cannot take a list of run-time length", "Stack it first.")
    if isinstance(value, ArrayOperators):
        stopped = mapped(stop_gradient, value.type, value)
        return stopped if value.ndim else as_array(stopped, value.type)
    if isinstance(value, Vector):
        return in_each_lane(stop_gradient, [value])
    if not isinstance(value, Number):  # Outside an operator, only a graph has a derivative.
        return value._stopped() if hasattr(value, "_stopped") else copy.copy(value)
    still, parts = copy.copy(value), value.parts
    if value.type.kind >= Kind.FLOAT:
        still.parts = tuple(as_if(parts, lambda: [ir.const(0, part.type) for part in parts]))
    return still
