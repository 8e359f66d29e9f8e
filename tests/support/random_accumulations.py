"""Checks random accumulations: `python -m support.random_accumulations FIRST COUNT [DEVICE]`.

The reference is the same source, run by Python on NumPy's widest types. All terms are small
integers, so any order gives the same result.
"""

import random
import sys
import textwrap
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

import opsmith as om
from opsmith.tuning import Accumulation
from support import fuzz, gpus
from support.fuzzing.compiling import load
from support.fuzzing.each_pass import check_each_pass
from support.fuzzing.outcomes import check_outcome
from support.guarded import guarded
from support.levels import HOST, LEVELS, compiling_for
from support.random_contractions import PLAIN, _nest, _widened

_SIZES = [0, 1, 2, 3, 7, 16, 17, 33, 70, 131]
_MOST_ITERATIONS, _MOST_INTERPRETED = 3000, 150
_MOST_INTERPRETED_ELEMENTS = 3000  # The interpreters fill a result one element at a time.
_FLOATS = ["float32", "float32", "float64", "float16", "complex64"]
_INTEGERS = ["int32", "int64", "uint32", "int16", "uint8"]

# With these, tiny tensors take the paths that are meant for large ones.
_AS_IF_LARGE = [
    {"work_for_a_table": 1, "work_for_an_element": 0},
    {"work_for_a_table": 20, "work_for_an_element": 1},
    {"most_tables": 4},
    {"table_bytes": 4096},
    {"enough_tasks": 2},
]


class RandomAccumulation:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.axes = list("ijk"[: choose.randint(1, 3)])
        self.sizes = {axis: choose.choice(_SIZES[choose.random() < 0.9 :]) for axis in self.axes}
        while self.iterations > _MOST_ITERATIONS:
            self.sizes[choose.choice(self.axes)] //= 2
        self.parameters = {axis.upper(): size for axis, size in self.sizes.items()}
        fixed = [axis for axis in self.axes if choose.random() < 0.25]
        self.head = [f"assert {axis.upper()} == {self.sizes[axis]}" for axis in fixed]
        self.results, self.tail, self.elements = [], [], 0
        body = []
        for number in range(choose.choice([1, 1, 1, 2, 3])):
            body += choose.choice([self._into_a_tensor] * 3 + [self._into_a_name])(f"y{number}")
        if choose.random() < 0.25:
            shape, at = ", ".join(self.axes).upper(), ", ".join(self.axes)
            self.head.append(f"other = om.zeros(({shape},), om.int32)")
            self.results.append("other")
            body.insert(choose.choice([0, len(body)]), f"other[{at}] = {self._term('int32')}")
        if choose.random() < 0.15:
            body = [f"if {self._term('int32')} == 1:", "    continue", *body]
        declared = ", ".join(
            f"{name}: {'int' if isinstance(value, int) else 'om.Tensor'}"
            for name, value in self.parameters.items()
        )
        lines = [*self.head, *_nest(self._loops(), body), *self.tail]
        inside = textwrap.indent("\n".join([*lines, f"return {', '.join(self.results)},"]), "    ")
        self.source = f"@om.op\ndef operator({declared}):\n{inside}\n"

    @property
    def iterations(self):
        return int(np.prod(list(self.sizes.values())))

    def _loops(self):
        choose = self.random
        order = choose.sample(self.axes, len(self.axes))
        if choose.random() < 0.5:
            return [f"for {', '.join(order)}, in om.foreach(({', '.join(order).upper()},)):"]
        kinds = ["om.foreach"] * 3 + ["range"]
        return [f"for {axis} in {choose.choice(kinds)}({axis.upper()}):" for axis in order]

    def _table(self, dtype, low, high):
        """An element of a new tensor, on some of the axes."""
        axes = self.random.sample(self.axes, self.random.randint(1, len(self.axes)))
        array = self.numbers.integers(low, high, [self.sizes[a] for a in axes]).astype(dtype)
        layouts = [array] * 3 + [np.asfortranarray(array), np.repeat(array, 2, -1)[..., ::2]]
        self.parameters[name := f"t{len(self.parameters)}"] = self.random.choice(layouts)
        return f"{name}[{', '.join(axes)}]"

    def _term(self, dtype, op="+"):
        if op == "*":
            return f"(1 - 2 * {self._table('int32', 0, 2)})"
        if self.random.random() < 0.15 and op in "+-":
            return "1"
        return self._table(dtype, 0 if "uint" in dtype else -2, 4)

    def _kind(self):
        choose = self.random
        dtype = choose.choice(choose.choice([_FLOATS, _INTEGERS]))
        ops = ["+"] * 5 + ["-"]
        if dtype != "complex64":
            ops += ["max", "min"] + ["*"] * (dtype != "uint32") + ["|", "&"] * ("int" in dtype)
        return dtype, choose.choice(ops)

    def _updates(self, target, dtype, op):
        """`target` gives what to update, which may differ each time."""
        choose, lines = self.random, []
        for _ in range(choose.choice([1, 1, 1, 2])):
            own, term = target(), self._term(dtype, op)
            update = [choose.choice([f"{own} {op}= {term}"] * 3 + [f"{own} = {own} {op} {term}"])]
            if op in ("max", "min"):
                update = [f"{own} = {op}({', '.join(choose.sample([own, term], 2))})"]
            if (form := choose.random()) < 0.25:
                update = _nest([f"if {self._table('int32', 0, 3)}:"], update)
            elif form < 0.32:
                update = _nest([f"for again in range({self._table('int32', 0, 3)}):"], update)
            elif form < 0.36:
                update = ["left = 2", *_nest(["while left:"], ["left -= 1", *update])]
            lines += update
        return lines

    def _index(self):
        """What writes an index, and the size that it needs."""
        choose = self.random
        axis, other = choose.choice(self.axes), choose.choice(self.axes)
        size, bins = self.sizes[axis], choose.choice([1, 2, 5, 200])
        too_many = choose.random() < 0.05
        return choose.choice(
            [
                (lambda: axis, size),
                (lambda: axis, size),
                (lambda: str(choose.randrange(2)), 2),
                (lambda: f"{axis} + {other}", size + self.sizes[other]),
                (lambda: f"{axis} // 3", size),
                (lambda: f"{axis} * {other.upper()} + {other}", (size + 1) * self.sizes[other]),
                *[(lambda: self._table("int64", 0, bins + too_many), bins)] * 3,
            ]
        )

    def _into_a_tensor(self, name):
        (dtype, op), choose = self._kind(), self.random
        indices = [self._index() for _ in range(choose.choice([0, 1, 1, 1, 2]))]
        shape = tuple(min(size, 400) for _, size in indices)
        self.elements += np.prod(shape)
        self.head.append(f"{name} = om.full({shape}, {choose.choice([1, 3])}, om.{dtype})")
        self.results.append(name)

        def target():
            return f"{name}[{', '.join(index() for index, _ in indices) or '()'}]"

        if op == "+" and dtype in ("float32", "int64") and choose.random() < 0.3:
            return [f"om.atomic_add({name}, ({target()[len(name) + 1 : -1]}), {self._term(dtype)})"]
        return self._updates(target, dtype, op)

    def _into_a_name(self, name):
        dtype, op = self._kind()
        self.head.append(f"{name} = {self.random.choice(['1', '3'])}")
        self.results.append(f"om.full((), {name}, om.{dtype})")
        return self._updates(lambda: name, dtype, op)


