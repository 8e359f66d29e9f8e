"""Computes expressions on demand, each once and outside every loop that it can leave.

A value that is the same in all lanes is one scalar. A varying one is a list of `parts`: separate
native vectors that keep the CPU's pipelines full. What varies only through the lanes' index also
has a scalar form, which is its value in the first lane.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...ir import expr as ir
from ...ir import walks
from ...ir.expr import Expr
from ...ir.nodes import Body
from ...ir.types import BOOL, Type
from ..lowering import Lowering
from .function import Function, Variable
from .instructions import Instructions
from .lane_ranges import LaneRanges
from .llvm_text import constants

Parts = list[str]
Value = str | Parts


def find_homes(body: Body, lower: Lowering) -> dict[Expr, int]:
    """For each expression, the `id` of the innermost body that holds all its uses."""
    paths: dict[Expr, tuple[int, ...]] = {}

    def use(expr: Expr, path: tuple[int, ...]) -> None:
        other = paths.setdefault(expr, path)
        if other is not path:
            paths[expr] = tuple(a for a, b in zip(path, other, strict=False) if a == b)

    for place in walks.places(body):
        path = tuple(id(step.body) for step in place.path)
        for operand in place.statement.operands:
            use(lower(operand), path)
    for expr in reversed(ir.operations(list(paths))):
        for arg in expr.args:
            use(arg, paths[expr])
    return {expr: path[-1] for expr, path in paths.items()}


class Values:
    def __init__(self, f: Function, lower: Lowering, homes: dict[Expr, int]) -> None:
        self.f, self.lower, self.homes = f, lower, homes
        self.one = Instructions(f)
        self.many = self.one  # the instructions for one part
        self.parts = 1
        self.varying = 0  # a bit for each leaf that differs between lanes
        # In a task: what depends only on the leaves `outside` is its caller's to compute.
        self.outside = 0
        self.captured: list[Expr] = []
        self.ranges: LaneRanges | None = None

    def varies(self, *exprs: Expr) -> bool:
        return bool(ir.dependencies(exprs) & self.varying)

    def bind(self, leaf: Expr, value: Value) -> None:
        self.f.scopes[-1].values[leaf, isinstance(value, list)] = value

    def fresh(self, type: Type, value: Value, bounds: tuple[int, int] | None = None) -> Expr:
        """A leaf that stands for a value that has been computed."""
        leaf = ir.leaf(type, bounds=bounds)
        self.bind(leaf, value)
        if isinstance(value, list):
            self.varying |= leaf.depends
        return leaf

    def scalar(self, expr: Expr) -> str:
        value: str = self._compute(self.lower(expr), vector=False)[0]
        return value

    def vector(self, expr: Expr) -> Parts:
        expr = self.lower(expr)
        if not self.varies(expr):
            return [self._splat(expr)] * self.parts
        return list(self._compute(expr, vector=True)[0])

    def get(self, expr: Expr, vector: bool) -> Value:
        return self.vector(expr) if vector else self.scalar(expr)

    def _find(self, key: Any) -> tuple[Any, int] | None:
        for depth in range(len(self.f.scopes) - 1, -1, -1):
            if key in (values := self.f.scopes[depth].values):
                return values[key], depth
        expr, form, *_ = key
        if form is not False or expr.depends & ~self.outside or not expr.depends:
            return None
        with self.f.at_depth(0):
            pointer = self.f.element("i64", "%environment", len(self.captured))
            self.bind(expr, self.f.let(f"load {self.one.type(expr.type)}, ptr {pointer}"))
        self.captured.append(expr)
        return self._find(key)

    def _depth(self, expr: Expr, floor: int) -> int:
        """The scope to compute in, given the deepest one that defines an operand."""
        scopes, home = self.f.scopes, self.homes.get(expr)
        rare = [depth for depth, scope in enumerate(scopes) if scope.is_rare]
        floor = max([floor, *rare])
        for depth in range(floor, len(scopes) - 1):
            if scopes[depth + 1].is_loop or id(scopes[depth].body) == home:
                return depth
        return len(scopes) - 1

    def _splat(self, expr: Expr) -> str:
        if expr.is_const:
            return self.many.constant(expr.value, expr.type)
        key = expr, "splat", self.many.lanes
        if found := self._find(key):
            return str(found[0])
        value, floor = self._compute(expr, vector=False)
        with self.f.at_depth(self._depth(expr, floor)):
            splat = self.f.scopes[-1].values[key] = self.many.splat(value, expr.type)
        return splat

    def _cheaper(self, expr: Expr) -> Expr | None:
        """Its other form as a vector, if it has one. All branches of an iteration share that."""
        ranges = self.ranges
        if not (ranges and (found := ranges.cheaper(self.lower.originals.get(expr, expr)))):
            return None
        new = ir.operations([found := self.lower(found)], skip=self.homes.__contains__)
        self.homes |= dict.fromkeys(new, id(ranges.body))
        return found

    def _compute(self, root: Expr, vector: bool) -> tuple[Any, int]:
        if root.is_const:
            return self.one.constant(root.value, root.type), 0
        if vector and (cheaper := self._cheaper(root)):
            return self._compute(cheaper, vector)

        def is_done(expr: Expr) -> bool:
            if vector and (not self.varies(expr) or self._cheaper(expr)):
                return True
            return self._find((expr, vector)) is not None

        location = self.f.location
        for expr in ir.operations([root], skip=is_done):
            operands = [self._compute(arg, vector and self.varies(arg)) for arg in expr.args]
            with self.f.at_depth(self._depth(expr, max(depth for _, depth in operands))):
                self.f.location = expr.location
                args = [value for value, _ in operands]
                if vector:
                    given = zip(expr.args, args, strict=True)
                    args = [
                        v if self.varies(a) else [self._splat(a)] * self.parts for a, v in given
                    ]
                self.bind(expr, self._emit(expr, args, vector))
        self.f.location = location
        found = self._find((root, vector))
        assert found is not None, f"{root.location}: {root} is used outside its scope"
        return found

    def _emit(self, expr: Expr, args: list[Any], vector: bool) -> Value:
        instructions = self.many if vector else self.one
        rows = [list(row) for row in zip(*args, strict=True)] if vector else [args]
        if expr.op == "saturate" and not vector:
            results = [instructions.exactly(expr, args[2:])]
        elif expr.op.startswith(("library.", "saturate")):
            results = self._unless_hard(expr, rows, instructions)
        else:
            results = [instructions.compute(expr, row) for row in rows]
        return results if vector else results[0]

    def _unless_hard(self, expr: Expr, rows: list[list[str]], instructions: Instructions) -> Parts:
        type = instructions.type(expr.type)
        results = [Variable(self.f, type) for _ in rows]
        for result, (_, usual, *_) in zip(results, rows, strict=True):
            result.set(usual)
        hard = [row[0] for row in rows]
        with self.f.when(self.any(hard) if instructions.lanes else hard[0], unlikely=True):
            for result, (is_hard, usual, *args) in zip(results, rows, strict=True):
                exact = instructions.exactly(expr, args)
                result.set(instructions.select(is_hard, type, exact, usual))
        return [result.get() for result in results]

    def lane_numbers(self, element: str) -> Parts:
        width = self.many.lanes
        starts = range(0, self.parts * width, width)
        return [constants(range(k, k + width), element).partition("> ")[2] for k in starts]

    # Masks

    def combine(self, op: str, a: Iterable[str], b: Iterable[str]) -> Parts:
        return [
            self.f.let(f"{op} {self.many.type(BOOL)} {x}, {y}") for x, y in zip(a, b, strict=True)
        ]

    def inverted(self, mask: Parts) -> Parts:
        return self.combine("xor", mask, [self.many.constant(True, BOOL)] * len(mask))

    def any(self, mask: Parts) -> str:
        return self._across("or", mask)

    def all(self, mask: Parts) -> str:
        return self._across("and", mask)

    def _across(self, op: str, mask: Parts) -> str:
        while len(mask) > 1:
            mask = mask[2:] + self.combine(op, mask[:1], mask[1:2])
        lanes = self.many.predicate_type, self.many.predicate(mask[0])
        return self.f.call("i1", f"llvm.vector.reduce.{op}.v{self.many.lanes}i1", lanes)

    def lane_bits(self, mask: Parts) -> str:
        """An i64 with a bit for each lane that is on."""
        let, lanes, bits = self.f.let, self.many.lanes, "0"
        for position, part in enumerate(mask):
            narrow = let(
                f"bitcast {self.many.predicate_type} {self.many.predicate(part)} to i{lanes}"
            )
            wide = let(f"zext i{lanes} {narrow} to i64") if lanes < 64 else narrow
            shifted = let(f"shl i64 {wide}, {position * lanes}")
            bits = let(f"or i64 {bits}, {shifted}")
        return bits

    def spill(self, parts: Parts, element: str) -> str:
        """The address of an array that holds the lanes."""
        lanes = self.many.lanes
        array = self.f.slot(f"[{len(parts) * lanes} x {element}]", 16)
        for position, part in enumerate(parts):
            pointer = self.f.element(element, array, position * lanes)
            self.f.do(f"store <{lanes} x {element}> {part}, ptr {pointer}, align 8")
        return array


class Register:
    """A variable that holds a scalar, or the parts of a vector."""

    def __init__(self, values: Values, type: Type, vector: bool) -> None:
        self.values, self.type, self.vector = values, type, vector
        self.text = (values.many if vector else values.one).type(type)
        self.variables = [
            Variable(values.f, self.text) for _ in range(values.parts if vector else 1)
        ]

    def get(self) -> Value:
        return self.parts() if self.vector else self.variables[0].get()

    def parts(self) -> Parts:
        return [variable.get() for variable in self.variables[: self.values.parts]]

    def read(self) -> Expr:
        return self.values.fresh(self.type, self.get())

    def clear(self) -> None:
        for variable in self.variables:
            variable.set("zeroinitializer")

    def set(self, value: Value, mask: Parts | None = None) -> None:
        """Fewer parts than the register has go to its first ones."""
        for position, part in enumerate([value] if isinstance(value, str) else value):
            variable = self.variables[position]
            if mask and self.vector:
                variable.set(
                    self.values.many.select(mask[position], self.text, part, variable.get())
                )
            else:
                variable.set(part)


def assign(registers: list[Register], exprs: list[Expr], mask: Parts | None = None) -> None:
    for register, expr in zip(registers, exprs, strict=True):
        register.set(register.values.get(expr, register.vector), mask)
