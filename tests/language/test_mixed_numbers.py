"""Integers beside floats, and Python's bools beside NumPy's."""

import math
import operator
import re

import numpy as np
import pytest
from support.operators import assert_equal, mapped

import opsmith as om

COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
FLOATS = [0.0, 0.5, -1.5, 100.0000001, 1_700_000_010.0, math.inf, -math.inf, math.nan, 1e300]
FLOATS += [s * 2.0**bits + d for s in (1, -1) for bits in (31, 32, 53, 63, 64) for d in (0, -0.5)]


def integers(dtype):
    limits = np.iinfo(dtype)
    near = {int(f) + step for f in FLOATS if math.isfinite(f) for step in (-1, 0, 1)}
    return np.array(sorted(n for n in near if limits.min <= n <= limits.max), dtype)


@om.op
def compared(x: om.Tensor, threshold: float):
    out = om.empty((x.size, 2, len(COMPARISONS)), om.bool)
    for i in om.foreach(x.size):
        for k, compare in enumerate(COMPARISONS):
            out[i, 0, k], out[i, 1, k] = compare(x[i], threshold), compare(threshold, x[i])
    return out


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_an_integer_and_a_python_float_compare_exactly(level, dtype):
    x = integers(dtype)
    for f in FLOATS:
        expected = [
            [[c(n, f) for c in COMPARISONS], [c(f, n) for c in COMPARISONS]] for n in x.tolist()
        ]
        assert compared(x, f).tolist() == expected, f


def test_literals_and_python_ints_compare_exactly_too():
    x = np.arange(1_700_000_000, 1_700_000_100, dtype=np.int32)
    assert_equal(mapped(lambda v: v > 1_700_000_010.0, om.bool, x), x > 1_700_000_010.0)
    assert_equal(mapped(lambda v: v in (1_700_000_010.0, 0j), om.bool, x), x == 1_700_000_010)
    odd = np.array([2**53 + 1])
    assert mapped(lambda v: int(v) > 2.0**53, om.bool, odd)
    near = np.array([np.nextafter(1e30, 0), 1e30, np.nextafter(1e30, np.inf), np.nan])
    for huge in 10**30, int(1e30), int(1e30) + 1, 10**400:

        def bits(f, huge=huge):
            both = [(c(float(f), huge), c(huge, float(f))) for c in COMPARISONS]
            return sum([(a + 2 * b) << (2 * k) for k, (a, b) in enumerate(both)])

        assert mapped(bits, om.int64, near).tolist() == list(map(bits, near))


def test_an_integer_and_a_float32_compare_as_in_numpy(everywhere):
    x = np.arange(2**24 - 2, 2**24 + 6, dtype=np.int32)
    y = x.astype(np.float32)
    assert_equal(
        mapped(lambda a, b: (a < b) + 2 * (a == b), om.int64, x, y), (x < y) + 2 * (x == y)
    )


def test_the_extremes_of_an_integer_and_a_python_float_are_exact(everywhere):
    x = np.arange(1_700_000_000, 1_700_000_040, dtype=np.int32)
    clamped = mapped(lambda v: min(max(v, 1_700_000_010.5), 1_700_000_030.0), om.float64, x)
    assert_equal(clamped, np.clip(x, 1_700_000_010.5, 1_700_000_030.0))

    @om.op
    def least(x: om.Tensor):
        best = math.inf
        for value in x:
            best = min(best, value)
        return om.full((), int(best), x.dtype)

    assert least(x[:0:-1]) == x[1]


def test_explain_lists_each_implicit_rounding_to_float32():
    @om.op
    def rounding(counts: om.Tensor, small: om.Tensor, x: om.Tensor, scale: float):
        out = om.empty((x.size, 9), om.float32)
        for i in om.foreach(x.size):
            out[i, 0] = counts[i] * x[i]
            out[i, 1] = x[i] * scale
            out[i, 2] = x[i] * 0.1
            out[i, 3] = counts[i]
            out[i, 4] = counts[i] / 4
            out[i, 5] = counts[i] if x[i] > 0 else 0.5
            out[i, 6] = om.float32(counts[i]) * om.float32(scale)
            out[i, 7] = small[i] * x[i] * 0.25
            out[i, 8] = counts[i] > scale
        return out

    text = rounding.explain(np.ones(3, np.int32), np.ones(3, np.uint8), np.ones(3, np.float32), 2)
    notes = re.findall(r"out\[i, (\d)\] = .*(?:\n    .*)*?\n    rounds (.*) to float32", text)
    assert dict(notes) == {
        **dict.fromkeys("0345", "an int32"),
        "1": "a Python float",
        "2": "the number 0.1",
    }


def on_one_path(v):
    found = False
    if v > 0:
        found = v > 1
    return ~found


@pytest.mark.parametrize(
    "function",
    [
        lambda v: ~(int(v) > 0),
        lambda v: ~((int(v) > 0) & True),
        lambda v: ~(not v),
        lambda v: ~bool(v),
        lambda v: ~(v in (1, 2)),
        lambda v: ~math.isnan(v),
        lambda v: ~any(v > k for k in range(2)),
        lambda v: operator.invert(float(v) < 1),
        lambda v: ~max(int(v) > k for k in range(2)),
        on_one_path,
    ],
)
def test_inverting_a_python_bool_is_refused(function):
    with pytest.raises(om.CompileError, match=r"~ of it would be -1 or -2(.|\n)*Write `not`"):
        mapped(function, om.int64, np.ones(2))


def test_inverting_a_tensors_bool_is_logical(everywhere):
    def opposites(v, flag):
        either = flag if v > 1 else 0 < v < 3
        some = False
        for k in range(2):
            some |= om.any(v > k + j for j in range(2))
        found = ~flag, ~(v > 0), ~(flag & True), ~either, ~some, ~om.isnan(v), ~om.bool(v)
        return sum([bit << k for k, bit in enumerate(found)])

    def expected(v, flag):
        either = flag if v > 1 else 0 < v < 3
        found = flag, v > 0, flag, either, v > 0, False, v
        return sum((not bit) << k for k, bit in enumerate(found))

    x, flags = np.array([0.0, 1, 2, 3]), np.array([True, False, False, True])
    assert mapped(opposites, om.int64, x, flags).tolist() == list(map(expected, x, flags))


def test_a_run_time_minus_one_in_a_shape_is_named():
    @om.op
    def rows(x: om.Tensor, count: int):
        return om.reshape(x, (count, 8))

    assert rows(np.arange(40), 5).shape == (5, 8)
    with pytest.raises(ValueError, match=r"-1 must be known at compile time.* gets \(-1, 8\)"):
        rows(np.arange(40), -1)
