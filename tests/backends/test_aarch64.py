"""Cross-compiled operators and the runtime, under QEMU."""

import os
import struct
import subprocess
from pathlib import Path

import measure_ulp
import numpy as np
import pytest
from support import fuzz
from support.levels import compiling_for
from support.random_operators import RandomOperator

import opsmith as om
from opsmith.backends.cpu.target import TARGETS
from opsmith.compiler.driver import compile_program
from opsmith.frontend.interpreter.memory import Memory
from opsmith.ir.types import TYPES
from opsmith.language.dtypes import element_type

pytestmark = pytest.mark.emulated

RUNNER = Path(__file__).parents[2] / "build/aarch64/run_image"
CHECK_FAILED = 3


def packed(*items):
    return b"".join(
        struct.pack("q", len(item)) + item
        if isinstance(item, bytes)
        else struct.pack("d" if isinstance(item, float) else "q", item)
        for item in items
    )


def described(array):
    memory = Memory(array, writable=False)
    axes = packed(*array.shape), packed(*(n // array.itemsize for n in array.strides))
    return packed(
        TYPES.index(element_type(array.dtype)),
        *axes,
        memory.flat.tobytes(),
        memory.origin * array.itemsize,
    )


def emulate(operator, values, outputs, cpu="aarch64"):
    """Fills in `outputs`. False if a check failed."""
    arguments = operator._arguments(tuple(values), {}, runs=True)
    with compiling_for(TARGETS[cpu]):
        compiled = compile_program(operator._specialise(arguments).program)
    image, inputs = compiled.image, [operand.passed for operand in arguments.operands.all]
    scalars = [value for value in arguments.values if isinstance(value, int | float)]
    job = [
        packed(image.code, len(image.imports)),
        *(packed(name.encode(), offset) for name, offset in image.imports.items()),
        packed(
            image.exports["opsmith_plan"], image.exports["opsmith_launch"], compiled.workspace_count
        ),
        packed(len(scalars), *scalars, len(inputs), len(inputs) + len(outputs)),
        *map(described, inputs + outputs),
    ]
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", RUNNER]
    done = subprocess.run(
        command,
        input=b"".join(job),
        capture_output=True,
        check=False,
        env={"PATH": os.environ["PATH"]},
    )
    assert done.returncode in (0, CHECK_FAILED), done.stderr
    start = 0
    for output in outputs if done.returncode == 0 else []:
        output.flat = np.frombuffer(done.stdout[start : start + output.nbytes], output.dtype)
        start += output.nbytes
    return done.returncode == 0


@pytest.mark.parametrize("seed", range(200, 260))
@pytest.mark.sampled(6)
def test_random_operators(seed, tmp_path):
    case = RandomOperator(seed)
    operator, values = fuzz.load(case, tmp_path, seed), case.arguments()
    outputs = [np.empty(case.shape, case.dtypes["out"]), *np.empty((3, 5), np.int32)]
    try:
        expected = operator._call(tuple(values), {}, interpreted=True)
    except (IndexError, ZeroDivisionError, AssertionError, ValueError):
        assert not emulate(operator, values, outputs)
        return
    assert emulate(operator, values, outputs)
    for got, wanted in zip(outputs, expected, strict=True):
        fuzz.assert_same_bits(got, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "tanh", "log", "sin", "pow"])
def test_maths(name, dtype, monkeypatch):
    operator = measure_ulp.apply

    def apply(function, tensors):
        out = np.empty_like(tensors[0])
        assert emulate(operator, [function, tensors], [out])
        return out

    monkeypatch.setattr(measure_ulp, "apply", apply)
    assert measure_ulp.worst_error(name, dtype, 20_000)[0] <= measure_ulp.BOUNDS[name]


@pytest.mark.parametrize("cpu", ["aarch64", "aarch64+dotprod"])
@pytest.mark.parametrize("dtypes", [("float32",) * 2, ("int8", "int8"), ("uint8", "int8")])
def test_products(cpu, dtypes):
    @om.op
    def linear(x: om.Tensor, w: om.Tensor):
        out = om.empty((x.shape[0], w.shape[0]), om.float64)
        for i, j in om.foreach(out.shape):
            out[i, j] = om.sum(x[i, k] * w[j, k] for k in range(x.shape[1]))
        return out

    random, out = np.random.default_rng(0), np.empty((13, 37))
    x, w = (
        random.integers(-128, 128, (n, 301)).astype(t)
        for n, t in zip(out.shape, dtypes, strict=True)
    )
    assert emulate(linear, [x, w], [out], cpu)
    np.testing.assert_array_equal(out, x.astype(float) @ w.T)
