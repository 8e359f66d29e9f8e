"""Passes over memory that a CPU merges or blocks. Plain NumPy gives the expected values."""

import numpy as np
import pytest
from support import random_nests
from support.fuzzing import nests
from support.operators import assert_equal

import opsmith as om

pytestmark = pytest.mark.cpu
RANDOM = np.random.default_rng(0)


def whole_numbers(*shape):
    return RANDOM.integers(0, 7, shape).astype(float)


@om.op
def heat(a: om.MutableTensor, b: om.MutableTensor, steps: int, wraps: om.Const[bool]):
    m, n = a.shape
    for t in range(steps):
        for i in om.foreach(range(1, m - 1)):
            for j in om.foreach(n):
                b[i, j] = (a[i - 1, j] + a[i + 1, j] + t) % 7
        for j in om.foreach(n):
            b[0, j] = b[m - 2 if wraps else 1, j]
        a, b = b, a


@pytest.mark.parametrize("wraps", [False, True])
def test_time_steps_run_in_bands_unless_a_row_needs_a_far_one(wraps):
    given = whole_numbers(2, 900, 120)
    a, b = expected = given.copy()
    for t in range(61):
        b[1:-1] = (a[:-2] + a[2:] + t) % 7
        b[0] = b[-2 if wraps else 1]
        a, b = b, a
    heat(*given, 61, wraps)
    assert_equal(given, expected)
    text = heat.explain(*given, 61, wraps)
    assert "swaps tensors" in text and ("each band of rows" in text) != wraps


def test_three_arguments_take_turns():
    @om.op
    def wave(a: om.MutableTensor, b: om.MutableTensor, c: om.MutableTensor, steps: int):
        for _ in range(steps):
            for i, j in om.foreach(a.shape):
                c[i, j] = (a[i, j] + b[max(i - 1, 0), j]) % 7
            a, b, c = b, c, a

    given = whole_numbers(3, 400, 50)
    a, b, c = expected = given.copy()
    for _ in range(20):
        c[:] = (a + np.r_[b[:1], b[:-1]]) % 7
        a, b, c = b, c, a
    wave(*given, 20)
    assert_equal(given, expected)
    assert "3 versions" in (text := wave.explain(*given, 20)) and "each band of rows" in text


@om.op
def eliminate(a: om.MutableTensor):
    n = len(a)
    for k in range(n):
        pivot = a[k, k]
        for i in om.foreach(range(k + 1, n)):
            factor = a[i, k]
            for j in om.foreach(range(k + 1, n)):
                a[i, j] = (a[i, j] + factor * a[k, j] + pivot) % 7


def test_an_elimination_takes_several_pivots_at_once():
    a = whole_numbers(131, 131)
    expected = a.copy()
    for k in range(len(a)):
        rest = expected[k + 1 :, k + 1 :]
        rest[:] = (rest + np.outer(expected[k + 1 :, k], expected[k, k + 1 :]) + expected[k, k]) % 7
    eliminate(a)
    assert_equal(a, expected)
    assert "16 steps at once" in eliminate.explain(a)
    with pytest.raises(IndexError):
        eliminate(whole_numbers(131, 130))


def test_neighbouring_loops_merge_unless_one_reads_ahead():
    @om.op
    def moments(x: om.Tensor, backwards: om.Const[bool]):
        squares, out = om.empty_like(x), om.empty(2, x.dtype)
        for i in om.foreach(x.size):
            squares[i] = x[i] ** 2
        last = x.size - 1
        total = om.sum(x[i] * squares[last - i if backwards else i] for i in om.foreach(x.size))
        out[0], out[1] = total, squares[0]
        return out

    x = whole_numbers(5000)
    for backwards, squares in (False, x**2), (True, x[::-1] ** 2):
        assert moments(x, backwards).tolist() == [x @ squares, x[0] ** 2]
        assert ("merged into" in moments.explain(x, backwards)) != backwards


@om.op
def centred(x: om.Tensor):
    m, n = x.shape
    peaks, out, columns = om.empty(m, x.dtype), om.empty_like(x), om.empty(n, x.dtype)
    for i in om.foreach(m):
        peaks[i] = om.sum(x[i, j] for j in om.foreach(n))
    for i, j in om.foreach(x.shape):
        out[i, j] = x[i, j] - peaks[i]
    for j in om.foreach(n):
        columns[j] = om.sum(out[i, j] for i in om.foreach(m))
    return out, columns


@pytest.mark.parametrize("shape", [(1003, 301), (5, 301), (1003, 0)])
def test_loops_over_rows_and_a_sum_down_the_columns_make_one_pass(shape):
    x = whole_numbers(*shape)
    out, columns = centred(x)
    assert_equal(out, x - x.sum(1, keepdims=True))
    assert_equal(columns, out.sum(0))
    assert centred.explain(x).count("runs a row at a time with") == 2


def test_a_merged_sum_down_long_columns_does_not_drift():
    x = RANDOM.random((100_000, 64), np.float32)
    out, columns = centred(x)
    np.testing.assert_allclose(columns, out.astype(float).sum(0), rtol=2e-7)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "kind", [nests.time_steps, nests.elimination, nests.neighbours, nests.rows_then_columns]
)
def test_random_nests_match_numpy(kind, tmp_path):
    outcomes = [random_nests.check(seed, tmp_path, kind=kind) for seed in range(8)]
    assert outcomes.count("equal") > 3


def test_one_loop_may_set_both_edges():
    @om.op
    def held(a: om.MutableTensor, b: om.MutableTensor, steps: int):
        m, n = a.shape
        for _ in range(steps):
            for i, j in om.foreach((range(1, m - 1), n)):
                b[i, j] = (a[i - 1, j] + a[i + 1, j]) % 7
            for j in om.foreach(n):
                b[0, j] = 1
                b[m - 1, j] = b[m - 2, j]
            a, b = b, a

    given = whole_numbers(2, 700, 90)
    expected = given.copy()
    held(*given, 30)
    a, b = expected
    for _ in range(30):
        b[1:-1] = (a[:-2] + a[2:]) % 7
        b[0], b[-1] = 1, b[-2]
        a, b = b, a
    assert_equal(given, expected)
    assert "each band of rows" in held.explain(*given, 1)


def test_a_blocked_loop_keeps_an_assert_whose_sum_wraps():
    @om.op
    def shifted(a: om.MutableTensor, s: int):
        for k in range(len(a)):
            assert s >= 0
            assert s + 5 >= 0
            for i in om.foreach(range(k + 1, len(a))):
                a[i, k] += a[k, k]

    with pytest.raises(AssertionError):
        shifted(np.zeros((100, 100)), 2**63 - 1)


def test_each_turn_of_a_swap_has_its_own_scratch():
    @om.op
    def counted(a: om.MutableTensor, b: om.MutableTensor, ids: om.Tensor):
        for _ in range(3):
            counts = om.zeros(a.size, a.dtype)
            for i in om.foreach(ids.size):
                counts[ids[i]] += 1
            for i in om.foreach(a.size):
                b[i] = a[i] + counts[i]
            a, b = b, a

    (a, b), ids = np.zeros((2, 5)), RANDOM.integers(0, 5, 100_000)
    counted(a, b, ids)
    assert_equal(b, 3.0 * np.bincount(ids))
