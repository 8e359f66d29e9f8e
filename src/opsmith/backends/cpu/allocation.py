"""Local arrays, late outputs, and the sizes that plan reports."""

from __future__ import annotations

import math

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.types import I64
from .emitter import Emitter, handles
from .function import Variable
from .memory import Access, all_lanes

_IMPOSSIBLE = 1 << 61  # bytes


@handles(nodes.Allocate)
def _allocate(e: Emitter, statement: nodes.Allocate) -> None:
    buffer, f = statement.buffer, e.f
    if statement.within:
        e.pointers[buffer] = e.pointers[statement.within]
    elif buffer.role == "local" and not buffer.has_fixed_size:
        with f.at_depth(0):
            e.pointers.variables[buffer] = Variable(f, "ptr")
            e.pointers.capacities[buffer] = Variable(f, "i64")
            e.pointers.capacities[buffer].set("0")
        copies = all_lanes(e) if e.lanes and buffer in e.lanes.private else 1
        _make_room(e, buffer, _bytes(statement).min(_IMPOSSIBLE // copies) * copies, ir.const(0))
    elif buffer.is_late:
        number = [output for output, _ in e.unit.program.outputs].index(buffer)
        shape = f.words(list(map(e.values.scalar, statement.args)))
        e.pointers[buffer] = f.non_null(f.service("output", "ptr", f"i64 {number}, ptr {shape}"))
    elif buffer.role == "local":
        size = buffer.local_bytes * (all_lanes(e) if e.lanes and buffer in e.lanes.private else 1)
        pointer = e.pointers[buffer] = f.array(size)
        if not statement.zeroed:
            return
        if e.mask and len(e.on_yield) > 1:  # lanes that have left this loop may still hold theirs
            zeros = [ir.const(0, buffer.type.component)] * buffer.type.components
            with f.counting("0", str(buffer.local_bytes // buffer.type.size)) as position:
                offset = e.values.fresh(I64, position)
                Access(e, nodes.Store([offset, *zeros], buffer=buffer)).emit()
        else:
            arguments = ("ptr", pointer), ("i8", "0"), ("i64", str(size)), ("i1", "false")
            f.call("void", "llvm.memset.p0.i64", *arguments)
    elif e.planned is not None:
        pointer = f.element("i64", "%bytes", e.planned.index(buffer))
        f.do(f"store i64 {e.values.scalar(_bytes(statement))}, ptr {pointer}")


def _bytes(statement: nodes.Allocate) -> Expr:
    return math.prod(statement.args, start=ir.const(statement.buffer.type.size))


@handles(nodes.Grow)
def _grow(e: Emitter, statement: nodes.Grow) -> None:
    buffer = statement.buffer
    _make_room(e, buffer, *(count * buffer.type.size for count in statement.values))


def _make_room(e: Emitter, buffer: nodes.Buffer, size: Expr, kept: Expr) -> None:
    """The function's iterations reuse the memory. It doubles when one needs more."""
    f, pointer, capacity = e.f, e.pointers.variables[buffer], e.pointers.capacities[buffer]
    held = e.values.fresh(I64, capacity.get())
    with f.when(e.values.scalar(size.max(1) > held), unlikely=True, is_rare=True):
        capacity.set(e.values.scalar(size.max(1).max(2 * held)))
        larger = f.scratch(capacity.get())
        if not kept.equals(0):
            ends = ("ptr", larger), ("ptr", pointer.get()), ("i64", e.values.scalar(kept))
            f.call("void", "llvm.memcpy.p0.p0.i64", *ends, ("i1", "false"))
        pointer.set(larger)


@handles(nodes.Result)
def _result(e: Emitter, statement: nodes.Result) -> None:
    for position, size in enumerate(statement.args):
        e.f.do(f"store i64 {e.values.scalar(size)}, ptr {e.f.element('i64', '%sizes', position)}")
