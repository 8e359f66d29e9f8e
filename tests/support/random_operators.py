"""Writes random operators, with arguments for them.

They use only arithmetic that IEEE defines exactly, and sum only whole numbers, so compiled code
must match the interpreter bit for bit. Each has at most one kind of check that can fail.
"""

import random
from contextlib import contextmanager

import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16
import numpy as np

import opsmith as om

INTEGERS = ["int32", "int32", "int64", "uint32", "uint64"]
FLOATS = ["float32", "float32", "float64"]
COMPUTED = [*INTEGERS, *FLOATS, *FLOATS, "bool", "complex64"]
STORED = [*COMPUTED, "int8", "uint8", "int16", "uint16", "float16", "bfloat16", "complex128"]
RISKS = [None] * 7 + [IndexError, IndexError, ZeroDivisionError, AssertionError]


class RandomOperator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        pick = self.pick
        self.risk = pick(RISKS)
        long = pick([1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 47, 64, 67, 70])
        self.shape = [
            pick([1, 2, 3]) for _ in range(pick([0, 1, 1, 2]) if long < 40 else pick([0, 1]))
        ]
        self.shape.insert(pick([len(self.shape)] * 3 + [0]), long if self.chance(0.97) else 0)
        common = pick(STORED)
        self.dtypes = {
            name: common if self.chance(0.5) else pick(STORED)
            for name in ("a", "b", "table", "out")
        }
        self.lines, self.helpers, self.depth, self.names = [], [], 1, 0
        self.variables = {"p": "float32", "q": "int32"}  # readable, with their types
        self.assignable, self.counters, self.arrays = [], ["s"], {}
        self.axes = []  # the indices of `out` that are in scope
        self.readable = ["a", "b"]
        self.loops, self.returns = 0, None
        self.jumps = []
        self.write_operator()

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def scope(self, header=None, **changes):
        kept = (
            "variables",
            "assignable",
            "counters",
            "arrays",
            "axes",
            "jumps",
            "loops",
            "returns",
            "depth",
        )
        saved = {name: getattr(self, name) for name in kept}
        vars(self).update(
            {k: v.copy() for k, v in saved.items() if isinstance(v, list | dict)}, **changes
        )
        if header:
            self.line(header)
            self.depth += 1
        yield
        vars(self).update(saved)

    # Expressions

    def index(self, size, own, depth):
        """An index for an axis of `size`, which the variable `own` walks."""
        shift, counter = self.pick([-2, -1, 1, 2, "s"]), self.pick(self.counters)
        if self.risk is IndexError and self.chance(0.15):
            return self.pick(
                [
                    f"{counter} + {shift}",
                    f"{counter} * {shift} + {self.pick(self.counters)}",
                    counter,
                ]
            )
        if own and self.chance(0.7):
            return self.pick(
                [own] * 5 + [f"{size} - 1 - {own}", f"{own} // 2", f"min({own} * 2, {size} - 1)"]
            )
        if depth and self.chance(0.25):
            return f"int({self.value(self.pick(INTEGERS), depth - 1)}) % {size}"
        moved = f"{own or counter} + {self.pick([shift, counter])}"
        return self.pick([f"min(max({moved}, 0), {size} - 1)", f"({moved}) % {size}", "0", "-1"])

    def element(self, depth):
        if self.arrays and self.chance(0.3):
            name = self.pick(list(self.arrays))
            return f"{name}[{self.index('4', None, depth)}]", self.arrays[name]
        if len(self.axes) < len(self.shape) or self.chance(0.2):
            return f"table[{self.index('m', None, depth)}]", self.dtypes["table"]
        name = self.pick(self.readable)
        dtype = self.dtypes.get(name, "float32")
        indices = [self.index(f"n{axis}", own, depth) for axis, own in enumerate(self.axes)]
        if self.chance(0.15):  # a neighbour, behind its guard
            axis = self.random.randrange(len(indices))
            indices[axis] = f"{self.axes[axis]} + {self.pick([-1, 1, 's'])}"
            guard = f"0 <= {indices[axis]} < n{axis}"
            return f"({name}[{', '.join(indices)}] if {guard} else om.{dtype}(1))", dtype
        return f"{name}[{', '.join(indices)}]", dtype

    def cast(self, text, source, dtype):
        if source.startswith("complex") and not dtype.startswith("complex"):
            text = f"({text}).{self.pick(['real', 'imag'])}"
        return text if source == dtype else f"om.{dtype}({text})"

    def atom(self, dtype, depth):
        kind = self.random.random()
        if kind < 0.4:
            return self.cast(*self.element(depth), dtype)
        if kind < 0.75:
            name = self.pick(self.assignable * 3 + list(self.variables))
            return self.cast(name, self.variables[name], dtype)
        if dtype == "bool":
            words = self.counters, ["<", ">", "==", "% 3 =="], "012s"
            return f"({' '.join(map(self.pick, words))})"
        return f"om.{dtype}({self.pick([self.pick(self.counters), 0, 1, 2, 3, 7])})"

    def value(self, dtype, depth=2):
        if depth <= 0 or self.chance(0.15):
            return self.atom(dtype, depth)
        kind, pick = self.random.random(), self.pick
        if kind < 0.12 and self.loops < 2:
            return self.cast(*self.reduction(depth), dtype)
        if kind < 0.17 and self.loops < 2 and self.returns is None:
            return self.call(dtype)
        if kind < 0.3:
            source = pick(STORED)
            computed = str(om.compute_dtype(source)).replace("128", "64")
            return self.cast(
                self.cast(self.value(computed, depth - 1), computed, source), source + "?", dtype
            )
        x, y = self.value(dtype, depth - 1), self.value(dtype, depth - 1)
        if kind < 0.42:
            test = self.value("bool", depth - 1)
            return pick([f"({x} if {test} else {y})", f"om.where({test}, {x}, {y})"])
        if dtype == "bool":
            if self.chance(0.35):
                return pick([f"({x} and {y})", f"({x} or {y})", f"(not {x})", f"({x} ^ {y})"])
            other = pick(INTEGERS + FLOATS)
            x, y = (
                self.value(other, depth - 1),
                pick([self.value(other, depth - 1), "2", pick(self.counters)]),
            )
            return f"({x} {pick(['<', '<=', '>', '>=', '==', '!='])} {y})"
        if self.chance(0.55) or dtype == "complex64":
            return f"({x} {pick('+-*')} {pick([y, y, '3'])})"
        forms = [f"min({x}, {y})", f"max({x}, {y})", f"abs({x})", f"(-{x})"]
        if dtype in FLOATS:
            forms += [f"({x} / {y})", f"({x} % {y})", f"({x} // {y})", f"om.fma({x}, {y}, p)"]
            return pick(forms + [f"om.{name}({x})" for name in ("sqrt", "floor", "ceil", "round")])
        divide = pick(["//", "%"])
        if self.risk is ZeroDivisionError:
            return f"({x} {divide} {y})"
        forms += [
            f"({x} {divide} {y} if {y} != 0 else {x})",
            f"({x} {divide} {pick([3, 4, 7])})",
        ] * 2
        forms.append(f"({x} {divide} (om.{dtype}(1) if {self.atom('bool', 0)} else ({y} & 7) + 1))")
        return pick(
            forms
            + [f"({x} {op} {y})" for op in ("&", "|", "^", "<<", ">>")]
            + [f"({x} ** ({y} & 3))"]
        )

    def extent(self, depth):
        uneven = f"int({self.value('int32', depth - 1)}) % {self.pick([3, 5, 11])}"
        return self.pick(["m", "m", "3", "s", "s + 2", f"{self.pick(self.counters)} % 4", uneven])

    def reduction(self, depth, along_an_axis=False):
        name = self.pick(["sum", "sum", "prod", "min", "max", "argmin", "argmax", "any", "all"])
        dtype = self.pick(INTEGERS if name == "prod" else [*INTEGERS, *FLOATS, "bool"])
        k, other, extent = self.name("k"), self.name("k"), self.extent(depth)
        if name[-3:] in ("min", "max"):
            extent = f"max({extent}, 1)"
        with self.scope(loops=self.loops + 1):
            self.counters += [k] * 3
            clause = f"for {k} in {self.pick(['om.foreach', 'om.foreach', 'range'])}({extent})"
            if along_an_axis or (self.axes and self.loops == 1 and self.chance(0.4)):
                axis = self.random.randrange(len(self.axes))
                self.axes[axis], clause = k, f"for {k} in om.foreach(n{axis})"
            elif self.chance(0.2):
                self.counters.append(other)
                clause = f"for {other}, {k} in om.foreach((2, {extent}))"
            if name[-3:] not in ("min", "max") and self.chance(0.25):
                clause += f" if {self.value('bool', 1)}"
            term = self.value(dtype, depth - 1)
            if along_an_axis and dtype != "bool":
                term += " + " + self.cast(
                    f"a[{', '.join(self.axes)}]", self.dtypes["a"] + "?", dtype
                )
        if name == "sum" and dtype in FLOATS:
            term = f"om.{dtype}(om.int8({term}))"
        text = f"om.{name}({term} {clause})"
        return f"({text} + 0.0)" if dtype in FLOATS and name in ("min", "max") else text, "number"

    def call(self, dtype):
        """A nested function with early returns, defined just before the current statement."""
        name, parameter, argument = self.name("helper"), self.name("x"), self.value(dtype, 1)
        outer, self.lines = self.lines, []
        shared = ", ".join(
            [*self.variables, *dict.fromkeys(self.counters), *self.arrays, *self.context()]
        )
        with (
            self.scope(depth=0),
            self.scope(f"def {name}({parameter}, {shared}):", returns=dtype, jumps=[]),
        ):
            self.variables[parameter], self.assignable = dtype, [parameter]
            self.statements(2, 2)
            self.line(f"return {self.value(dtype, 1)}")
        self.helpers += [*self.lines, "", ""]
        self.lines = outer
        return f"{name}({argument}, {shared})"

    def context(self):
        return [
            *dict.fromkeys(self.readable),
            "table",
            "m",
            *(f"n{k}" for k in range(len(self.shape))),
        ]

    # Statements

    def statements(self, count, depth):
        for _ in range(self.random.randint(1, count)):
            self.statement(depth)

    def statement(self, depth):
        kind, pick = self.random.random(), self.pick
        jumps = [*self.jumps, "return"] if self.returns else self.jumps
        if kind < 0.2 and depth:
            for header in ["if {}:", *pick([[], ["else:"], ["elif {}:"], ["elif {}:", "else:"]])]:
                with self.scope(header.format(self.value("bool"))):
                    self.statements(2, depth - 1)
                    if jumps and self.chance(0.25):
                        self.jump(pick(jumps))
        elif kind < 0.35 and jumps:
            with self.scope(f"if {self.value('bool')}:"):
                self.jump(pick(jumps))
        elif kind < 0.5 and depth and self.loops < 2:
            self.loop(depth)
        elif kind < 0.55:
            name, dtype = self.name("array"), pick(STORED)
            self.line(f"{name} = om.local(4, om.{dtype})")
            self.arrays[name] = dtype
        elif kind < 0.65 and self.arrays and self.returns is None and self.assignable:
            name = pick(list(self.arrays))
            self.line(f"{name}[{self.index('4', None, 1)}] = {self.stored(self.arrays[name])}")
        elif kind < 0.68 and self.returns is None:
            op = pick(["add", "min", "max"])
            self.line(
                f"om.atomic_{op}(count_{op}, {self.index('5', None, 1)}, {self.value('int32', 1)})"
            )
        elif kind < 0.75 and self.risk is AssertionError:
            test = f"{self.value('bool', 1)} or {self.value('bool', 1)}"
            self.line(f"assert {test}, f'{{{self.pick(self.counters)}}}'")
        elif self.assignable and self.chance(0.7):
            name = pick(self.assignable)
            self.line(f"{name} = {self.value(self.variables[name])}")
        else:
            self.declare()

    def jump(self, kind):
        self.line(f"return {self.value(self.returns, 1)}" if kind == "return" else kind)

    def declare(self, value=None):
        name, dtype = self.name("v"), self.pick(COMPUTED)
        self.line(f"{name} = {self.cast(*value, dtype) if value else self.value(dtype)}")
        self.variables[name] = dtype
        self.assignable.append(name)

    def loop(self, depth):
        k, extent = self.name("k"), self.extent(2)
        header = (
            f"for {k} in range({self.pick([extent, extent, f'{extent}, -1, -2', f'1, {extent}'])}):"
        )
        if is_while := self.chance(0.3):
            self.line(f"{k} = 0")
            also = self.pick(["", " and " + self.value("bool", 1)])
            header = f"while {k} < {extent}{also} and {k} < 9:"
        with self.scope(header, jumps=["break", "continue"], loops=self.loops + 1):
            self.counters += [k] * 2
            if is_while:
                self.line(f"{k} += 1")
            self.statements(3, depth - 1)
        if self.chance(0.15):
            with self.scope("else:"):
                self.statements(1, 0)

    def stored(self, dtype):
        """A value that every variable goes into, so that none of them is dead."""
        computed = str(om.compute_dtype(dtype)).replace("128", "64")
        terms = [
            self.value(computed),
            *(self.cast(v, self.variables[v], computed) for v in self.assignable[-3:]),
        ]
        return self.cast(
            f" {'^' if computed == 'bool' else '+'} ".join(terms), computed + "?", dtype
        )

    def foreach(self, target, dtype):
        first = len(self.axes)
        last = self.pick([len(self.shape)] * 2 + [first + 1])
        names = [self.name("i") for _ in range(first, last)]
        sizes = "".join(f"n{axis}, " for axis in range(first, last))
        header = f"for {', '.join(names)}, in om.foreach(({sizes})):"
        with self.scope(header, assignable=[], jumps=["continue"], arrays={}):
            self.axes += names
            self.counters += names * 2
            if last == len(self.shape) and self.chance(0.25):  # the commonest kind of operator
                self.declare(self.reduction(2, along_an_axis=True))
            elif self.chance(0.7):
                self.declare()
                self.statements(4, self.pick([0, 1, 2, 3]))
            if last < len(self.shape):
                self.foreach(target, dtype)
                return
            store = f"{target}[{', '.join(self.axes)}] = "
            if self.chance(0.2):
                with self.scope(f"if {self.value('bool')}:"):
                    self.line(store + self.stored(dtype))
            else:
                self.line(store + self.stored(dtype))

    def write_operator(self):
        self.line(f"{''.join(f'n{k}, ' for k in range(len(self.shape)))}= a.shape")
        self.line("m = table.size")
        if self.chance(0.15):  # which makes strides constant
            self.line(f"assert n{len(self.shape) - 1} == {self.shape[-1]}")
        self.line(f"out = om.zeros(a.shape, om.{self.dtypes['out']})")
        self.line("count_add, count_min, count_max = [om.zeros(5, om.int32) for _ in range(3)]")
        if uses_workspace := self.chance(0.2):
            self.line("work = om.full(a.shape, 1, om.float32)")
        if self.chance(0.3):
            self.declare()
            self.statements(2, 1)
        if uses_workspace:
            self.foreach("work", "float32")
            self.readable.append("work")
        with self.scope(
            self.pick([None] * 8 + [f"if {self.value('bool', 1)}:", "for _ in range(2):"])
        ):
            self.foreach("out", self.dtypes["out"])
        self.line("return out, count_add, count_min, count_max")

    # The results

    @property
    def source(self):
        signature = (
            "a: om.Tensor, b: om.Tensor, table: om.Tensor, p: om.float32, q: om.int32, s: int"
        )
        head = [
            "import opsmith as om",
            "",
            "",
            *self.helpers,
            "@om.op(strict=True)",
            f"def operator({signature}):",
        ]
        return "\n".join([*head, *self.lines, ""])

    def tensor(self, shape, dtype, may_broadcast=True):
        numbers, dtype = self.numbers, np.dtype(getattr(om, dtype))
        values = numbers.integers(-6, 9, shape) * self.pick([1, 1, 0.25, 37.3])
        if dtype.kind in "iub":
            values = values.astype(np.int64) << (numbers.random(shape) < 0.05) * (
                8 * dtype.itemsize - 2
            )
        else:
            odd = numbers.choice([np.nan, np.inf, -np.inf, -0.0, 1e-6, 6e4], shape)
            values = np.where(numbers.random(shape) < self.pick([0, 0.1]), odd, values)
            values = values + 1j * numbers.integers(-3, 3, shape) if dtype.kind == "c" else values
        axis, layout = self.random.randrange(len(shape)), self.pick(range(10))
        values = values.astype(dtype)
        if layout == 0:
            return np.asfortranarray(values)
        if layout == 1:
            return np.flip(values, axis)
        if layout == 2:
            return np.repeat(values, 2, axis)[(slice(None),) * axis + (slice(None, None, 2),)]
        if layout == 3 and may_broadcast and values.size:
            return np.broadcast_to(values.take([0], axis), shape)
        return values

    def arguments(self):
        shapes = {"a": self.shape, "b": self.shape, "table": [self.pick([1, 3, 5, 9, 19, 37])]}
        tensors = [self.tensor(shape, self.dtypes[name]) for name, shape in shapes.items()]
        return [
            *tensors,
            self.pick([0.5, -2.0, 3.0]),
            self.pick([-3, 0, 2]),
            self.pick([-1, 0, 1, 2, 3]),
        ]

    def outs(self):
        if self.chance(0.5):
            return None
        return self.tensor(self.shape, self.dtypes["out"], False), *(
            self.tensor([5], "int32", False) for _ in range(3)
        )