class _Plain:
    """NumPy's widest types stand for Opsmith's."""

    def __getattr__(self, name):
        return (
            getattr(PLAIN, name, None)
            if hasattr(PLAIN, name)
            else _widened(np.zeros((), name)).dtype
        )

    @staticmethod
    def full(shape, value, dtype):
        return np.full(shape, value, dtype)

    @staticmethod
    def atomic_add(tensor, index, value):
        tensor[index] += value


def _target(choose):
    level, lowered = choose.choice([*LEVELS.values(), HOST, HOST]), {}
    for thresholds in _AS_IF_LARGE:
        if choose.random() < 0.4:
            lowered |= thresholds
    tuning = replace(level.tuning, accumulation=Accumulation(**lowered), least_iteration_cost=3e4)
    return replace(level, tuning=replace(tuning, resources=(choose.choice([1, 2, 5]), 1 << 20)))


def check(seed, folder, device="cpu"):
    """Gives "equal" or "IndexError"."""
    case = RandomAccumulation(seed)
    operator, reference = load(case, folder, seed, {"om": om}), {"om": _Plain()}
    exec(case.source, reference)
    try:
        expected = reference["operator"](*map(_widened, case.parameters.values()))
    except IndexError:
        expected = None
    arguments = [
        value if isinstance(value, int) else guarded(value, at_end=seed % 3 > 0)
        for value in case.parameters.values()
    ]

    def check_result(found):
        for got, wanted in zip(map(np.asarray, found), expected, strict=True):
            # A range loop around the foreach rounds a large float16 each time.
            tolerance = 0.05 * (got.dtype == np.float16 and abs(wanted).max(initial=0) > 2048)
            np.testing.assert_allclose(got, wanted.astype(got.dtype), tolerance)

    def compare(function):
        check_outcome(function, arguments, expected, check_result)

    with ExitStack() as stack:
        stack.enter_context(compiling_for(_target(case.random)))
        if device != "cpu":
            stack.enter_context(gpus.calling_on(device, True, True))
        elif case.iterations <= _MOST_INTERPRETED and case.elements <= _MOST_INTERPRETED_ELEMENTS:
            compare(lambda *given: operator._call(given, {}, True))
            check_each_pass(operator, arguments, compare)
        compare(operator)
    return "IndexError" if expected is None else "equal"


if __name__ == "__main__":
    sys.exit(partial(fuzz.main, check=check)(*sys.argv[1:]))
