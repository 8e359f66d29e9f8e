"""Local arrays, and the sizes that plan reports."""

from __future__ import annotations

import math

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.types import I64
from .emitter import Emitter, handles
from .function import Variable
from .memory import Access, all_lanes


@handles(nodes.Allocate)
def _allocate(e: Emitter, statement: nodes.Allocate) -> None:
    buffer, f = statement.buffer, e.f
    if statement.within:
        e.pointers[buffer] = e.pointers[statement.within]
    elif buffer.role == "local" and not buffer.has_fixed_size:
        e.pointers.variables[buffer] = _at_least(e, _bytes(statement))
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


def _at_least(e: Emitter, size: Expr) -> Variable:
    """Memory that the function's iterations reuse. It doubles when one needs more."""
    f = e.f
    with f.at_depth(0):
        pointer, capacity = Variable(f, "ptr"), Variable(f, "i64")
        capacity.set("0")
    held = e.values.fresh(I64, capacity.get())
    with f.when(e.values.scalar(size.max(1) > held), unlikely=True, is_rare=True):
        capacity.set(e.values.scalar(size.max(1).max(2 * held)))
        pointer.set(f.scratch(capacity.get()))
    return pointer


@handles(nodes.Result)
def _result(e: Emitter, statement: nodes.Result) -> None:
    for position, size in enumerate(statement.args):
        e.f.do(f"store i64 {e.values.scalar(size)}, ptr {e.f.element('i64', '%sizes', position)}")
