"""Checks random `range` loops over tensors: `python -m support.random_ranges FIRST COUNT [DEVICE]`.

Some of their iterations are independent, some pass elements on, and some repeat a load or a
reduction. The reference is the same source, run by Python on NumPy's int64.
"""

import random
import sys
import textwrap
from functools import partial

import numpy as np

import opsmith as om
from support import fuzz
from support.fuzzing.compiling import load
from support.fuzzing.outcomes import check_in_place
from support.random_contractions import PLAIN, _nest

_ROWS, _COLUMNS = [0, 1, 2, 5, 9, 18], [0, 1, 3, 8, 17, 33, 70]
_MARGIN = 2  # around the indices that the loops visit


class RandomRanges:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        m, n = choose.sample([choose.choice(_ROWS), choose.choice(_COLUMNS)], 2)
        self.dtype = choose.choice(["int32", "int64", "float32", "float64", "int16"])
        side, numbers = max(m, n) + 2 * _MARGIN, np.random.default_rng(seed)
        width = side - (choose.random() < 0.08) * 3  # Then some index may be out of range.
        self.tensors = [self._laid_out(numbers.integers(0, 7, (side, width))) for _ in "xyz"]
        self.scalars = [m, n, choose.choice([0, 1, 1, -1, 2])]
        lines = [f"assert {name} == {size}" for name, size in (("m", m), ("n", n))]
        lines = [line for line in lines if choose.random() < 0.25]
        for _ in range(choose.choice([1, 1, 2])):
            lines += self._nest()
        self.source = (
            "@om.op\n"
            "def operator(x: om.Tensor, y: om.MutableTensor, z: om.MutableTensor, "
            "m: int, n: int, s: int):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
        )

    def _laid_out(self, array):
        array = array.astype(self.dtype)
        apart = np.repeat(array, 2, -1)[:, ::2]
        return self.random.choice([array] * 4 + [np.asfortranarray(array), array[::-1], apart])

    def _index(self, axis):
        forms = [axis] * 8 + [f"{axis} - 1"] * 3 + [f"{axis} + 1", f"{axis} - 2", f"{axis} + s"]
        return self.random.choice([*forms, "1", f"{axis} // 2", f"int(x[0, {axis}]) % 3"])

    def _element(self, name):
        axes = self.random.choice(["ij"] * 8 + ["ji", "ii"])
        return f"{name}[{', '.join(map(self._index, axes))}]"

    def _term(self):
        choose = self.random
        if choose.random() < 0.25:
            name, line = choose.choice("xxxyz"), choose.choice(["i", "j", "0"])
            return f"T(om.sum({name}[{line}, k] for k in range({choose.choice('mn')})))"
        return self._element(choose.choice("xyyz"))

    def _nest(self):
        choose, body = self.random, []
        for _ in range(choose.choice([1, 1, 2])):
            name = choose.choice("yyz")
            target = choose.choice([f"{name}[i, j]"] * 3 + [self._element(name)])
            terms = " + ".join(self._term() for _ in range(choose.randint(1, 3)))
            store = [f"{target} = ({terms} + 1) % 7"]
            if choose.random() < 0.2:
                store = _nest([f"if {self._element(choose.choice('xy'))} > 2:"], store)
            body += store
        if choose.random() < 0.1:
            body[:0] = ["if x[i, j] == 0:", f"    {choose.choice(['break', 'continue'])}"]
        loops = []
        for axis, size in choose.sample([("i", "m"), ("j", "n")], 2):
            steps = [f"{_MARGIN}, {size} + {_MARGIN}"] * 4 + [f"{size} + 1, 1, -1"]
            loops.append(f"for {axis} in range({choose.choice([*steps, f'2, {size} + 2, 2'])}):")
        return _nest(["for again in range(2):"] * (choose.random() < 0.2) + loops, body)


def check(seed, folder, device="cpu"):
    """Gives "equal" or "IndexError"."""
    case = RandomRanges(seed)
    dtype = om.compute_dtype(case.dtype)
    operator = load(case, folder, seed, {"om": om, "T": dtype})
    reference = {"om": type(PLAIN)(**vars(PLAIN), MutableTensor=None), "T": int}
    exec(case.source, reference)
    expected = [tensor.astype(np.int64) for tensor in case.tensors]
    try:
        reference["operator"](*expected, *case.scalars)
    except IndexError:
        expected = None

    return check_in_place(case, operator, expected, seed, device, most_for_each_pass=20)


if __name__ == "__main__":
    sys.exit(partial(fuzz.main, check=check)(*sys.argv[1:]))
