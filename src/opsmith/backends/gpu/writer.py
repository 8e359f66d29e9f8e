"""The text of one kernel: its variables, its expressions and what the host passes to it."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.location import Location
from ...ir.nodes import Buffer, Statement
from ...ir.types import F64, I64, Type
from ...language.errors import Mistake
from . import c_text
from .target import WIDEST_ACCESS
from .unit import LATER_FLAGS, Unit

_MOST_PASSED = 48
_MOST_DECLARED_BYTES = 48 << 10


class Writer:
    """Variables are declared at the top, where no `goto` can pass them."""

    def __init__(self, unit: Unit, host_leaves: int, location: Location) -> None:
        self.unit, self.target, self.location = unit, unit.target, location
        self.buffers: dict[Buffer, str] = {}  # those that are parameters
        self.words: dict[Expr, str] = {}  # the other parameters
        self.arrays: dict[Buffer, str] = {}  # those of a thread or of a block
        self.shared: set[Buffer] = set()
        self.on_yield: list[Callable[[list[Expr]], None]] = []
        self.exits: dict[Statement, tuple[str, list[str]]] = {}  # each block's label and results
        self.staged: dict[Statement, str] = {}  # the lanes that stand in for a wide access
        self._host_leaves, self._earlier_flags = host_leaves, list(unit.flags)
        self._values: ChainMap[Expr, str] = ChainMap()
        self.is_manual = False  # It is a launch, with a grid and a block of its own.
        self._top: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._shared_arrays: dict[
            str, tuple[str, int, int]
        ] = {}  # each one's type, length and bytes
        self._costly: dict[Expr, bool] = {}
        self._passed: set[Expr] = set()

    def name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def line(self, text: str) -> None:
        self._lines.append("  " * len(self._values.maps) + text)

    def at_top(self, text: str) -> None:
        if text not in self._top:
            self._top.append(text)

    @contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._values = self._values.new_child()
        yield
        self._values = self._values.parents
        self.line("}")

    def note(self, text: str) -> None:
        self.unit.note(self.location, text)

    def type_name(self, type: Type, at: Location | None = None) -> str:
        if type.component is F64 and not self.target.has_float64:
            raise Mistake(
                "this computes in float64, which this device lacks",
                "Use float32. Weak floats are float64: cast them first, as in om.float32(i) * 0.5.",
            ).at(at or self.location)
        return c_text.type_name(type.component)

    # Values

    def bind(self, leaf: Expr, text: str) -> None:
        self._values[leaf] = text

    def fresh(self, text: str, type: Type = I64, bounds: tuple[int, int] | None = None) -> Expr:
        """An expression that stands for some C."""
        self.bind(leaf := ir.leaf(type, bounds=bounds), text)
        return leaf

    def unpacked(self, word: str, type: Type) -> Expr:
        return self.fresh(self.constant(c_text.from_word(word, type), type), type)

    def count(self, text: str) -> Expr:
        return self.fresh(text, I64, (0, 1 << 62))

    def variable(self, type: Type, length: int = 0) -> str:
        name = self.name("v")
        self.at_top(f"{self.type_name(type)} {name}{f'[{length}]' if length else ' = 0'};")
        return name

    def variables(self, leaves: Sequence[Expr]) -> list[str]:
        for leaf in leaves:
            self.bind(leaf, self.variable(leaf.type))
        return [self._values[leaf] for leaf in leaves]

    def assign(self, names: Sequence[str], exprs: Sequence[Expr]) -> None:
        """All at once, so the expressions may read the variables."""
        values = list(map(self.value, exprs))
        values = [
            self.constant(value, expr.type) if value in names else value
            for expr, value in zip(exprs, values, strict=True)
        ]
        for name, value in zip(names, values, strict=True):
            self.line(f"{name} = {value};")

    def constant(self, text: str, type: Type = I64, at: Location | None = None) -> str:
        """The name of its value at this point."""
        name = self.name("t")
        self.line(f"const {self.type_name(type, at)} {name} = {text};")
        return name

    def value(self, root: Expr) -> str:
        root = self.unit.lower(root)
        for expr in ir.operations([root], skip=self._costly.__contains__):
            has_float64 = any(x.type is F64 or self._costly.get(x) for x in expr.args)
            self._costly[expr] = has_float64 or expr.type is F64 or expr.op == "quotient"
        for expr in ir.operations([root], skip=lambda e: e in self._values or self._is_passed(e)):
            text = c_text.operation(expr, list(map(self._operand, expr.args)))
            self._values[expr] = self.constant(text, expr.type, expr.location)
        return self._operand(root)

    def _is_passed(self, expr: Expr) -> bool:
        """The host computes what it can, or once there is much of that, what a GPU is slow at."""
        if expr.depends & ~self._host_leaves:
            return False
        if len(self._passed) < _MOST_PASSED or self._costly.get(expr, not expr.args):
            self._passed.add(expr)
        return expr in self._passed

    def _operand(self, expr: Expr) -> str:
        if expr.is_const:
            return c_text.literal(expr.value, expr.type)
        if expr not in self._values:
            if self._is_passed(expr):
                word = self.words[expr] = self.name("word")
            else:
                word = f"{self.pointer(self.unit.state)}[{self.unit.cells[expr]}]"
            name = self._values.maps[-1][expr] = self.name("p")
            type = self.type_name(expr.type)
            self.at_top(f"const {type} {name} = {c_text.from_word(word, expr.type)};")
        return self._values[expr]

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self.arrays:
            return self.arrays[buffer]
        if buffer not in self.buffers:
            self.type_name(buffer.type)
            self.buffers[buffer] = self.name(f"b_{c_name(buffer.name)}_")
        return self.buffers[buffer]

    def share(self, name: str, type: Type, length: int) -> None:
        """Declares an array for the block."""
        length = max(length, 1)
        self._shared_arrays[name] = c_text.element_name(type), length, length * type.size

    def _shared_declarations(self) -> tuple[list[str], int]:
        """Also gives the bytes that a launch must add, as CUDA's code may declare only so many."""
        arrays = self._shared_arrays.items()
        sizes = (-(-size // WIDEST_ACCESS) * WIDEST_ACCESS for _, (_, _, size) in arrays)
        *starts, total = accumulate(sizes, initial=0)
        if self.target.dialect != "cuda" or total <= _MOST_DECLARED_BYTES:
            return [f"SHARED {type} {name}[{length}];" for name, (type, length, _) in arrays], 0
        places = zip(arrays, starts, strict=True)
        lines = (f"{own[0]} *{name} = ({own[0]} *)(arena + {at});" for (name, own), at in places)
        return ["SHARED_ARENA", *lines], total

    def finish(self, threads: int, repeats: bool, meets: bool) -> None:
        """Adds the kernel to its unit. Blocks may have up to `threads`."""
        name = f"opsmith_{c_name(self.unit.program.name)}_{len(self.unit.kernels)}"
        # An earlier kernel's check may be what keeps this one in bounds.
        failed = [f"{self.pointer(self.unit.state)}[{flag}]" for flag in self._earlier_flags]
        if repeats:  # and in a loop, so may a later one's
            failed.append(LATER_FLAGS)
            # Threads that meet must agree, and their own flag may change as they start.
            first = len(self.unit.flags if meets else self._earlier_flags)
            self.unit.repeated[name] = self.pointer(self.unit.state), first
        buffers = [f"({c_text.element_name(b.type)}, {text})" for b, text in self.buffers.items()]
        words = len(self.words) + len(buffers) * (1 if self.target.dialect == "cuda" else 2)
        if 8 * words > self.target.parameter_bytes:
            raise Mistake(
                f"this loop's tensors, sizes and scalars take {8 * words} bytes, and this device "
                f"gives a kernel {self.target.parameter_bytes}",
                "Split it into loops that each use fewer tensors.",
            ).at(self.location)
        parameters = [*(f"BUFFER{b}" for b in buffers), *(f"i64 {w}" for w in self.words.values())]
        declarations, shared_bytes = self._shared_declarations()
        self.unit.shared_bytes.append(shared_bytes)
        top = [*(f"OPEN{buffer}" for buffer in buffers), *declarations, *self._top]
        if failed:
            top.append(f"if ({' | '.join(failed)}) return;")
        # Told that one block at a time will do, ptxas uses more registers before it spills.
        bounds = f"{threads}, 1" if self.is_manual and self.target.dialect == "cuda" else threads
        lines = [f"KERNEL({bounds}) {name}({', '.join(parameters)}) {{", *(f"  {t}" for t in top)]
        self.unit.kernels[name] = "\n".join([*lines, *self._lines, "}\n"])


def c_name(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", text))[:40]
