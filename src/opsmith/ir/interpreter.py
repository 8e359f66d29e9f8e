"""What a program means: it runs one statement after another, in Python.

Every pass must leave that meaning alone, so running a program after each pass names the one that
broke it. Iterations run in order, and a float sum is rounded only once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import count, islice, product
from typing import Any

from . import expr as ir
from . import nodes
from .evaluate import evaluate, fit, identity
from .expr import Expr
from .nodes import Body, Buffer, Program, Statement
from .types import BOOL, Type
from .variation import Variation
from .verifier import InvalidProgram

_RESOURCES = 3, 1 << 12  # Any would do, and these cut a small product into several blocks.

Element = tuple[Any, ...]  # A complex number has two parts.
Memory = dict[int, Element]  # by offset
Scope = dict[Any, Any]  # the value of each leaf, and the memory of each buffer
Steps = Iterator[None]  # These pause at each barrier.


def interpret(
    program: Program, parameters: dict[Expr, Any], arguments: Sequence[Memory]
) -> tuple[list[int], list[Memory]]:
    """Gives the sizes of the outputs' axes, and the outputs. A failed check raises its error."""
    scope: Scope = parameters | dict(zip(program.arguments, arguments, strict=True))
    lanes: list[Scope] = [scope | {program.lane: lane} for lane in range(program.lane.hi + 1)]
    interpreter = _Interpreter(program)
    for _ in interpreter.run(program.body, lanes):
        raise InvalidProgram("a barrier is outside any kernel")
    planned, sizes = iter(interpreter.sizes), []
    for buffer, rank in program.outputs:
        own = list(islice(planned, rank))
        sizes += interpreter.shapes[buffer] if buffer.is_late else own
    return sizes, [lanes[0][buffer] for buffer, _ in program.outputs]


def compute(roots: Sequence[Expr], scope: Scope) -> list[Any]:
    done: dict[Expr, Any] = {}

    def value(expr: Expr) -> Any:
        return expr.value if expr.is_const else done[expr] if expr.args else scope[expr]

    for expr in ir.operations(roots):
        done[expr] = evaluate(expr.op, expr.type, expr.args[-1].type, list(map(value, expr.args)))
    return list(map(value, roots))


class _Left(Exception):
    """An `Exit` is on its way to its block."""

    def __init__(self, target: nodes.Block) -> None:
        self.target = target


class _Zeros(dict[int, Element]):
    """A local array, of which a program may use only a little."""

    def __init__(self, length: int, type: Type) -> None:
        self.length, self.zero = length, (fit(0, type.component),) * type.components

    def __contains__(self, offset: object) -> bool:
        return offset in range(self.length)

    def __missing__(self, offset: int) -> Element:
        return self.zero


class _Words(dict[int, Element]):
    """Reads an array of narrow integers as wider ones, the first in the lowest bits."""

    def __init__(self, memory: Memory, narrow: Type, wide: Type) -> None:
        self.memory, self.bits, self.wide = memory, narrow.bits, wide
        self.group = wide.bits // narrow.bits

    def __contains__(self, offset: Any) -> bool:
        return offset >= 0 and (offset + 1) * self.group - 1 in self.memory

    def __missing__(self, offset: int) -> Element:
        parts = (
            self.memory[offset * self.group + k][0] % (1 << self.bits) for k in range(self.group)
        )
        return (fit(sum(part << k * self.bits for k, part in enumerate(parts)), self.wide),)


