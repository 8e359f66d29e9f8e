"""Checks random integer arithmetic: `python -m support.random_integers FIRST COUNT [DEVICE]`.

Some of it fits narrow lanes, and some divides by a scalar. The reference is Python's integers.
"""

import random
import sys
from functools import partial

import numpy as np

import opsmith as om
from support import fuzz
from support.fuzzing.compiling import load, random_settings
from support.guarded import guarded
from support.operators import assert_equal

_NARROW, _WIDE = (
    ["uint8", "uint8", "int8", "int16", "uint16"],
    ["int32", "int64", "uint32", "uint64"],
)
_SOURCE = """@om.op
def operator(a: om.Tensor, b: om.Tensor, y: om.MutableTensor, s: int):
    n = {size}
    for i in om.foreach(n):
        {statement}
"""


def _wrapped(value, dtype):
    limits = np.iinfo(dtype)
    return (int(value) - limits.min) % (1 << limits.bits) + limits.min


class RandomIntegers:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.numbers, length = np.random.default_rng(seed), choose.choice([1, 7, 33, 64, 150, 300])
        self.is_narrow = choose.random() < 0.6
        if self.is_narrow:
            self.dtypes = [choose.choice(_NARROW) for _ in range(3)]
            self.dtypes = choose.choice([self.dtypes, self.dtypes[:1] * 3])
            self.scalar = choose.choice([0, 3, 100, 255, 256, -1, -200, 70_000])
            value = self._narrow(choose.randint(1, 3))
        else:
            self.dtypes = [choose.choice(_WIDE)] * 3
            self.scalar = 0
            while not self.scalar:
                self.scalar = _wrapped(
                    self._values(self.dtypes[0], 9)[choose.randrange(9)], "int64"
                )
            divisor = choose.choice(["D(s)", "D(s)", "D(s)", "7", "1000003"])
            dividend = "a[i]"
            if self.dtypes[0] == "int64":
                dividend = choose.choice([dividend, dividend, "i", "(i - 100)", "(a[i] >> 15)"])
            value = f"{dividend} {choose.choice(['//', '%'])} {divisor}"
        statement = f"y[i] = D({value})"
        if self.is_narrow and choose.random() < 0.2:
            statement = f"if {self._test(1)}: {statement}"
        size = choose.choice(["len(y)", "len(y)", str(length)])
        self.source = _SOURCE.format(size=size, statement=statement)
        self.tensors = [self._values(dtype, length) for dtype in self.dtypes]
        step = choose.choice([1, 1, 1, -1, 2])
        self.tensors[0] = np.repeat(self.tensors[0], abs(step))[::step]

    def _values(self, dtype, length):
        limits = np.iinfo(dtype)
        values = self.numbers.integers(limits.min, limits.max, length, dtype, endpoint=True)
        values >>= self.numbers.choice([0, 0, limits.bits // 2, limits.bits - 3], length).astype(
            dtype
        )
        edges = np.array([limits.min, limits.max, 1, limits.min + 1, _wrapped(-1, dtype)], dtype)
        return np.where(
            self.numbers.random(length) < 0.3, self.numbers.choice(edges, length), values
        )

    def _test(self, depth):
        other = self.random.choice([self._narrow(depth - 1), "s", "s", "128"])
        return f"{self._narrow(depth - 1)} {self.random.choice(['<', '<=', '==', '>'])} {other}"

    def _narrow(self, depth):
        """No value leaves int32, in which the operator computes."""
        choose = self.random
        if depth <= 0:
            near = ["a[max(i - 1, 0)]", "b[n - 1 - i]", "(a[i + 1] if i + 1 < n else b[i])"]
            return f"I({choose.choice(['a[i]', 'b[i]'] * 6 + near)})"
        x, y, k = (
            self._narrow(depth - 1),
            self._narrow(choose.randrange(depth)),
            choose.randint(1, 9),
        )
        return choose.choice(
            [
                *(f"({x} {op} {y})" for op in "++--&|^"),
                *(f"({x} {op} {k})" for op in ("*", ">>", ">>", "//", "%")),
                f"({x} << {k % 4})",
                f"({x} + s)",
                f"({self._narrow(0)} * ({self._narrow(0)} & 15))",
                f"min({x}, {y})",
                f"max(min({x}, 255), 0)",
                f"abs({x})",
                f"(~{x})",
                f"I(D({x}))",
                f"({x} if {self._test(depth)} else {y})",
                f"I(sum(I(a[min(i + k, n - 1)]) for k in range({k % 3 + 2})))",
            ]
        )


def check(seed, folder, device="cpu"):
    case = RandomIntegers(seed)
    result = case.dtypes[2]
    operator = load(case, folder, seed, {"om": om, "D": getattr(om, result), "I": om.int32})
    plain = type("om", (), {"op": lambda f: f, "Tensor": 0, "MutableTensor": 0, "foreach": range})
    names = {"om": plain, "D": partial(_wrapped, dtype=result), "I": int}
    exec(case.source, names)
    expected = [tensor.tolist() for tensor in case.tensors]
    names["operator"](*expected, case.scalar)
    given = [guarded(tensor, at_end=seed % 3 > 0) for tensor in case.tensors]
    with random_settings(case.random, device):
        operator(*given, case.scalar)
    assert_equal(given[2], np.array(expected[2], result))
    return "equal"


if __name__ == "__main__":
    sys.exit(partial(fuzz.main, check=check)(*sys.argv[1:]))
