"""The forms that short sizes, borders, strides and narrow integers give a loop."""

import re

import numpy as np
import pytest
from support import random_integers, random_nests
from support.fuzzing import nests
from support.levels import compiling_for
from support.operators import assert_equal

import opsmith as om
from opsmith import library
from opsmith.backends.cpu.target import TARGETS

pytestmark = pytest.mark.cpu
RANDOM = np.random.default_rng(0)


def whole_numbers(*shape):
    return RANDOM.integers(0, 7, shape).astype(np.float32)


def on_avx512(operator, *arguments, stage=None):
    with compiling_for(TARGETS["x86-64-v4"]):
        return operator.source(*arguments, stage=stage) if stage else operator.explain(*arguments)


def test_a_few_coordinates_leave_the_lanes_to_the_points():
    @om.op
    def squares(x: om.Tensor):
        out = om.empty(len(x), x.dtype)
        for i in om.foreach(len(x)):
            out[i] = om.sum(x[i, d] ** 2 for d in om.foreach(x.shape[1]))
        return out

    for width in range(10):
        x = whole_numbers(70, width)
        assert_equal(squares(x), (x**2).sum(1))
    text = squares.explain(x)
    assert "short last axis, if that has at most 7" in text and "unrolls one of 3" in text
    assert len(squares._variants) == 1


