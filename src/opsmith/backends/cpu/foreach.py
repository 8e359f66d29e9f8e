"""Foreach loops. The outermost one becomes a task that the runtime's threads share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body
from ...ir.types import F64, I64
from ..reducers import State
from .accumulation.emission import queues
from .emitter import Emitter, handles
from .function import FAILED
from .lanes import Layout, usual_bodies
from .llvm_text import scalar_type
from .rows import Rows, reducer_of, within_extent
from .transposes import is_transpose, transpose
from .values import Register, assign

# As in native/runtime/kernel.h: the most chunks in a task, and the words in each one's total.
_MAX_CHUNKS, _PARTIAL_WORDS = 1024, 4
_BYTES_IN_A_STEP = 16  # what L2 moves in the time of an instruction, however wide a vector is
_UNKNOWN_TRIPS = 256
_WORK_FOR_A_KEY = 10  # of a sort


@handles(nodes.Foreach)
def _foreach(e: Emitter, loop: nodes.Foreach) -> None:
    if is_transpose(loop) and not e.unit.probes:  # The profiler must see each access.
        transpose(e, loop)
        return
    vectors_from_outside = walks.free_in(loop) & e.values.varying & ~e.unit.program.lane.depends
    threaded = e.may_use_threads and not (
        loop.ordered or vectors_from_outside or loop.workers in ("core", "lanes")
    )
    _explain(e, loop, threaded)
    notes = dict(e.unit.notes) if loop.is_alternative else None
    with queues(e, loop):
        total = _share(e, loop) if threaded else _nest(e, loop)
    e.unit.notes = e.unit.notes if notes is None else notes  # the remark says enough
    if reducer := reducer_of(e, loop):
        for result, value in zip(loop.results, reducer.finish(total), strict=True):
            e.values.bind(result, e.values.get(value, e.values.varies(result)))


@handles(nodes.Resources)
def _resources(e: Emitter, statement: nodes.Resources) -> None:
    given = e.target.tuning.resources
    threads, cache_bytes = given or (
        e.f.service(name, "i64") for name in ("threads", "cache_bytes")
    )
    e.values.bind(statement.results[0], str(threads) if e.may_use_threads else "1")
    e.values.bind(statement.results[1], str(cache_bytes))


def _explain(e: Emitter, loop: nodes.Foreach, threaded: bool) -> None:
    gets = ["the threads"] if threaded else []
    if lanes := e.unit.layout.lanes.get(loop):
        gets.append(f"the lanes ({lanes.parts} x {lanes.width}, {e.target.simd})")
    what = " and ".join(f"om.{combiner.name}" for combiner in loop.combiners) or "foreach"
    order = "runs in order" if e.lanes is e.unit.layout.explicit else "runs in order in each lane"
    for remark in loop.remarks:
        e.note(f"{what} {remark}")
    if loop.is_alternative:
        return
    e.note(f"{what} {'gets ' + ' and '.join(gets) if gets else order}")
    if lanes and lanes.parts > 1 and loop.combiners:
        e.note(f"{what} keeps {lanes.parts} vectors of accumulators")
    if threaded and _is_uneven(loop):
        e.note("iterations may be uneven, so threads that finish early take others' chunks")


def _is_uneven(loop: nodes.Foreach) -> bool:
    own = walks.bound_in(loop)
    inner = filter(walks.is_loop, walks.walk(loop.bodies[0]))

    def varies(extent: Expr | None) -> bool:
        if extent is None:
            return True
        is_tile = any(x.op == "min" and x.args[1].is_const for x in ir.operations([extent]))
        return bool(extent.depends & own) and not is_tile

    return any(walks.escapes(s)[1:] or any(map(varies, walks.extents(s))) for s in inner)


def _nest(e: Emitter, loop: nodes.Foreach) -> State:
    rows, may_use_threads = Rows(e, loop), e.may_use_threads
    e.may_use_threads &= rows.lanes is None and loop.workers != "core"
    with ExitStack() as axes:
        for index, extent in zip(loop.params[:-1], loop.args[:-1], strict=True):
            end = e.values.scalar(_longest(e, extent))
            e.values.bind(index, axes.enter_context(e.f.counting("0", end)))
            axes.enter_context(within_extent(e, index, extent))
            e.poll(4)
        rows.run(ir.const(0), _longest(e, loop.args[-1]))
    e.may_use_threads = may_use_threads
    return rows.total() if loop.combiners else []


def _longest(e: Emitter, extent: Expr) -> Expr:
    """The largest extent among the lanes that are on."""
    values, many = e.values, e.values.many
    if not values.varies(extent):
        return extent
    type, longest = many.type(I64), ir.const(0)
    for on, part in zip(e.live(), values.vector(extent), strict=True):
        lanes = type, many.select(on, type, part, "zeroinitializer")
        longest = longest.max(
            values.fresh(I64, e.f.call("i64", f"llvm.vector.reduce.smax.v{many.lanes}i64", lanes))
        )
    return longest


def _guess(extent: Expr | None) -> int:
    return _UNKNOWN_TRIPS if extent is None else min(max(extent.hi, 0), _UNKNOWN_TRIPS)


def _known_bound(extent: Expr, unknown: int) -> Expr:
    """A piece of a loop is usually as long as it may be."""
    bounds = (
        x for x in extent.args if extent.op == "min" and x.depends and not x.depends & unknown
    )
    return next(bounds, extent) if extent.depends & unknown else extent


def _work(layout: Layout, body: Body, unknown: int, width: int) -> Expr:
    """About how many instructions `body` takes. It must not depend on the number of threads."""
    total = ir.const(0, F64)
    for statement in body:
        lanes = layout.lanes.get(statement)
        parts = (
            _work(layout, b, unknown, lanes.width if lanes else width)
            for b in usual_bodies(statement)
        )
        inner = sum(parts, ir.const(0, F64))
        for extent in (n and _known_bound(n, unknown) for n in walks.extents(statement)):
            known = extent is not None and not extent.depends & unknown
            inner *= ir.cast(extent.max(0), F64) if extent and known else _guess(extent)
        total += inner * (1 / lanes.width if lanes else 1) + layout.costs[statement]
        if isinstance(statement, nodes.Sort):
            keys = (_known_bound(n, unknown) for n in statement.values[:2])
            sizes = (_guess(n) if n.depends & unknown else ir.cast(n, F64) for n in keys)
            total += math.prod(sizes, start=ir.const(_WORK_FOR_A_KEY, F64))
        elif isinstance(statement, nodes.Access) and statement.buffer.role != "local":
            total += max(statement.buffer.type.size * width / _BYTES_IN_A_STEP - 1, 0)
    return total


def _share(e: Emitter, loop: nodes.Foreach) -> State:
    f, values, layout = e.f, e.values, e.unit.layout
    name, environment = _outline(e, loop)
    sizes = [extent.max(0) for extent in loop.args]
    count = math.prod(sizes, start=ir.const(1))
    if len(sizes) > 1:
        too_many = math.prod((ir.cast(n, F64) for n in sizes), start=ir.const(1, F64)) > 2.0**62
        count = ir.select(too_many, 1 << 62, count)
    lanes, reducer = layout.lanes.get(loop), reducer_of(e, loop)
    width = lanes.width if lanes else 1
    work = (_work(layout, loop.bodies[0], walks.bound_in(loop), width) + 1) * (1 / width)
    if least := e.target.tuning.least_iteration_cost:
        work = work.max(least)
    partials = _partials(e, len(reducer.empty())) if reducer else "null"
    chunks = f.service(
        "parallel",
        "i64",
        f"ptr @{name}, ptr {environment}, i64 {values.scalar(count)}",
        f"i64 {lanes.width * lanes.parts if lanes else 1}",
        f"double {values.scalar(work)}, ptr {partials}",
    )
    with f.when(f.let(f"icmp slt i64 {chunks}, 0"), unlikely=True):
        f.stop(FAILED)
    if reducer is None:
        return []
    totals = [Register(values, x.type, vector=False) for x in reducer.empty()]
    assign(totals, reducer.empty())
    with f.counting("0", chunks) as chunk:
        words = f.element(f"[{_PARTIAL_WORDS} x i64]", partials, chunk)
        partial = [
            values.fresh(r.type, _word(e, r.text, words, _slot(k))) for k, r in enumerate(totals)
        ]
        assign(totals, reducer.merge([register.read() for register in totals], partial))
    return [register.read() for register in totals]


def _slot(word: int) -> int:
    """Where a word of a chunk's total lies. Those past the runtime's few go into further tables."""
    table, position = divmod(word, _PARTIAL_WORDS)
    return table * _MAX_CHUNKS * _PARTIAL_WORDS + position


def _partials(e: Emitter, words: int) -> str:
    tables = -(-words // _PARTIAL_WORDS)
    if tables not in e.partials:
        e.partials[tables] = e.f.array(8 * tables * _MAX_CHUNKS * _PARTIAL_WORDS)
    return e.partials[tables]


def _word(e: Emitter, type: str, array: str, position: int) -> str:
    return e.f.let(f"load {type}, ptr {e.f.element('i64', array, position)}")


def _set_word(e: Emitter, type: str, array: str, position: int, value: str) -> None:
    e.f.do(f"store {type} {value}, ptr {e.f.element('i64', array, position)}")


def _outline(e: Emitter, loop: nodes.Foreach) -> tuple[str, str]:
    """Make the function that runs a range of iterations, and the array of what it reads."""
    used = [access.buffer for access in walks.find([loop], nodes.Access)]
    buffers = list(dict.fromkeys(buffer for buffer in used if buffer in e.pointers))
    parameters = "ptr noalias readonly %environment, i64 %begin, i64 %end, ptr %partial"
    task = Emitter(e.unit, e.f.label("task"), parameters, loop.location)
    e.unit.tasks[task.f.name] = loop.location
    read = ir.dependencies([*walks.arguments([loop]), *e.unit.streams.values()])
    task.values.outside = read & ~(walks.bound_in(loop) | e.unit.program.lane.depends)
    for position, buffer in enumerate(buffers, 1):  # addresses lie before the values
        task.pointers[buffer] = _word(task, "ptr", "%environment", -position)
    for position, value in enumerate(_run_range(task, loop)):
        _set_word(
            task, scalar_type(value.type), "%partial", _slot(position), task.values.scalar(value)
        )
    task.f.finish("internal")

    array = e.f.slot(f"[{len(buffers) + len(task.values.captured)} x i64]")
    environment = e.f.element("i64", array, len(buffers))
    for position, buffer in enumerate(buffers, 1):
        _set_word(e, "ptr", environment, -position, e.pointers[buffer])
    for position, expr in enumerate(task.values.captured):
        _set_word(e, scalar_type(expr.type), environment, position, e.values.scalar(expr))
    return task.f.name, environment


def _run_range(e: Emitter, loop: nodes.Foreach) -> State:
    """Run the iterations whose row-major positions are from %begin to %end, which is greater."""
    f, values, rows = e.f, e.values, Rows(e, loop)
    begin, end = (values.fresh(I64, name, (0, 1 << 62)) for name in ("%begin", "%end"))
    if len(loop.params) == 1:
        rows.run(begin, end.min(loop.args[0].hi))
        return rows.total() if loop.combiners else []
    remaining, *indices = (Register(values, I64, vector=False) for _ in range(1 + len(loop.params)))
    start: list[Expr] = []
    rest = begin
    for extent in loop.args[:0:-1]:
        above = ir.opaque("quotient", I64, rest, extent.max(1))
        start.insert(0, rest - above * extent)
        rest = above
    assign([remaining, *indices], [end - begin, rest, *start])
    *outer, row, column = indices
    # The rows of a plane have a loop of their own, so that what they share is computed once.
    with _while_any_remain(e, remaining) if outer else nullcontext():
        for index, register in zip(loop.params, outer, strict=False):
            values.bind(index, register.get())
        with f.scope(is_loop=True):
            f.fall_into(head := f.label("row"))
            values.bind(loop.params[-2], row.get())
            bounds = 0, max(loop.args[-1].hi, 0)
            first = values.fresh(I64, column.get(), bounds)
            length = (left := remaining.read()).min(loop.args[-1] - first)
            rows.run(first, values.fresh(I64, values.scalar(first + length), bounds))
            next_row = values.fresh(I64, row.get()) + 1
            assign([remaining, row, column], [left - length, next_row, ir.const(0)])
            e.poll(4)
            f.jump_if(values.scalar((left > length) & (next_row < loop.args[-2])), head)
        following, carry = [ir.const(0)], ir.const(1)
        for index, extent in zip(loop.params[-3::-1], loop.args[-3::-1], strict=True):
            wraps = (index + carry).eq(extent)
            following.insert(0, ir.select(wraps, 0, index + carry))
            carry = ir.cast(wraps, I64)
        assign([*outer, row], following)
    return rows.total() if loop.combiners else []


@contextmanager
def _while_any_remain(e: Emitter, remaining: Register) -> Iterator[None]:
    with e.f.scope(is_loop=True):
        e.f.fall_into(head := e.f.label("plane"))
        yield
        e.f.jump_if(e.values.scalar(remaining.read() > 0), head)
