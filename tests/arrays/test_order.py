"""Scans and sorts, at the sizes where threads and vectors take over."""

import operator
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.numpy_oracle import assert_alike, assert_as_in_numpy

import opsmith as om
from opsmith.language.arrays.scanning import FEWEST_PIECES, PIECE

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
LONG = (FEWEST_PIECES + 11) * PIECE + 77


def chained(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


@om.op
def recurrence(a: om.Tensor, b: om.Tensor, axis: om.Const[int], reverse: om.Const[bool]):
    return om.scan(chained, (a, b), axis, reverse)[1]


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize(
    ("shape", "axis", "reverse"),
    [((LONG,), 0, False), ((2, LONG), 1, True), ((LONG, 2), 0, False), ((40, 70), -1, True)],
)
def test_a_scan_of_tuples_keeps_their_order(shape, axis, reverse, device):
    a, b = random.integers(-2, 2, shape) | 1, random.integers(-9, 9, shape)  # These wrap exactly.
    expected, state = np.empty_like(b), 0
    lines = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1, None] for x in (a, b, expected))
    for factor, term, out in zip(*lines, strict=True):
        out[:] = state = state * factor + term
    assert_alike(recurrence(a, b, axis, reverse, device=device), expected)


@pytest.mark.parametrize("interpreted", ["0", "1"])
def test_any_function_can_combine(interpreted, monkeypatch):
    @om.op
    def several(x: om.Tensor):
        latest = om.scan(lambda a, b: b if b != 0 else a, x)
        return latest, om.scan(max, x), om.scan(operator.add, x), om.scan(np.minimum, x[:0])

    monkeypatch.setenv("OPSMITH_INTERPRET", interpreted)
    found = several(np.array([0, 3, 0, -1, 0], np.int8))
    assert [x.tolist() for x in found] == [[0, 3, 3, -1, -1], [0, 3, 3, 3, 3], [0, 3, 3, 2, 2], []]


def test_the_function_sees_only_real_elements():
    def positive_sum(a, b):
        assert a > 0
        return a + b

    x = np.ones(LONG, np.int32)
    assert_alike(om.op(lambda x: om.scan(positive_sum, x))(x), x.cumsum(dtype=np.int32))


@pytest.mark.parametrize(
    ("combine", "message"),
    [(lambda a, b: (a, b), "gives a tuple"), (lambda a, b: a / b, "gives a float.*int64")],
)
def test_a_function_of_another_type_is_refused(combine, message):
    with pytest.raises(om.CompileError, match=message):
        om.op(lambda x: om.scan(combine, x))(np.arange(3))


def test_a_running_sum_of_weights_never_goes_down():
    weights = (random.random(LONG) * (random.random(LONG) < 0.5)).astype(np.float32)
    totals = om.jit(lambda x: x.cumsum())(weights)
    steps = np.diff(totals)
    assert (steps >= 0).all()
    assert not steps[weights[1:] == 0].any()
    np.testing.assert_allclose(totals, weights.cumsum(dtype=float), 3e-6)


def test_short_lines_have_numpys_own_bits():
    a = random.normal(size=(37, 300)).astype(np.float32)
    np.testing.assert_array_equal(om.jit(lambda x: x.cumsum(1))(a), a.cumsum(1))


def depends_on_no_threads(x):
    return x.cumsum(), np.partition(x, 1000), np.argpartition(x, 1000)


def test_the_bits_do_not_depend_on_the_threads(monkeypatch):
    script = (
        f"import hashlib, runpy; own = runpy.run_path({str(Path(__file__))!r});"
        "found = own['om'].jit(own['depends_on_no_threads'])(own['random'].normal(size=300_000));"
        "print(hashlib.sha256(b''.join(x.tobytes() for x in found)).hexdigest())"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    digests = set()
    for threads in "1", "5":
        monkeypatch.setenv("OPSMITH_NUM_THREADS", threads)
        digests.add(subprocess.check_output([sys.executable, "-c", script]))
    assert len(digests) == 1


def patterns(n, dtype):
    ramp, noise = np.arange(n), random.normal(size=n) * 1e4
    close = 1e9 + random.integers(0, 1 << 20, n) * 1e-7 * (ramp > 0) - 1e9 * (ramp == 0)
    found = [noise, ramp, ramp[::-1], ramp * 0, ramp % 3, np.minimum(ramp, n - ramp), close]
    if np.dtype(dtype).kind == "f":
        found.append(random.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1], n))
    return [x.astype(dtype) for x in found]


def in_order(x):
    k = x.shape[-1] // 3
    low, at = np.partition(x, k), np.take_along_axis(x, np.argpartition(x, k), -1)
    sides = [np.sort(part[..., side]) for part in (low, at) for side in (slice(k), slice(k, None))]
    return np.sort(x), np.argsort(x, stable=True), *sides, np.median(x, -1), np.unique(x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("shape", [(150_001,), (3, 70_000), (500, 300)])
def test_large_sorts(shape, dtype):
    compiled = om.jit(in_order)
    for x in patterns(np.prod(shape), dtype):
        assert_as_in_numpy(in_order, x.reshape(shape), compiled=compiled)


@pytest.mark.parametrize("shape", [(1,), (1001,), (5, 67)])
def test_sorts_through_opencl(shape):
    def both(x):
        return np.sort(x), np.argsort(x, stable=True)

    compiled = om.jit(both)
    for x in patterns(np.prod(shape), "float32"):
        assert_as_in_numpy(both, x.reshape(shape), compiled=lambda x: compiled(x, device="opencl"))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (np.cumprod, [np.concatenate([[1e-300], np.ones(1040), [1e200] * 2, np.ones(20000)])]),
        (np.add.reduceat, [np.arange(12, dtype=np.int8).reshape(6, 2), np.array([0, 4, 4, 1])]),
        (np.maximum.reduceat, [np.arange(7.0), np.array([1, 3])]),
        (np.add.reduceat, [np.arange(7.0), np.array([1, 7])]),
        (np.isin, [np.array([2**62 + 1, 2**62, -1]), np.array([2**62, 2**64 - 1], np.uint64)]),
        (
            lambda x, q: np.quantile(x, q, method="higher"),
            [np.arange(11.0), np.float32([0.1, 0.3])],
        ),
    ],
)
def test_at_the_edges_of_a_dtype_or_a_range(function, args):
    assert_as_in_numpy(lambda given: function(*given), tuple(args))
