"""Checks graphs that combine inputs of any layout and reduce them, against NumPy."""

import operator

import numpy as np

import opsmith as om
from opsmith import library
from support.fuzzing import plain
from support.fuzzing.against_python import assert_admitted
from support.fuzzing.dice import Dice
from support.guarded import guarded


def _input(dice, name, shape, dtype):
    """An array and its type, in which each size is fixed, a shared symbol or its own symbol."""
    array = np.array(dice.nonzero(shape, dtype), dtype)
    sizes = [
        dice.choice([size, size, f"n{size}", f"{name}{axis}"]) if size > 1 else size
        for axis, size in enumerate(shape)
    ]
    return dice.with_repeats(dice.laid_out(array)), om.TensorType(getattr(om, dtype), sizes)


def _expected(name, terms, dim):
    lines = terms.reshape(-1) if dim is None else np.moveaxis(terms, dim, -1)
    results = np.empty(lines.shape[:-1], object)
    for index in np.ndindex(results.shape):
        results[index] = getattr(plain, name)(lines[index])
    return results


def check(seed, folder=None, device="cpu"):
    dice = Dice(seed)
    shape, dtype = dice.shape(), dice.choice(["float32", "float32", "float64", "int32"])
    shapes = [shape, shape if dice.chance(0.7) else dice.broadcastable(shape)]
    dice.shuffle(shapes)
    (a, a_type), (b, b_type) = (
        _input(dice, name, shape, dtype) for name, shape in zip("ab", shapes, strict=True)
    )
    combine = dice.choice([operator.mul, operator.mul, operator.add, operator.sub])
    name = dice.choice(["sum", "sum", "min", "max", "argmax" if dtype == "int32" else "max"])
    dim = None if dice.chance(0.75) else dice.randrange(len(shape))

    def forward(a, b):
        return getattr(library, name)(combine(a, b), dim)

    graph = om.Graph("reduction", forward, [a_type, b_type])
    model = om.InferenceSession(device, fuse=dice.chance(0.9)).compile(graph)
    got = np.asarray(model(guarded(a), guarded(b)))
    what = f"{name} along {dim} of {combine.__name__}({a_type}, {b_type})"
    assert got.dtype == getattr(np, name)(combine(a, b), dim).dtype, what
    assert_admitted(got, _expected(name, combine(plain.tensor(a), plain.tensor(b)), dim), what)
    return "as NumPy"
