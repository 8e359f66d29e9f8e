"""Ranges that the simulator draws. They add nothing to the program."""

from __future__ import annotations

from typing import Any

from .errors import Mistake, NeedsConstant
from .machine import machine
from .number import Number, describe

_MOST = 1023


def _checked(id: Any) -> int:
    if isinstance(id, Number) and not id.expr.is_const:
        raise NeedsConstant("a range's id", id.expr.depends)
    value = id.expr.value if isinstance(id, Number) else id
    if type(value) is not int or not 0 <= value <= _MOST:
        got = value if type(value) is int else describe(id)
        raise Mistake(f"a range's id is an int from 0 to {_MOST}, not {got}", "Choose another.")
    return value


def trace_start(id: int) -> None:
    """Start a range of lines, which `opsmith simulate` shows on its own row of the timeline."""
    machine().start_range(_checked(id))


def trace_stop(id: int) -> None:
    """End the range that `trace_start(id)` began in the same block."""
    machine().stop_range(_checked(id))
