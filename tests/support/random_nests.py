"""Checks random nests that a CPU reorders: `python -m support.random_nests FIRST COUNT [DEVICE]`.

The reference is the same source, run by Python on NumPy's int64.
"""

import itertools
import random
import sys
import textwrap
from functools import partial

import numpy as np

import opsmith as om
from support import fuzz
from support.fuzzing import nests
from support.fuzzing.compiling import load
from support.fuzzing.outcomes import check_in_place
from support.random_contractions import PLAIN

_SIGNATURE = """@om.op
def operator(
    x: om.Tensor, w: om.Tensor, ids: om.Tensor,
    y: om.MutableTensor, z: om.MutableTensor, u: om.MutableTensor,
    m: int, n: int, s: int, steps: int,
):
"""


class RandomNest:
    def __init__(self, seed, kind=None):
        self.random = choose = random.Random(seed)
        m, n = choose.choice(nests.ROWS), choose.choice(nests.COLUMNS)
        kind = kind or choose.choice(nests.KINDS)
        if kind is nests.time_steps:
            m, n = choose.choice([m, 41, 90]), min(n, 20)
        if kind is nests.elimination:
            m = min(m, 24)
            n = choose.choice([m, m, m + 3, n])
        if kind is nests.recurrences:
            m, n = choose.choice([m, 19, 41]), choose.choice([n, 16, 37])
        self.dtype = choose.choice(["int32", "int64", "float32", "float64", "int16"])
        numbers = np.random.default_rng(seed)
        x, w, y, z, u = numbers.integers(0, 7, (5, m, n)).astype(self.dtype)
        ids = numbers.integers(0, min(m, n) + (choose.random() < 0.1), (m, n))
        w = w[:, : n - (choose.random() < 0.1)]  # Then some index may be out of range.
        is_dense = choose.random() < 0.7
        self.tensors = [a if is_dense else self._laid_out(a) for a in (x, w, ids, y, z, u)]
        self.scalars = [m, n, choose.choice([0, 1, 1, 2, -1]), choose.choice([0, 1, 2, 3, 5])]
        lines = ["m, n = x.shape"] * (choose.random() < 0.8)
        lines += ["assert x.shape == y.shape == z.shape == u.shape"] * (choose.random() < 0.7)
        lines += [
            f"assert {x} == {size}" for x, size in (("m", m), ("n", n)) if choose.random() < 0.2
        ]
        self.source = _SIGNATURE + textwrap.indent("\n".join(lines + kind(choose)), "    ") + "\n"

    def _laid_out(self, array):
        apart = np.repeat(array, 2, -1)[:, ::2]
        padded = np.pad(array, ((0, 0), (1, 2)))[:, 1:-2]
        return self.random.choice([array, np.asfortranarray(array), array[::-1], apart, padded])

    def load(self, folder, seed):
        return load(self, folder, seed, {"om": om, "T": om.compute_dtype(self.dtype)})


class _Strict(np.ndarray):
    """A negative index is an error, as it is in an operator."""

    def __getitem__(self, index):
        return super().__getitem__(self._checked(index))

    def __setitem__(self, index, value):
        super().__setitem__(self._checked(index), value)

    @staticmethod
    def _checked(index):
        if min(index) < 0:
            raise IndexError(index)
        return index


def _foreach(extent):
    if isinstance(extent, tuple):
        return itertools.product(*map(range, extent))
    return extent if isinstance(extent, range) else range(extent)


def _expected(case):
    plain = {**vars(PLAIN), "MutableTensor": None, "foreach": _foreach}
    names = {"om": type(PLAIN)(**plain), "T": int}
    exec(case.source, names)
    tensors = [tensor.astype(np.int64) for tensor in case.tensors]
    try:
        names["operator"](*(tensor.view(_Strict) for tensor in tensors), *case.scalars)
    except IndexError:
        return None
    return tensors


def check(seed, folder, device="cpu", kind=None):
    """Gives "equal" or "IndexError"."""
    case = RandomNest(seed, kind)
    operator, expected = case.load(folder, seed), _expected(case)
    return check_in_place(case, operator, expected, seed, device, most_for_each_pass=40)


if __name__ == "__main__":
    sys.exit(partial(fuzz.main, check=check)(*sys.argv[1:]))