def test_a_run_time_stride_moves_whole_vectors_if_it_is_short():
    @om.op
    def spread(x: om.Tensor, y: om.MutableTensor, step: int):
        for i in om.foreach(x.size // step):
            y[i * step] = x[i * step]

    x = whole_numbers(400)
    for step in 1, 2, 3, 4, 5:
        y, expected = np.full((2, 400), -1, np.float32)
        expected[: 400 // step * step : step] = x[: 400 // step * step : step]
        spread(x, y, step)
        assert_equal(y, expected)
    assert on_avx512(spread, x, y, 1).count("whole vectors if its stride is at most 4") == 2


def test_stores_that_leave_no_gap_are_interleaved():
    @om.op
    def pairs(x: om.Tensor):
        out = om.empty((x.size, 2), x.dtype)
        for i in om.foreach(x.size):
            out[i, 1], out[i, 0] = x[i], -x[i]
        return out

    x = whole_numbers(101) + 1
    assert_equal(pairs(x), np.stack([-x, x], 1))
    assert "by interleaving 2 stores" in pairs.explain(x)


def test_short_sparse_rows_and_a_few_long_ones_run_without_lanes():
    @om.op
    def sparse(starts: om.Tensor, ids: om.Tensor, x: om.Tensor):
        out = om.empty(starts.size - 1, x.dtype)
        for i in om.foreach(out.size):
            out[i] = om.sum(x[ids[k]] for k in om.foreach(range(starts[i], starts[i + 1])))
        return out

    starts, ids, x = np.cumsum(range(60)), RANDOM.integers(0, 50, 1770), whole_numbers(50)
    assert_equal(sparse(starts, ids, x), np.add.reduceat(x[ids], starts[:-1]))
    assert "without lanes if it has fewer than 32" in sparse.explain(starts, ids, x)


def test_the_interior_has_no_guards_clamps_or_checks():
    @om.op
    def smooth(x: om.Tensor, w: om.Tensor):
        out = om.empty_like(x)
        for j in om.foreach(x.size):
            total = x[(j + 1) % x.size] + x[max(j - 2, 0)]
            for k in range(3):
                if 0 <= j + k - 1 < x.size:
                    total += w[k] * x[j + k - 1]
            out[j] = total
        return out

    x, w = whole_numbers(200), whole_numbers(3)
    clamped = np.r_[x[0], x[0], x[:-2]]
    assert_equal(smooth(x, w), np.roll(x, -1) + clamped + np.correlate(x, w, "same"))
    with pytest.raises(IndexError):
        smooth(x, w[:2])
    interior = smooth.source(x, w).split("shortcut")[1].split("else")[0]
    assert interior.count("load @x") == 5
    assert not re.search(r"\b(if|bounds|mod|max) ", interior)
    assert "runs its interior without the guards" in smooth.explain(x, w)


def test_rows_that_data_picks_are_prefetched():
    @om.op
    def looked_up(table: om.Tensor, ids: om.Tensor):
        out = om.empty((ids.size, table.shape[1]), table.dtype)
        for i, d in om.foreach(out.shape):
            out[i, d] = table[ids[i], d]
        return out

    table, ids = whole_numbers(30, 70), RANDOM.integers(0, 30, 50)
    assert_equal(looked_up(table, ids), table[ids])
    assert "prefetches the row of table" in looked_up.explain(table, ids)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_division_by_a_scalar_multiplies(dtype):
    @om.op
    def quotients(x: om.Tensor, by: int):
        out = om.empty_like(x)
        for i in om.foreach(x.size):
            out[i] = x[i] // by
        return out

    limits = np.iinfo(dtype)
    x = np.r_[limits.min + 1, limits.max, -70:70].astype(dtype)
    for by in 1, -1, 7, -7, limits.max, limits.min:
        assert quotients(x, by).tolist() == [value // by for value in x.tolist()]
    with pytest.raises(ZeroDivisionError):
        quotients(x, 0)
    assert not re.search(r"div <", on_avx512(quotients, x, 7, stage="llvm"))
    assert "multiplying with a reciprocal" in quotients.explain(x, 7)


@pytest.mark.parametrize(("shift", "lanes"), [(0, "1 x 64"), (1, "2 x 32"), (17, "4 x 16")])
def test_bytes_get_the_narrowest_lanes_that_hold_their_values(shift, lanes):
    @om.op
    def mixed(a: om.Tensor, b: om.Tensor):
        out = om.empty_like(a)
        for i in om.foreach(a.size):
            out[i] = om.uint8((a[i] * (1 << shift) + b[i]) >> shift)
        return out

    a, b = RANDOM.integers(0, 256, (2, 333), np.uint8)
    assert_equal(mixed(a, b), a + (b.astype(int) >> shift).astype(np.uint8))
    assert f"({lanes}," in on_avx512(mixed, a, b)


def test_a_chain_of_minima_tests_for_nan_with_a_branch():
    @om.op
    def lowest_so_far(x: om.Tensor):
        out, lowest = om.empty_like(x), x[0]
        for i in range(x.size):
            out[i] = lowest = min(lowest, x[i])
        return out

    x = np.array([3, 1, 2, np.nan, 0], np.float32)
    assert_equal(lowest_so_far(x), np.minimum.accumulate(x))
    code = on_avx512(lowest_so_far, x, stage="asm")
    assert re.search(r"\bjn?p\b", code) and "vcmpunord" not in code


def test_a_long_row_is_stored_alike_from_any_address():
    @om.op
    def bump(x: om.MutableTensor):
        for i in om.foreach(x.size):
            x[i] += 1

    for start in range(17):
        x = np.zeros(300, np.float32)
        bump(x[start:-3])
        assert x.tolist() == [0] * start + [1] * (297 - start) + [0] * 3


@pytest.mark.parametrize("kind", [nests.borders, nests.short_rows, nests.lookups])
def test_random_nests_match_numpy(kind, tmp_path):
    outcomes = [random_nests.check(seed, tmp_path, kind=kind) for seed in range(10)]
    assert outcomes.count("equal") > 4


def test_random_integer_arithmetic_matches_python(tmp_path):
    assert {random_integers.check(seed, tmp_path) for seed in range(40)} == {"equal"}


def test_the_interior_rounds_as_the_borders_do():
    @om.op
    def blurred(x: om.Tensor, w: om.Tensor, y: om.MutableTensor):
        for i in om.foreach(x.size):
            left = 0.3 * x[i - 1] if i > 0 else 0.0
            taps = om.sum(x[i + k] * w[k] for k in range(w.size) if i + k < x.size)
            y[i] = (left + x[i]) + taps

    x, w = RANDOM.random(300, np.float32), RANDOM.random(5, np.float32)
    whole, part = np.empty((2, 300), np.float32)
    blurred(x, w, whole)
    for start in range(0, 280, 7):  # In so short a stretch, every vector is at a border.
        blurred(x[start : start + 12], w, part[:12])
        assert_equal(part[1:8], whole[start + 1 : start + 8])
    assert "runs its interior" in blurred.explain(x, w, whole)


def test_a_short_sum_of_negative_zeros_is_zero():
    for width in 2, 3, 9:
        assert not np.signbit(library.sum(np.full((40, width), -0.0), 1)).any()


def test_products_of_three_coordinates_are_unrolled():
    @om.op
    def turned_and_nearest(x: om.Tensor, m: om.Tensor):
        out, nearest, n = (
            om.empty((len(x), len(m)), x.dtype),
            om.empty(len(x), om.int64),
            x.shape[1],
        )
        for i, c in om.foreach(out.shape):
            out[i, c] = om.sum(m[c, k] * x[i, k] for k in range(n))
        for i in om.foreach(len(x)):
            nearest[i] = om.argmin(
                om.sum((m[c, k] - x[i, k]) ** 2 for k in range(n)) for c in range(len(m))
            )
        return out, nearest

    for rows, width in (3, 3), (20, 3), (3, 4):
        x, m = whole_numbers(500, width), whole_numbers(rows, width)
        out, nearest = turned_and_nearest(x, m)
        assert_equal(out, x @ m.T)
        assert_equal(nearest, ((x[:, None] - m) ** 2).sum(2).argmin(1))
    assert turned_and_nearest.explain(x, m).count("unrolls one of 3") == 2
