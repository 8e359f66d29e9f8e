"""`x[mask]`, whose length depends on data. It is kept as the whole array and the mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...ir import expr as ir
from ...ir.types import I64, Type
from ..array_operators import ArrayOperators
from ..dtypes import DTYPES, DType
from ..errors import Mistake
from ..machine import machine, require
from ..number import truth, weak
from ..tensor import Size, View
from .core import Shape, are_same_shape, as_array, element


@dataclass(frozen=True, eq=False, repr=False)
class Selection(ArrayOperators):
    """The mask has the shape of the first axes of `whole`. Both are its own copies."""

    whole: View
    mask: View

    _noun = "selection by a mask"

    @property
    def type(self) -> Type:  # type: ignore[override]
        return self.whole.type

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type]

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.ndim + 1

    @property
    def shape(self) -> Shape:
        def is_kept(index: list[ir.Expr]) -> list[ir.Expr]:
            return [ir.cast(element(self.mask, index).expr, I64)]

        (count,) = machine().reduce("sum", self.mask.shape, I64, is_kept)
        return (weak(count), *self.whole.shape[self.mask.ndim :])

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def wide_mask(self) -> View:
        """The mask, with an axis of size 1 for each further axis of `whole`."""
        return self.mask[(..., *[None] * (self.ndim - 1))]  # type: ignore[no-any-return]

    def __iter__(self) -> Any:
        raise self.refusal()

    def __getitem__(self, _: Any) -> Any:
        raise self.refusal()

    def __setitem__(self, _key: Any, _value: Any) -> None:
        raise self.refusal()

    def refusal(self) -> Mistake:
        return Mistake(
            "the length of x[mask] depends on data, so it cannot be used here",
            "It can be computed with, reduced, or stored under the same mask. Otherwise use "
            "np.where(mask, x, other), which keeps the shape.",
        )

    def beside(self, value: Any) -> Any:
        """An operand that goes with these elements, as one that goes with `whole`."""
        if isinstance(value, Selection):
            if (value.mask.ndim, value.ndim) != (self.mask.ndim, self.ndim):
                raise self.refusal()
            _require_same(self.mask, value.mask)
            return value.whole
        if isinstance(value, View) and value.ndim >= self.ndim:
            raise self.refusal()
        return value

    def on_elements(self, function: Callable[..., Any], operands: Sequence[Any]) -> Selection:
        """An elementwise function, which also runs on the elements that are left out."""
        return Selection(as_array(function(*map(self.beside, operands))), self.mask)


def _require_same(a: View, b: View) -> None:
    if a is b:
        return
    message = "these selections have different masks, and an operator cannot combine them"
    require(are_same_shape(a.shape, b.shape), NotImplementedError, message)
    differ = machine().exists(a.shape, lambda i: truth(element(a, i)) ^ truth(element(b, i)))
    require(~differ, NotImplementedError, message)
