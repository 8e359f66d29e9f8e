"""What becomes of `range` loops: lanes and threads, forwarded stores, and hoisted invariants."""

import numpy as np
import pytest
from support import random_ranges
from support.operators import assert_equal

import opsmith as om

pytestmark = pytest.mark.cpu
RANDOM = np.random.default_rng(0)


def test_independent_loops_get_lanes_and_threads():
    @om.op
    def as_in_c(x: om.Tensor, m: int, n: int):
        out = om.empty(m * n, x.dtype)
        for i in range(m):
            for j in range(n):
                out[i * n + j] = x[i] * x[j]
        return out

    x = RANDOM.random(300)
    assert_equal(as_in_c(x, 300, 200), np.outer(x, x[:200]).ravel())
    assert "gets the threads and the lanes" in as_in_c.explain(x, 3, 2)


@om.op
def running_means(x: om.MutableTensor, start: int):
    for i in range(start, x.size):
        x[i] = 0.5 * (x[i] + x[i - 1])


def test_a_recurrence_is_explained_and_kept_in_a_register():
    x = RANDOM.random(50)
    expected = x.copy()
    running_means.__wrapped__(expected, 1)
    running_means(x, 1)
    assert_equal(x, expected)
    line, text = running_means.__wrapped__.__code__.co_firstlineno + 3, running_means.explain(x, 1)
    assert f"line {line} writes an element of x that line {line} reads 1 iteration later" in text
    assert "from the iteration before, in a register" in text
    with pytest.raises(IndexError, match="index -1 is out of range"):
        running_means(x, 0)
    running_means(x, 10**12)


def test_a_sum_that_each_element_repeats_is_computed_once():
    @om.op
    def shares(x: om.Tensor, width: int):
        out = om.empty((x.shape[0], width), x.dtype)
        for i, j in om.foreach(out.shape):
            out[i, j] = x[i, j] / om.sum(x[i, k] for k in range(x.shape[1]))
        return out

    x = RANDOM.integers(1, 9, (7, 40)).astype(float)
    assert_equal(shares(x, 40), x / x.sum(1, keepdims=True))
    assert shares(x, 0).shape == (7, 0)
    assert "computed once" in shares.explain(x, 40)


@pytest.mark.parametrize("first", [0, 15])
def test_random_ranges_match_numpy(first, tmp_path):
    outcomes = [random_ranges.check(seed, tmp_path) for seed in range(first, first + 15)]
    assert outcomes.count("equal") > 10
