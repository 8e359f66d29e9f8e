"""Checks random loops with guarded edges: `python -m support.random_windows FIRST COUNT`.

Their guards become ranges of lanes, and their short loops unroll. The reference is the interpreter,
as some indices wrap around.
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

_LENGTHS = [1, 3, 15, 16, 17, 31, 33, 48, 56, 64, 65, 81, 130]
_SHIFTS = [0, 1, 1, 2, 5, -1, -20, 70, 2**30, -(2**31), 2**32 + 1, 2**63 - 9, 9 - 2**63, -(2**63)]


class RandomWindow:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        dtype = choose.choice(["float32"] * 4 + ["float64", "int32", "int8", "float16"])
        self.length, self.taps = choose.choice(_LENGTHS), choose.randint(1, 4)
        x = np.random.default_rng(seed).integers(-9, 9, (3, 2 * choose.choice(_LENGTHS)))
        x = x.astype(dtype)[:, :: choose.choice([1, 1, 1, -1, 2])]
        scalars = self.length, self.taps, choose.choice(_SHIFTS), choose.randint(1, 3)
        self.arguments = [guarded(x, at_end=seed % 2 > 0), *scalars]
        lines = [
            "@om.op",
            "def operator(x: om.Tensor, length: int, taps: int, shift: int, m: int):",
            *([f"    assert length == {self.length}"] if choose.random() < 0.3 else []),
            *(["    assert 0 < m < 4 and 0 <= length < 1000"] if choose.random() < 0.5 else []),
            "    out, n = om.zeros((3, length), om.float32), x.shape[1]",
            "    for i, j in om.foreach(out.shape):",
            *(f"        {line}" for line in self._body()),
            "    return out",
        ]
        self.source = "\n".join(lines) + "\n"

    def _guard(self, index):
        choose = self.random
        forms = [f"0 <= {index} < n"] * 3 + [f"{index} >= 0 and {index} <= n - 1"]
        forms += [f"not ({index} < 0 or {index} >= n)", f"0 <= {index} < n - shift"]
        forms += [f"0 <= {index} < {2**63 - 1} - m and j + s < n // 3"]
        forms += [f"0 <= {index} < n and {choose.choice(['j > s', '2 * j <= n', 'n - j > 3'])}"]
        return f"0 <= i + r - 1 < 3 and {choose.choice(forms)}"

    def _body(self):
        choose = self.random
        line = choose.choice(["j"] * 4 + ["2 * j", "m * j", "n - j", "j // 3", "j // m"])
        index = f"{line} + s - {choose.choice(['1', 'shift', 'shift'])}"
        element, guard = f"om.float32(x[i + r - 1, {index}])", self._guard(index)
        taps = choose.choice([self.taps, self.taps, "taps"])
        if choose.random() < 0.4:
            name, term = choose.choice(["sum", "max", "min"]), f"{element} if {guard} else 1"
            return [f"out[i, j] = om.{name}({term} for r, s in om.foreach((2, {taps})))"]
        update = choose.choice([f"total += {element} * (s + 1)", f"total = {element} - total"])
        inside = choose.choice(
            [
                [f"if {guard}:", f"    {update}"],
                [f"if not ({guard}):", f"    {choose.choice(['continue', 'break'])}", update],
                [f"if {guard}:", f"    {update}", "else:", "    total += 2"],
            ]
        )
        loops = ["for r in range(3):", f"    for s in range({taps}):"]
        return [
            "total = om.float32(0)",
            *loops,
            *(" " * 8 + x for x in inside),
            "out[i, j] = total",
        ]


def check(seed, folder, device="cpu"):
    """Gives "equal" or "IndexError"."""
    case = RandomWindow(seed)
    operator = load(case, folder, seed, {"om": om})

    def result(interpreted):
        try:
            return operator._call(case.arguments, {}, interpreted)
        except IndexError:
            return None

    expected = result(interpreted=True)
    with random_settings(case.random, device):
        found = result(interpreted=False)
    if expected is None or found is None:
        assert expected is found
        return "IndexError"
    assert_equal(found, expected)
    return "equal"


if __name__ == "__main__":
    sys.exit(partial(fuzz.main, check=check)(*sys.argv[1:]))
