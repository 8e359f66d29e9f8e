"""Takes from an operator the loops that need only constants, such as those that pack weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.nodes import Body, Buffer, Statement
from ..language.dtypes import DTYPES
from ..passes.contraction.constants import pack_constants
from ..passes.prove import remove_proved_in
from ..runtime.tensor_type import TensorType
from .calls import Slot
from .pieces import Piece
from .simplify import is_worth_folding


def pack_weights(piece: Piece) -> None:
    """Gives the products of a CPU a loop that packs each constant operand."""
    constants = {piece.buffers[slot] for slot in piece.inputs if slot.constant is not None}
    if constants and not piece.lane.hi:
        with piece.pool.active():
            remove_proved_in(piece.body)
            pack_constants(piece.body, constants, piece.is_strict)


def preparations(piece: Piece) -> Iterator[Piece]:
    """Each gives one of the piece's workspaces, which the piece is changed to take as an input."""
    for allocation in [s for s in piece.body if isinstance(s, nodes.Allocate)]:
        buffer, slots = allocation.buffer, {b: slot for slot, b in piece.buffers.items()}
        if buffer.role != "workspace" or buffer in slots:
            continue
        writers = [s for s in piece.body if buffer in _touched([s], nodes.Store, nodes.Atomic)]
        if not writers or not all(size.is_const and size.value > 0 for size in allocation.args):
            continue
        earlier = [s for s in piece.body[: piece.body.index(writers[-1])] if s not in writers]
        others = _touched(writers, nodes.Access) - {buffer}
        inputs = [slot for slot, own in piece.buffers.items() if own in others]
        size = math.prod(extent.value for extent in allocation.args)
        made = Slot(
            f"{piece.calls[0].label}:{buffer.name}", TensorType(DTYPES[buffer.type], [size])
        )
        if (
            all(map(_is_self_contained, writers))
            and buffer not in _touched(earlier, nodes.Access)
            and not any(map(_may_guard, earlier))
            and len(inputs) == len(others)
            and all(slot.constant is not None for slot in inputs)
            and is_worth_folding(inputs, [made])
        ):
            buffers = {slot: piece.buffers[slot] for slot in inputs} | {made: buffer}
            body, shapes = [allocation, *writers], {made: [ir.const(size)]}
            yield replace(piece, body=body, buffers=buffers, shapes=shapes, parameters={})
            buffer.role = "input"
            piece.body = [statement for statement in piece.body if statement not in body]
            unused = others - _touched(piece.body, nodes.Access)
            piece.buffers = {s: b for s, b in (piece.buffers | buffers).items() if b not in unused}


def _touched(body: Body, *kinds: type[nodes.Access]) -> set[Buffer]:
    """The tensors, without the arrays that the statements make for themselves."""
    arrays = {s.buffer for s in walks.find(body, nodes.Allocate) if s.buffer.role == "local"}
    return {access.buffer for access in walks.find(body, *kinds)} - arrays


def _is_self_contained(statement: Statement) -> bool:
    return walks.is_foreach(statement) and not statement.results and not walks.free_in(statement)


def _may_guard(statement: Statement) -> bool:
    """A check of a constant's elements may be what keeps later loops in range."""
    return bool(walks.find([statement], nodes.Load))
