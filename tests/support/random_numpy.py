"""Checks om.jit against NumPy: `python -m support.random_numpy FIRST COUNT [DEVICE]`.

A program grows one statement at a time, and keeps only those that NumPy runs. Values are small
whole numbers, so a result differs only if a wrong element was read or a wrong type was used.
"""

import re
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np

import opsmith as om
from opsmith.language.arrays import compaction, scanning
from support import fuzz
from support.fuzzing.compiling import random_settings
from support.numpy_oracle import assert_as_in_numpy, defined

DTYPES = (
    "bool int8 uint8 int16 uint32 int32 int64 uint64 float16 float32 float64 float64 complex128"
)
BINARY = "+ + - * & | ^ < == >= // %".split()
CALLS = """abs({0}) | -{0} | {0}.T | {0}.copy() | np.flip({0}) | np.roll({0}, n) | {0}.sum({axis})
| {0}.max({axis}) | np.argmin({0}, {axis}) | {0}.any({axis}, keepdims=True) | np.cumsum({0}, {axis})
| np.minimum({0}, {1}) | np.where({0} > 1, {0}, {1}) | {0} @ {1} | {0} @ {0}.T | {0}.flatten()
| np.concatenate([{0}, {1}], {axis}) | {0}[{0} > 0].sum() | {0}[index] | {0}[..., index] | {0} * n
| {0}.reshape(-1) | {0}[..., None] | np.diff({0}) | np.zeros_like({0}) | np.pad({0}, 1) | {0} + 1
| np.outer({0}, {1}) | {0}.astype(np.float64) | np.triu({0}) | np.square({0})"""
ORDERING = """np.sort({0}, {axis}) | np.argsort({0}, {axis}, stable=True) | {0}[{0} > 0]
| np.unique({0}) | {0}[{1} > 0] | np.flatnonzero({0}) | np.argwhere({0} < 0)
| np.median({0}, {axis}) * 2 | np.isin({0}, {1}) | np.searchsorted(np.sort({0}, None), {1})
| np.bincount(abs({0}).ravel()) | np.append({0}, n) | np.repeat({0}, abs({1}), {axis})
| np.unique({0}, return_counts=True)[1] | {0}[: ({1} > 0).sum()] | np.maximum.accumulate({0})
| np.partition({0}, n, {axis}).take([n], {axis}) | {0}[..., {1} != 0]
| np.histogram({0}, 4, (-2, 2))[0] | np.cumsum({0}, {axis})"""
SLICES = ": : : 1: :-1 1:-1 ::-1 ::2 :n n: -n: 0 -1 n-2 k k: :k k:k+2 -k".split()
LIMIT = 2000  # Up to here, even float16 holds every whole number.


class Writer:
    def __init__(self, choose, values):
        self.choose, self.values = choose, values
        self.resizes = choose.random() < 0.4  # whether sizes may depend on data
        self.calls = CALLS.split("|") + ORDERING.split("|") * 2 * self.resizes
        self.arrays = [name for name in "abc" if name in values]

    def view(self, in_loop):
        slices = [key for key in SLICES if in_loop or "k" not in key]
        keys = self.choose.choices(slices, k=self.choose.randint(0, 2))
        return self.choose.choice(self.arrays) + (f"[{', '.join(keys)}]" if keys else "")

    def expression(self, depth, in_loop):
        choose = self.choose
        if not depth:
            return self.view(in_loop)
        a, b = (self.expression(choose.randrange(depth), in_loop) for _ in range(2))
        if choose.random() < 0.5:
            return f"({a} {choose.choice(BINARY)} {b})"
        call = choose.choice(self.calls).strip()
        return f"({call.format(a, b, axis=choose.choice([0, -1, 1, None]))})"

    def statement(self, in_loop):
        choose, target = self.choose, self.view(in_loop)
        value = self.expression(choose.randint(0, 3), in_loop)
        name = choose.choice([*self.arrays, "d", "e"] if not in_loop else self.arrays)
        return choose.choice(
            [
                f"{name} = {value}",
                f"{name} = {value}",
                f"{name} = {name} - {value}",
                f"{target}[...] = {value}",
                f"{target}[...] = {value}",
                f"{target} {choose.choice('+-*')}= {value}",
                f"{name}[{name} > 1] = {choose.choice(['n', f'-{name}[{name} > 1]'])}",
                f"{name}[{f'{target} > 0' if self.resizes else 'index'}] = {value}",
                f"np.add({value}, {target}, out={name})",
                f"{name}, {self.arrays[0]} = {self.arrays[0]}, {name}",
            ]
        )

    def block(self):
        kind = self.choose.choice(["", "", "", "for k in range(n):", "if a.sum() > 0:"])
        if not kind:
            return [self.statement(False)]
        lines = [kind]
        for _ in range(40):
            line = self.statement("for" in kind)
            if "for" in kind and self.choose.random() < 0.03:
                line = f"if k == 1: {self.choose.choice(['break', 'continue'])}"
            longer = [*lines, f"    {line}"]
            lines = longer if len(lines) < 5 and self.runs(longer, is_nested=True) else lines
        return lines

    def runs(self, lines, is_nested=False):
        """The variables after them. In a branch or a loop, each must keep its dtype and rank."""
        values = _together(self.values)
        trial = [lines[0].replace("a.sum() > 0", "True"), *lines[1:]] if is_nested else lines
        watched = [f"{line}\n{' ' * 4 * line.startswith(' ')}watch()" for line in trial[is_nested:]]

        def watch():
            for name in [*self.arrays, *(values.keys() & set("de"))]:
                value, before = values[name], self.values.get(name)
                assert type(value) is np.ndarray
                assert value.size < 3000
                assert np.all(np.abs(value.astype(complex)) < LIMIT)
                assert not is_nested or (value.dtype, value.ndim) == (before.dtype, before.ndim)
                assert not is_nested or self.resizes or value.shape == before.shape

        try:
            with warnings.catch_warnings(action="error"):
                exec("\n".join([*trial[:is_nested], *watched]), {"np": np, "watch": watch}, values)
        except Exception:
            return None
        return values


