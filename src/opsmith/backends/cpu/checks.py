"""Checks that remain at run time, and how a failed one reports its values."""

from __future__ import annotations

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.types import F64, I64, U64
from .emitter import Emitter, handles
from .function import FAILED
from .llvm_text import scalar_type
from .memory import last_lane, straight


@handles(nodes.Check)
def _check(e: Emitter, check: nodes.Check) -> None:
    _require(e, check.args[0], check.failure, check.args[1:])


@handles(nodes.Bounds)
def _bounds(e: Emitter, check: nodes.Bounds) -> None:
    index, size = check.args[:2]

    def in_range(value: Expr) -> Expr:
        return ir.cast(value, U64) < ir.cast(size, U64)

    stride = e.lanes.stride(index) if e.lanes and e.values.varies(index) else None
    if stride and stride.may_be_contiguous and not e.values.varies(size):
        e.note("keeps a bounds check, on the first and last lanes")
        suffices = straight(e, stride) & in_range(index) & in_range(last_lane(e, index))
        with e.f.when(e.values.scalar(~suffices), unlikely=True, is_rare=True):
            _require(e, in_range(index), check.failure, check.args)
        return
    if any(scope.is_loop for scope in e.f.scopes):
        e.note("keeps a bounds check" + ", in each lane" * e.values.varies(index, size))
    _require(e, in_range(index), check.failure, check.args)


def _require(e: Emitter, holds: Expr, failure: nodes.Failure, reported: list[Expr]) -> None:
    f, values = e.f, e.values
    failing = e.live_and(values.vector(~holds)) if values.varies(holds) else None
    fails = values.any(failing) if failing else values.scalar(~holds)
    with f.when(fails, unlikely=True, is_rare=True):
        array, lane = f.reused_slot(f"[{len(reported)} x i64]"), ""
        if values.varies(*reported):
            bits = values.lane_bits(failing or e.live())
            lane = f.call("i64", "llvm.cttz.i64", ("i64", bits), ("i1", "true"))
        for position, expr in enumerate(reported):
            word = ir.cast(expr, F64 if expr.type.is_float else I64)
            type = scalar_type(word.type)
            if values.varies(word):
                pointer = f.element(type, values.spill(values.vector(word), type), lane)
                value = f.let(f"load {type}, ptr {pointer}")
            else:
                value = values.scalar(word)
            f.do(f"store {type} {value}, ptr {f.element('i64', array, position)}")
        f.service("fail", "i32", f"i32 {failure.number}", f"ptr {array}", f"i32 {len(reported)}")
        f.stop(FAILED)
