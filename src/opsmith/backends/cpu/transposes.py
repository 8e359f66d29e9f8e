"""A square of elements that changes sides between two arrays, by shuffles of whole vectors."""

from __future__ import annotations

from ...ir import expr as ir
from ...ir import nodes
from .emitter import Emitter
from .llvm_text import constants, stored_type, vector_of


def is_transpose(loop: nodes.Foreach) -> bool:
    """Its loads are adjacent along the first axis, and its stores of them along the second."""
    return loop.workers == "lanes" and len(loop.params) == 2


def transpose(e: Emitter, loop: nodes.Foreach) -> None:
    side, (body,) = loop.args[0].value, loop.bodies
    stores = {s.values[0]: s for s in body if isinstance(s, nodes.Store)}
    for load in (s for s in body if isinstance(s, nodes.Load) and s.results[0] in stores):
        store, element = stores[load.results[0]], stored_type(load.buffer.type)
        vector, aligned = vector_of(element, side), f"align {load.buffer.type.size}"

        def address(access: nodes.Access, *indices: int, element: str = element) -> str:
            at = dict(zip(loop.params, map(ir.const, indices), strict=True))
            offset = e.values.scalar(*ir.substitute([access.offset], at))
            return e.f.element(element, e.pointers[access.buffer], offset)

        rows = [
            e.f.let(f"load {vector}, ptr {address(load, 0, k)}, {aligned}") for k in range(side)
        ]
        for k, row in enumerate(_transposed(e, rows, vector)):
            e.f.do(f"store {vector} {row}, ptr {address(store, k, 0)}, {aligned}")


def _transposed(e: Emitter, rows: list[str], vector: str) -> list[str]:
    """Each round swaps the off-diagonal quarters of squares of one size."""
    side, half = len(rows), 1
    while half < side:
        upper = [side + k - half if k & half else k for k in range(side)]
        lower = [side + k if k & half else k + half for k in range(side)]
        operands = (f"{vector} {rows[k & ~half]}, {vector} {rows[k | half]}" for k in range(side))
        rows = [
            e.f.let(f"shufflevector {both}, {constants(lower if k & half else upper)}")
            for k, both in enumerate(operands)
        ]
        half *= 2
    return rows