def _together(values):
    """Copies in which views still share their memory."""
    bases = {}

    def own(value):
        if not isinstance(value, np.ndarray) or not value.size:
            return value
        base = value if value.base is None else value.base
        memory = bases.setdefault(id(base), np.array(base, order="K"))
        start = value.ctypes.data - base.ctypes.data
        flat = memory.ravel("K") if memory.ndim else memory
        return np.ndarray(value.shape, value.dtype, flat, start, value.strides)

    return {name: own(value) for name, value in values.items()}


def _array(choose, random, sizes):
    shape = choose.choices(sizes, k=choose.choice([0, 1, 1, 2, 2, 2, 3]))
    dtype = np.dtype(choose.choice(DTYPES.split()))
    steps = choose.choices([1, 1, 1, 2, -1], k=len(shape))
    wide = [abs(step) * size for step, size in zip(steps, shape, strict=True)]
    whole = np.array(
        random.integers(0 if dtype.kind == "u" else -3, 4, wide), dtype, order=choose.choice("CCF")
    )
    return whole[(*(slice(None, None, step) for step in steps), ...)]


@contextmanager
def _small_pieces(choose):
    """So that tiny arrays are cut as long ones are."""
    with (
        patch.multiple(scanning, PIECE=choose.choice([2, 5, 1040]), FEWEST_PIECES=1),
        patch.dict(compaction.BLOCKS, cpu=choose.choice([3, 10, 1024])),
    ):
        yield


def check(seed, folder, device="cpu"):
    choose, random = Random(seed), np.random.default_rng(seed)
    sizes = [choose.choice([3, 4, 5, 19])] * 6 + [1, choose.choice([0, 2, 3])]
    arguments = {name: _array(choose, random, sizes) for name in "abc"}
    arguments |= {"index": random.integers(-2, 3, 3), "n": choose.randint(0, 3)}
    writer, lines = Writer(choose, _together(arguments)), []
    for _ in range(200):
        if len(lines) < 7 and (block := writer.block()) and (values := writer.runs(block)):
            lines, writer.values = lines + block, values
            writer.arrays = [name for name in "abcde" if name in values]
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(writer.arrays)}"])
    text = f"def function({', '.join(arguments)}):\n{body}"
    function = defined(text, Path(folder))
    try:
        with random_settings(choose, device), _small_pieces(choose):
            assert_as_in_numpy(function, *arguments.values())
    except om.CompileError as error:
        if not any(cause in str(error) for cause in REFUSALS):
            error.add_note(text)
            raise
        return "refused"
    except Exception as error:
        if re.match(r"a mask of shape \([^)]*\b0\b", str(error)):
            return "refused"  # NumPy does not check the shape of an empty mask.
        kinds = {name: (np.shape(x), np.asarray(x).dtype.name) for name, x in arguments.items()}
        error.add_note(f"{text}{kinds}")
        raise
    return "equal"


# The limits that the docs state.
REFUSALS = (
    "whose source has been written since",
    "a reshaped array is read-only",
    "another variable of a loop may share",
    "differs between paths",
    "not defined for complex numbers",
    "on a GPU, an array",
)

if __name__ == "__main__":
    sys.exit(fuzz.main(*sys.argv[1:], check=check))
