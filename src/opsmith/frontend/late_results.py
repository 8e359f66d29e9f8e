"""Results whose size depends on data, and their padding to a size that does not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.variation import with_data
from ..language.arrays.core import as_array, cast
from ..language.machine import require
from ..language.memory import copy_into, full
from ..language.number import is_number
from ..language.tensor import size_expr, size_exprs
from .definition import Definition
from .results import each_replaced
from .tracer import Tracer


def late_among(tracer: Tracer, sizes: Sequence[Expr]) -> list[Expr]:
    if not ir.dependencies(sizes) & ~tracer.program.parameters:
        return []
    return list(filter(with_data(tracer.body, tracer.program.lane).varies, sizes))


def padded(tracer: Tracer, definition: Definition, result: Any) -> Any:
    if definition.padding is None:
        return result
    size, fill_value = definition.padding

    def pad(value: Any) -> Any:
        if is_number(value) or not (
            late := late_among(tracer, size_exprs((view := as_array(value)).shape))
        ):
            return value
        message = f"{definition.name}: a result has shape {{}}, which is more than size={size}"
        require(ir.all_of(n <= size for n in late), ValueError, message, view.shape)
        shape = tuple(size if size_expr(n) in late else n for n in view.shape)
        whole = full(shape, cast(fill_value, view.type), view.dtype)
        copy_into(replace(whole, shape=view.shape), view)
        return whole

    return each_replaced(result, pad)
