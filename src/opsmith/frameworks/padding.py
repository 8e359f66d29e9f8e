"""An operator whose late results are padded to one size, for frameworks that need fixed shapes."""

from __future__ import annotations

import copy
import operator
from functools import partial
from typing import Any

from ..runtime.operator import Operator
from ..runtime.python_operator import PythonOperator


def padded(op: Operator, size: Any) -> Operator:
    if size is None:
        return op
    if not isinstance(op, PythonOperator):
        raise TypeError(f"{op.name}: size= takes an operator from om.op or om.jit")
    if isinstance(size, bool) or not hasattr(size, "__index__") or operator.index(size) < 0:
        raise ValueError(f"{op.name}: size= must be an integer of at least 0, got {size!r}")
    definition = copy.copy(op._definition)
    definition.padded_size = operator.index(size)
    made = PythonOperator(definition)
    made._origin = partial(padded, op, size)
    return made
