"""The arithmetic between an element's indices, its row-major position and its offset in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from . import expr as ir
from .expr import Expr
from .polynomial import polynomial, product

Index = tuple[Expr, ...]
InRange = Callable[[Expr, Expr], bool]  # whether an index is known to be below a size, and from 0


class Element(NamedTuple):
    """Some indices, and the shape that they index."""

    indices: Index
    shape: Index

    def position(self) -> Expr:
        return self.offset(row_major_strides(self.shape))

    def offset(self, strides: Sequence[Expr]) -> Expr:
        """Where the strides undo what `unravelled` did, the result has no division."""
        total = dot(self.indices, strides)
        if quotients := divisions(self.indices):
            expanded = polynomial(total)
            if not quotients <= divisions(expanded.atoms):
                return expanded.expr()
        return total

    def reshaped(self, shape: Sequence[Expr], is_in_range: InRange) -> Element:
        """The same element in another shape of the same size.

        The axes are cut into groups of equal size, so only an axis that is split needs a division.
        """
        old, cuts = self.shape, [(0, 0)]
        for i in range(1, len(old)):
            for j in range(cuts[-1][1], len(shape) + 1):
                if product(old[:i]) == product(shape[:j]) or product(old[i:]) == product(shape[j:]):
                    cuts.append((i, j))
                    break
        indices: list[Expr] = []
        for (start, first), (stop, last) in pairwise([*cuts, (len(old), len(shape))]):
            group = Element(self.indices[start:stop], old[start:stop])
            indices += _split(group.position(), shape[first:last], is_in_range)
        return Element(tuple(indices), tuple(shape))


def dot(a: Sequence[Expr], b: Sequence[Expr], start: Expr | None = None) -> Expr:
    return sum((x * y for x, y in zip(a, b, strict=True)), start=start or ir.const(0))


def row_major_strides(shape: Sequence[Expr]) -> Index:
    strides = [ir.const(1)]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return tuple(strides[: len(shape)])


def unravelled(position: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """The indices at a row-major position, which must be within the shape."""
    indices: list[Expr] = []
    for size in reversed(shape[1:]):
        whole = position // size.max(1)
        indices.insert(0, position - whole * size)
        position = whole
    return [position, *indices][: len(shape)]


def _split(position: Expr, shape: Sequence[Expr], is_in_range: InRange) -> list[Expr]:
    """As `unravelled`, but a position of the form `i * n + j` needs no division."""
    if len(shape) > 1:
        whole, size = polynomial(position), polynomial(shape[-1])
        outer = whole.multiples_of(size)
        if is_in_range(last := (whole - outer * size).expr(), shape[-1]):
            return [*_split(outer.expr(), shape[:-1], is_in_range), last]
    return unravelled(position, shape)


def divisions(roots: Sequence[Expr]) -> set[Expr]:
    return {expr for expr in ir.operations(roots) if expr.op in ("floordiv", "shr")}
