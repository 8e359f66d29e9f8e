"""`x[mask]`, kept as the whole array and the mask for as long as nothing needs it as an array.

Reductions, elementwise functions and stores under the same mask then copy nothing. Any other use
has the function traced again, with a real array made where the selection was.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...ir import expr as ir
from ...ir.types import I64, Type
from ..array_operators import ArrayOperators
from ..dtypes import DTYPES, DType
from ..errors import Lesson
from ..machine import machine
from ..number import truth, weak
from ..tensor import Size, View
from .core import Shape, are_same_shape, as_array, element


@dataclass(frozen=True, eq=False, repr=False)
class Selection(ArrayOperators):
    """The mask has the shape of the first axes of `whole`. Both are its own copies."""

    whole: View
    mask: View
    origins: frozenset[Hashable] = frozenset()  # the subscripts that it comes from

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
        raise self.needs_array()

    def __getitem__(self, _: Any) -> Any:
        raise self.needs_array()

    def __setitem__(self, _key: Any, _value: Any) -> None:
        raise self.needs_array()

    def needs_array(self) -> Lesson:
        return Lesson(dict.fromkeys(self.origins, "an array"))

    def with_whole(self, whole: Any) -> Selection:
        return replace(self, whole=as_array(whole))

    def beside(self, value: Any) -> Any:
        """An operand that goes with these elements, as one that goes with `whole`."""
        if isinstance(value, Selection):
            lesson = Lesson(self.needs_array().known | value.needs_array().known)
            if (value.mask.ndim, value.ndim) != (self.mask.ndim, self.ndim):
                raise lesson
            machine().expect(_are_equal(self.mask, value.mask, lesson), lesson)
            return value.whole
        if isinstance(value, View) and value.ndim >= self.ndim:
            raise self.needs_array()
        return value

    def on_elements(self, function: Callable[..., Any], operands: Sequence[Any]) -> Selection:
        """An elementwise function, which also runs on the elements that are left out."""
        origins = self.origins.union(*(x.origins for x in operands if isinstance(x, Selection)))
        return Selection(as_array(function(*map(self.beside, operands))), self.mask, origins)


def _are_equal(a: View, b: View, lesson: Lesson) -> ir.Expr:
    if not are_same_shape(a.shape, b.shape).equals(True):
        raise lesson
    if a is b:
        return truth(True)
    return ~machine().exists(a.shape, lambda i: truth(element(a, i)) ^ truth(element(b, i)))
