"""The part of a tensor that a statement can reach, and private copies of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Buffer
from .function import allocation, each_element, moved


class Slab(NamedTuple):
    """It has all of each axis whose index is None. A `flat` one is all of it, in any shape."""

    buffer: Buffer
    shape: tuple[Expr, ...]
    fixed: tuple[Expr | None, ...]
    flat: bool = False

    @staticmethod
    def of(accesses: Sequence[nodes.Access], changing: int) -> Slab:
        buffer, shape = accesses[0].buffer, accesses[0].element.shape
        is_bulk = bool(walks.find(accesses, nodes.Bulk))
        if (
            is_bulk
            or {a.element.shape for a in accesses} != {shape}
            or ir.dependencies(shape) & changing
        ):
            return Slab(buffer, tuple(buffer.shape), (None,) * len(buffer.shape), flat=True)
        columns = zip(*(access.element.indices for access in accesses), strict=True)
        fixed = (None if len(set(c)) > 1 or c[0].depends & changing else c[0] for c in columns)
        return Slab(buffer, shape, tuple(fixed))

    def moving(self, values: Sequence[Expr]) -> tuple[Expr, ...]:
        """Of a value for each axis, those of the axes that it has."""
        return tuple(x for x, fixed in zip(values, self.fixed, strict=True) if fixed is None)

    @property
    def exists(self) -> Expr:
        """An access that is never made may have had any indices and any shape."""
        pairs = zip(self.fixed, self.shape, strict=True)
        inside = ir.all_of((k >= 0) & (k < n) for k, n in pairs if k is not None)
        if list(self.shape) == self.buffer.shape:
            return inside
        size, room = (math.prod(x, start=ir.const(1)) for x in (self.shape, self.buffer.shape))
        return inside & (size <= room) & ir.all_of(n >= 0 for n in self.shape)

    @property
    def sizes(self) -> list[Expr]:
        if list(self.shape) == self.buffer.shape:
            return list(self.moving(self.shape))
        return [ir.select(self.exists, size, 0) for size in self.moving(self.shape)]

    def element(self, indices: Sequence[Expr]) -> Element:
        """The tensor's, at the slab's own indices."""
        rest = iter(indices)
        return Element(tuple(next(rest) if k is None else k for k in self.fixed), self.shape)


def privatise(body: Body, slab: Slab) -> tuple[Body, Body]:
    """Has the body use a copy. Gives what fills that, and what would write it back."""
    own = allocation(slab.buffer.name, slab.buffer.type, "local", slab.sizes)
    for access in walks.find(body, nodes.Access):
        if access.buffer is slab.buffer:
            if not slab.flat:
                indices = slab.moving(access.element.indices)
                access.args, access.rank = [*indices, *own.args, *access.values], len(indices)
            access.buffer = own.buffer
    there = each_element(
        own.args, lambda at: moved(slab.buffer, slab.element(at.indices), own.buffer, at)
    )
    back = each_element(
        own.args, lambda at: moved(own.buffer, at, slab.buffer, slab.element(at.indices))
    )
    return [own, *builder.when(slab.exists, there)], builder.when(slab.exists, back)


def accesses_of(body: Body, buffer: Buffer) -> list[nodes.Access]:
    return [access for access in walks.find(body, nodes.Access) if access.buffer is buffer]
