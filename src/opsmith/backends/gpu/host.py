"""What the host does in a stage, as steps for the small machine of native/gpu/program.cpp.

A step is a name and its numbers. Those are registers, except where a comment says otherwise. A
register holds a value's bits, and the first ones start as the parameters.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ...ir.types import BF16, F16, F32, F64, I64, TYPES, U16, U32, Type
from ..abilities import Abilities
from ..lowering import Lowering
from .c_text import word_of
from .unit import Unit

Step = tuple[str, list[int]]


def _letter(type: Type) -> str:
    return {F32: "s", F64: "d"}.get(type, "i" if type.is_int and type.signed else "u")


def _container(type: Type) -> int:
    return TYPES.index({F16: U16, BF16: U16, F32: U32, F64: I64}.get(type, type))


class Host:
    def __init__(self, unit: Unit, buffers: list[nodes.Buffer], body: Callable[[Host, Body], None]):
        self.unit, self.body = unit, body
        self.steps: list[Step] = []
        self.launches: list[tuple[list[int], list[nodes.Buffer]]] = []  # still to be numbered
        self.buffers = buffers  # the outputs and the workspaces, which plan gives sizes
        self.reserved: list[nodes.Buffer] = []  # those that launch allocates
        parameters = unit.program.layout + unit.program.scalars
        self.registers = [0] * len(parameters)  # as they start
        self.leaves = unit.program.parameters  # those whose values are in registers
        self._values = ChainMap({p: k for k, p in enumerate(parameters) if not p.is_const})
        self._lower = Lowering(Abilities(converts_float16=False))
        self._exits: dict[Statement, tuple[list[list[int]], list[int]]] = {}
        self._carried: list[list[int]] = []

    @property
    def is_in_loop(self) -> bool:
        return bool(self._carried)

    def step(self, name: str, *numbers: int) -> list[int]:
        self.steps.append((name, list(numbers)))
        return self.steps[-1][1]

    def _register(self, word: int = 0) -> int:
        self.registers.append(word)
        return len(self.registers) - 1

    def _declare(self, leaves: Sequence[Expr]) -> list[int]:
        self._values.update({leaf: self._register() for leaf in leaves})
        self.leaves |= ir.dependencies(leaves)
        return [self._values[leaf] for leaf in leaves]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        saved = self._values, self.leaves
        self._values = self._values.new_child()
        yield
        self._values, self.leaves = saved

    def value(self, root: Expr) -> int:
        root = self._lower(root)
        for expr in ir.operations([root], skip=self._values.__contains__):
            op, source = expr.op.removeprefix("library."), _letter(expr.args[-1].type)
            if op in ("cast", "truncate"):
                op = f"as_{_letter(expr.type)}"
            args = list(map(self._operand, expr.args))
            self._values[expr] = result = self._register()
            # The second number is the dtype to which the result wraps.
            self.step(f"{op}.{source}", result, _container(expr.type), *args)
        return self._operand(root)

    def _operand(self, expr: Expr) -> int:
        if expr.is_const and expr not in self._values:
            self._values.maps[-1][expr] = self._register(word_of(expr.value, expr.type))
        if expr not in self._values:
            self.unit.note(ir.pool().location, "makes the host wait for a value from the device")
            # After the register come a word of the state, and a dtype.
            self.step("fetch", *self._declare([expr]), self.unit.cells[expr], _container(expr.type))
        return self._values[expr]

    def _assign(self, registers: list[int], exprs: list[Expr]) -> None:
        values, copies = list(map(self.value, exprs)), [self._register() for _ in exprs]
        for to, source in [*zip(copies, values, strict=True), *zip(registers, copies, strict=True)]:
            self.step("move", to, source)

    def _jump(self, *unless: int) -> list[int]:
        """The first number is the step to go to, which `_land` fills in."""
        return self.step("jump_unless" if unless else "jump", 0, *unless)

    def _land(self, jumps: list[list[int]]) -> None:
        for jump in jumps:
            jump[0] = len(self.steps)

    def branch(self, condition: Expr, then: Callable[[], None], other: Callable[[], None]) -> None:
        if condition.is_const:
            (then if condition.value else other)()
            return
        to_other = self._jump(self.value(condition))
        with self._scope():
            then()
        to_end = self._jump()
        self._land([to_other])
        with self._scope():
            other()
        self._land([to_end])

    def _require(self, holds: Expr, failure: nodes.Failure, reported: list[Expr]) -> None:
        def fail() -> None:
            words = [ir.cast(x, F64 if x.type.is_float else I64) for x in reported]
            self.step("fail", self.value(ir.const(failure.number)), *map(self.value, words))

        self.branch(holds, lambda: None, fail)

    def address(self, buffer: nodes.Buffer) -> Expr:
        """The last number of the step is the buffer's."""
        (register,) = self._declare([address := ir.leaf(I64)])
        self.launches.append((self.step("address", register), [buffer]))
        return address

    def reserve(self, statement: Statement) -> None:
        """The last number of either step is the buffer's."""
        assert isinstance(statement, nodes.Allocate | nodes.Grow)
        ir.pool().location, buffer = statement.location, statement.buffer
        if buffer.is_late:
            sizes = map(self.value, statement.args)  # They follow the output's position.
            self.launches.append(
                (self.step("output", self.buffers.index(buffer), *sizes), [buffer])
            )
            return
        counts = [math.prod(statement.args, start=ir.const(1)), ir.const(0)]
        counts = statement.values if isinstance(statement, nodes.Grow) else counts
        if buffer not in self.reserved:
            self.reserved.append(buffer)
        step = self.step("reserve", *(self.value(n * buffer.type.size) for n in counts))
        self.launches.append((step, [buffer]))

    def statement(self, statement: Statement) -> None:
        ir.pool().location, args, bodies = statement.location, statement.args, statement.bodies
        match statement:
            case nodes.Check():
                self._require(args[0], statement.failure, args[1:])
            case nodes.Bounds():
                self._require((args[0] >= 0) & (args[0] < args[1]), statement.failure, args)
            case nodes.Allocate():
                size = math.prod(args, start=ir.const(statement.buffer.type.size))
                self.step("set_bytes", self.buffers.index(statement.buffer), self.value(size))
            case nodes.Result():
                self.step("set_sizes", *map(self.value, args))
            case nodes.If():
                self.branch(
                    args[0], lambda: self.body(self, bodies[0]), lambda: self.body(self, bodies[1])
                )
            case nodes.Block():
                self._exits[statement] = [], self._declare(statement.results)
                with self._scope():
                    self.body(self, bodies[0])
                self._land(self._exits[statement][0])
            case nodes.Exit():
                jumps, results = self._exits[statement.target]
                self._assign(results, args)
                jumps.append(self._jump())
            case nodes.Loop():
                self._loop(statement)
            case nodes.Yield():
                self._assign(self._carried[-1], args)

    def _loop(self, loop: nodes.Loop) -> None:
        with self._scope():
            counter, *carried = registers = self._declare(loop.params)
            self._assign(registers, [ir.const(0), *loop.args])
            head = len(self.steps)
            self._carried.append(carried)
            self.body(self, loop.bodies[0])
            self._carried.pop()
            self.step("repeat", head, counter)
