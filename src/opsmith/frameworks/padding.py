"""An operator whose late results are padded to one size, for frameworks that need fixed shapes."""

from __future__ import annotations

import copy
import numbers
import operator
from functools import partial
from typing import Any

from ..runtime.operator import Operator
from ..runtime.python_operator import PythonOperator


def padded(op: Operator, size: Any, fill_value: Any) -> Operator:
    if size is None:
        return op
    if not isinstance(op, PythonOperator):
        raise TypeError(f"{op.name}: size= takes an operator from om.op or om.jit")
    if isinstance(size, bool) or not hasattr(size, "__index__") or operator.index(size) < 1:
        raise ValueError(f"{op.name}: size= must be an integer of at least 1, got {size!r}")
    if not isinstance(fill_value, numbers.Number):
        raise TypeError(f"{op.name}: fill_value= must be a number, got {fill_value!r}")
    definition = copy.copy(op._definition)
    definition.padding = operator.index(size), fill_value
    made = PythonOperator(definition)
    made._origin = partial(padded, op, size, fill_value)
    return made
