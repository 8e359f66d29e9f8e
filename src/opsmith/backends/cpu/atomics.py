"""Atomic updates, one lane at a time."""

from __future__ import annotations

from ...ir import nodes
from .emitter import Emitter, handles
from .function import Variable
from .memory import Access


@handles(nodes.Atomic)
def _atomic(e: Emitter, statement: nodes.Atomic) -> None:
    f, values, access = e.f, e.values, Access(e, statement)
    type, element, operand = access.type, access.element, statement.values[0]
    op = {"add": "fadd", "min": "fminimum", "max": "fmaximum"}[statement.op]
    if type.is_int:
        op = statement.op if type.signed or statement.op == "add" else f"u{statement.op}"

    def update(offset: str, value: str) -> str:
        pointer = f.element(element, e.pointers[statement.buffer], offset)
        return f.let(f"atomicrmw {op} ptr {pointer}, {element} {value} monotonic")

    if not values.varies(*statement.results):
        values.bind(
            statement.results[0], update(values.scalar(access.offset), values.scalar(operand))
        )
        return
    e.note(f"updates {statement.buffer.name} atomically, one lane at a time")
    offsets = values.spill(values.vector(access.offset), "i64")
    array = values.spill(values.vector(operand), element)
    remaining, head = Variable(f, "i64"), f.label("lane")
    remaining.set(values.lane_bits(e.live()))
    f.fall_into(head)
    bits = remaining.get()
    lane = f.call("i64", "llvm.cttz.i64", ("i64", bits), ("i1", "true"))
    cell = f.element(element, array, lane)
    offset = f.let(f"load i64, ptr {f.element('i64', offsets, lane)}")
    f.do(f"store {element} {update(offset, f.let(f'load {element}, ptr {cell}'))}, ptr {cell}")
    remaining.set(f.let(f"and i64 {bits}, {f.let(f'sub i64 {bits}, 1')}"))
    f.jump_if(f.let(f"icmp ne i64 {remaining.get()}, 0"), head)
    starts = (f.element(element, array, part * values.many.lanes) for part in range(values.parts))
    values.bind(statement.results[0], [access.load(access.vector, at) for at in starts])