class _Interpreter:
    """Each lane of the explicit vectors has a scope. Where they agree, they run as one."""

    def __init__(self, program: Program) -> None:
        self.by_lane = Variation(program.body, program.lane.depends, lambda _: False)
        self.sizes: list[int] = []
        self.shapes: dict[Buffer, list[int]] = {}
        self.shared: dict[Buffer, Memory] = {}  # the arrays of the block that is running

    def run(self, body: Body, lanes: list[Scope]) -> Steps:
        for statement in body:
            if self.by_lane.runs_apart(statement):
                for lane in lanes:
                    yield from self._step(statement, [lane])
            else:
                yield from self._step(statement, lanes)

    def _step(self, statement: Statement, lanes: list[Scope]) -> Steps:
        match statement:
            case nodes.If():
                (holds,) = compute(statement.args, lanes[0])
                yield from self.run(statement.bodies[0 if holds else 1], lanes)
            case nodes.Block():
                try:
                    yield from self.run(statement.bodies[0], lanes)
                except _Left as left:
                    if left.target is not statement:
                        raise
            case nodes.Exit():
                _pass_on(statement.args, statement.target.results, lanes)
                raise _Left(statement.target)
            case nodes.Call():
                yield from self.run(statement.bodies[0], lanes)
            case nodes.Sequential():
                yield from self._loop(statement, lanes)
            case nodes.Launch():
                self._launch(statement, lanes)
            case nodes.Foreach():
                yield from self._foreach(statement, lanes)
            case nodes.Barrier():
                yield
            case nodes.Across():
                parts = [compute(statement.args, lane)[0] for lane in lanes]
                _bind(
                    statement.results,
                    [_by_halves(statement.op, statement.args[0].type, parts)],
                    lanes,
                )
            case nodes.Allocate():
                memory = self._allocate(statement, lanes[0])
                for lane in lanes:
                    lane[statement.buffer] = memory
            case nodes.Sort():
                _sort(statement, lanes[0])
            case nodes.Grow():
                _grow(statement, lanes[0])
            case nodes.Access():
                _bind(statement.results, _access(statement, lanes[0]), lanes)
            case nodes.Check() | nodes.Bounds():
                _check(statement, lanes[0])
            case nodes.Resources():
                _bind(statement.results, _RESOURCES, lanes)
            case nodes.Result():
                self.sizes = compute(statement.args, lanes[0])

    def _loop(self, loop: nodes.Sequential, lanes: list[Scope]) -> Steps:
        (body,), is_counted = loop.bodies, isinstance(loop, nodes.For)
        _pass_on(loop.start, loop.carried, lanes)
        for counter in range(*compute(loop.args[-1:], lanes[0])) if is_counted else count():
            _bind([loop.counter], [counter], lanes)
            yield from self.run(body, lanes)
            _pass_on(body[-1].args, loop.carried, lanes)
        _pass_on(loop.carried, loop.results, lanes)

    def _foreach(self, loop: nodes.Foreach, lanes: list[Scope]) -> Steps:
        rows = []
        for index in product(*map(range, compute(loop.args, lanes[0]))):
            _bind(loop.params, index, lanes)
            for _ in self.run(loop.bodies[0], lanes):
                if loop.workers != "blocks":  # Here one thread stands for all of such a block.
                    yield
            rows.append(compute(loop.terms, lanes[0]))
        first = 0
        for name, parts in loop.combiners:
            own, first = slice(first, first + parts), first + parts
            types, terms = [x.type for x in loop.terms[own]], [tuple(row[own]) for row in rows]
            _bind(loop.results[own], _reduced(name, types, terms), lanes)

    def _launch(self, launch: nodes.Launch, lanes: list[Scope]) -> None:
        sizes = compute(launch.args, lanes[0])
        for block in product(*map(range, sizes[:3])):
            self.shared, threads = {}, []
            for thread in product(*map(range, sizes[3:])):
                place = dict(zip(launch.params, block + thread, strict=True))
                threads.append(self.run(launch.bodies[0], [lane | place for lane in lanes]))
            while threads:
                threads = [thread for thread in threads if next(thread, "ended") is None]

    def _allocate(self, allocation: nodes.Allocate, scope: Scope) -> Memory:
        buffer, shape = allocation.buffer, compute(allocation.args, scope)
        self.shapes[buffer] = shape
        if narrow := allocation.within:
            return _Words(scope[narrow], narrow.type, buffer.type)
        if buffer.role == "local":
            return _Zeros(math.prod(shape), buffer.type)
        offsets: Sequence[int] = range(math.prod(shape))
        if buffer.strides:
            offsets = offsets_of(shape, compute(buffer.strides, scope))
        memory = dict.fromkeys(offsets, (fit(0, buffer.type.component),) * buffer.type.components)
        return self.shared.setdefault(buffer, memory) if buffer.role == "shared" else memory


