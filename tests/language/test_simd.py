from collections.abc import Callable

import numpy as np
import pytest
from support.guarded import guarded
from support.operators import assert_equal

import opsmith as om

pytestmark = pytest.mark.usefixtures("everywhere")


@om.op
def by_vectors(x: om.Tensor, function: om.Const[Callable], lanes: om.Const[int]):
    out = om.empty_like(x)
    for start in om.foreach(range(0, x.size, lanes)):
        mask = om.simd.first(x.size - start, lanes)
        om.simd.store(out, start, function(om.simd.load(x, start, lanes, mask), start), mask=mask)
    return out


@pytest.mark.parametrize("lanes", [2, 8, 64])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64", "complex64"])
def test_masked_loads_and_stores_stay_inside(lanes, dtype):
    def ramp(v, start):
        return v * 2 + (om.simd.iota(v.lanes) + start)

    for size in (0, 1, 7, 8, 9, 70):
        x = (np.arange(size) % 9).astype(dtype)
        for view in (x, np.repeat(x, 2)[::2]):
            result = by_vectors(guarded(view), ramp, lanes, out=guarded(np.empty_like(x)))
            assert_equal(result, (x * 2 + np.arange(size)).astype(dtype))


def test_the_language_applies_to_each_lane():
    def mixed(v, _):
        whole = om.int32(v) // 2
        return om.where((v > 0) & ~(whole == 1), om.sqrt(abs(v)), max(-v, 2.5)) + om.fma(
            v, v, whole
        )

    x = np.arange(-10, 11, dtype=np.float32)
    expected = np.where((x > 0) & (x // 2 != 1), np.sqrt(abs(x)), np.maximum(-x, 2.5)) + (
        x * x + x // 2
    )
    assert_equal(by_vectors(x, mixed, 8), expected)


def test_a_reduction_of_vectors_works_on_each_lane():
    def combined(v, _):
        return sum(v * k for k in range(4)) + om.max(v - k * k for k in om.unroll(-1, 2))

    assert_equal(by_vectors(np.arange(9.0), combined, 4), np.arange(9.0) * 7)


def test_lane_reductions():
    @om.op
    def summary(x: om.Tensor):
        v, out = om.simd.load(x, 1, 16), om.empty(6, om.float64)
        out[0], out[1], out[2] = om.simd.sum(v), om.simd.min(v), om.simd.max(v)
        out[3], out[4], out[5] = om.simd.any(v > 8), om.simd.all(v > -3), om.simd.sum(v > 0)
        return out

    for dtype in (np.int8, np.float32, np.float64):
        x = (np.arange(18) * 7 % 13 - 3).astype(dtype)
        if x.dtype == np.float64:
            x[5] = np.nan
        v = x[1:17]
        assert_equal(
            summary(x),
            np.array([v.sum(), v.min(), v.max(), any(v > 8), all(v > -3), sum(v > 0)], float),
        )


def test_vectors_go_through_loops_branches_and_unrolling():
    @om.op
    def dot(a: om.Tensor, b: om.Tensor):
        lanes = om.simd.width(a.dtype)
        sums, out = [0.0, 0.0], om.zeros(a.size, a.dtype)
        for start in range(0, a.size, 2 * lanes):
            terms = []
            for k in om.unroll(2):
                at = start + k * lanes
                mask = om.simd.first(a.size - at, lanes)
                term = om.simd.load(a, at, lanes, mask) * om.simd.load(b, at, lanes, mask)
                terms = [*terms, term if om.simd.any(mask) else 0]
            sums = [total + term for total, term in zip(sums, terms, strict=True)]
        for i in om.foreach(
            a.size
        ):  # one loop reads a vector from outside, and one has its own lanes
            om.atomic_add(out, i, om.simd.sum(sums[0] + sums[1]))
        for i in om.foreach(a.size):
            out[i] += i
        return out

    a = np.arange(45, dtype=np.float32)
    assert_equal(dot(a, a[::-1]), a + a @ a[::-1])


def test_every_lane_is_bounds_checked():
    @om.op
    def read(x: om.Tensor, start: int, count: int, masked: om.Const[bool]):
        mask = om.simd.first(count, 8) if masked else None
        return om.full((), om.simd.sum(om.simd.load(x, (1, start), 8, mask)), x.dtype)

    x = guarded(np.ones((2, 10)))
    assert read(x, 2, 0, False) == 8 and read(x, 7, 3, True) == 3 and read(x, 99, -1, True) == 0
    for arguments, index in [((3, 0, False), 10), ((-1, 0, False), -1), ((7, 4, True), 10)]:
        with pytest.raises(IndexError, match=rf"index {index} is out of range for axis 1 of x"):
            read(x, *arguments)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v, _: v if v > 0 else -v, "a vector is not true or false"),
        (lambda v, _: v + om.simd.iota(4), "same number of lanes"),
        (lambda v, _: om.simd.splat(1, 3), "cannot have 3 lanes"),
        (lambda v, start: om.simd.splat(1, start), "must be known at compile time"),
        (lambda v, start: start, "must be a vector"),
        (lambda v, start: om.local(2, v.dtype)[v], "must be an integer"),
        (lambda v, start: om.unroll(start), "must be known at compile time"),
        (lambda v, _: om.atomic_add(om.local(1, v.dtype), 0, v), "but this is a vector"),
        (lambda v, _: om.simd.load(om.local((8, 8), v.dtype), (..., 0), 8), "must be an integer"),
        (lambda v, _: om.unroll(10**9), "past the limit"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(om.CompileError, match=message):
        by_vectors(np.ones(8), function, 8)
