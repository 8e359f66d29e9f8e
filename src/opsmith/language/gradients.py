"""What the language's own functions tell a derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir import expr as ir
from ..ir.expr import Expr
from .machine import differentiates


def as_if(parts: Sequence[Expr], model: Callable[[], Sequence[Expr]]) -> list[Expr]:
    """Their values, with the derivatives of the model.

    A formula that is chosen for its accuracy may have a kink where the function has none.
    """
    if not differentiates():
        return list(parts)
    return [ir.apply("as_if", *pair) for pair in zip(parts, model(), strict=True)]