def offsets_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The offset of each element, in row-major order."""
    axes = ([k * stride for k in range(n)] for n, stride in zip(shape, strides, strict=True))
    return list(map(sum, product(*axes)))


def _bind(leaves: Sequence[Expr], values: Sequence[Any], lanes: list[Scope]) -> None:
    for leaf, value in zip(leaves, values, strict=True):
        if not leaf.type.is_float and not leaf.lo <= value <= leaf.hi:
            raise InvalidProgram(f"{leaf.location}: {value} is not from {leaf.lo} to {leaf.hi}")
        for lane in lanes:
            lane[leaf] = value


def _pass_on(values: list[Expr], receivers: list[Expr], lanes: list[Scope]) -> None:
    for lane in lanes:
        _bind(receivers, compute(values, lane), [lane])


def _offset(access: nodes.Access, scope: Scope) -> int:
    if access.rank is None:
        return int(compute([access.offset], scope)[0])
    indices, shape = (compute(part, scope) for part in access.element)
    if not all(0 <= index < size for index, size in zip(indices, shape, strict=True)):
        raise InvalidProgram(f"{access.location}: {access.buffer.name} has no index {indices}")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(access.rank)]
    if access.buffer.strides:
        strides = compute(access.buffer.strides, scope)
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))


def _access(access: nodes.Access, scope: Scope) -> Element:
    offset, memory = _offset(access, scope), scope[access.buffer]
    given = compute(access.values, scope)
    if offset not in memory:
        raise InvalidProgram(f"{access.location}: {access.buffer.name} has no offset {offset}")
    old: Element = memory[offset]
    if isinstance(access, nodes.Store):
        memory[offset] = tuple(given)
        return ()
    if isinstance(access, nodes.Accumulate):
        narrow = access.buffer.type.component
        wide = narrow.computed_as
        totals = (_apply(access.op, wide, *pair) for pair in zip(old, given, strict=True))
        memory[offset] = tuple(evaluate("cast", narrow, wide, [total]) for total in totals)
        return ()
    if isinstance(access, nodes.Atomic):
        memory[offset] = (_apply(access.op, access.buffer.type, old[0], given[0]),)
    return old


def _sort(sort: nodes.Sort, scope: Scope) -> None:
    (lines, length, _, _), memory = compute(sort.values, scope), scope[sort.buffer]
    for line in range(lines):
        ranked = sorted((memory[line * length + k], (k,)) for k in range(length))
        for offset, entry in enumerate(ranked, line * length):
            memory[offset] = entry[sort.op == "positions"]


def _grow(grow: nodes.Grow, scope: Scope) -> None:
    memory = scope[grow.buffer]
    memory.length, kept = compute(grow.values, scope)
    for offset in [offset for offset in memory if offset >= kept]:
        del memory[offset]


def _check(check: nodes.Check | nodes.Bounds, scope: Scope) -> None:
    values = compute(check.args, scope)
    if isinstance(check, nodes.Bounds):
        if not 0 <= values[0] < values[1]:
            raise check.failure.exception(values)
    elif not values[0]:
        raise check.failure.exception(values[1:])


def _apply(op: str, type: Type, a: Any, b: Any) -> Any:
    return evaluate(op, type, type, [a, b])


def _by_halves(op: str, type: Type, parts: list[Any]) -> Any:
    while half := len(parts) // 2:
        parts = [_apply(op, type, parts[k], parts[k + half]) for k in range(half)]
    return parts[0]


def _reduced(reduction: str, types: list[Type], terms: list[Element]) -> list[Any]:
    type, values = types[0], [term[0] for term in terms]
    if reduction == "sum" and type.is_float:
        return [_sum([term[part] for term in terms], type) for part in range(len(types))]
    if len(types) == 2:
        whole = math.prod((complex(*term) for term in terms), start=1 + 0j)
        return [fit(whole.real, type), fit(whole.imag, type)]
    names = {"sum": "add", "prod": "mul", "any": "or", "all": "and"}
    op = names.get(reduction, reduction.removeprefix("arg"))
    if type is BOOL:
        op = "or" if op in ("or", "max") else "and"
    start = fit(identity(reduction, type), type)
    result = reduce(lambda a, b: _apply(op, type, a, b), values, start)
    if not reduction.startswith("arg"):
        return [result]
    return [next((k for k, value in enumerate(values) if value == result or value != value), 0)]


def _sum(values: list[float], type: Type) -> Any:
    try:
        return fit(math.fsum(values), type)
    except (OverflowError, ValueError):  # fsum refuses to give infinity or NaN for these
        return fit(sum(values), type)
