import numpy as np
import pytest
from support.operators import assert_equal, reduced

import opsmith as om

NAMES = ["sum", "prod", "min", "max", "argmin", "argmax", "any", "all"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32", "bool"])
@pytest.mark.sampled(4)
def test_reductions_match_numpy_along_both_axes(everywhere, name, dtype):
    random = np.random.default_rng(0)
    for shape in [(1, 1), (3, 7), (9, 33), (35, 5)]:
        x = random.integers(-2, 3, shape).astype(dtype)
        if x.dtype.kind == "f":
            x[random.random(shape) < 0.03] = np.nan
        for axis in (0, 1):
            expected = getattr(np, name)(x, axis)
            assert_equal(reduced(getattr(om, name), expected.dtype, x, axis), expected)


def test_the_first_nan_or_tie_wins(everywhere):
    for repeats in (1, 9, 40):
        x = np.tile(np.array([4, np.nan, 1, np.nan], np.float32), repeats)
        assert reduced(om.argmin, om.int64, x, 0) == 1
        assert reduced(om.argmax, om.int64, np.full(3 * repeats, 7.0), 0) == 0
        assert reduced(om.argmin, om.int64, np.full(3 * repeats, np.inf, np.float32), 0) == 0


def test_positions_across_threads_and_blocks(level):
    x = np.full((1 << 21) + 5, 7, np.float32)
    assert reduced(om.argmax, om.int64, x, 0) == 0
    for position in (x.size - 1, 1_500_001, 33):
        x[position] = 3
        assert reduced(om.argmin, om.int64, x, 0) == position
    x[[1_000_003, 2_000_000]] = np.nan
    assert reduced(om.argmin, om.int64, x, 0) == reduced(om.argmax, om.int64, x, 0) == 1_000_003
    row = np.ones((1, (1 << 29) + 100), np.int8)  # one thread's row, longer than a block
    row[0, -7] = 0
    assert reduced(om.argmin, om.int64, row, 1) == row.size - 7


def test_empty_reductions(everywhere):
    empty = np.empty((3, 0), np.float32)
    assert reduced(om.sum, om.float32, empty, 1).tolist() == [0, 0, 0]
    assert reduced(om.prod, om.float32, empty, 1).tolist() == [1, 1, 1]
    assert reduced(om.all, om.bool, empty, 1).all() and not reduced(om.any, om.bool, empty, 1).any()
    assert reduced(om.max, om.float32, empty, 0).shape == (0,)
    for reduction in (om.min, om.argmax):
        with pytest.raises(ValueError, match="of an empty sequence"):
            reduced(reduction, om.float32, empty, 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 2e-15)])
def test_long_sums_stay_accurate_wherever_the_lanes_are(level, dtype, tolerance):
    tenths = np.full(1 << 25, 0.1, dtype)
    for x, axis in [(tenths, 0), (tenths[None], 1), (tenths.reshape(-1, 8), 0), (tenths[::2], 0)]:
        exact = float(tenths[0]) * x.shape[axis]
        np.testing.assert_allclose(reduced(om.sum, dtype, x, axis).astype(float), exact, tolerance)


def test_a_sum_keeps_infinity(everywhere):
    x = np.ones(3000)
    x[5] = np.inf
    assert reduced(om.sum, om.float64, x, 0) == np.inf
    x[-1] = -np.inf
    assert np.isnan(reduced(om.sum, om.float64, x, 0))


def test_integer_sums_are_64_bit(everywhere):
    assert reduced(om.sum, om.int64, np.full(50, 2**31 - 1, np.int32), 0) == 50 * (2**31 - 1)


def test_complex_sums_and_products(everywhere):
    x = np.array([[1j, 1 + 1j, 2, -1j, 1] * 3] * 9, np.complex64)
    for axis in (0, 1):
        assert_equal(reduced(om.sum, om.complex64, x, axis), x.sum(axis))
        assert_equal(reduced(om.prod, om.complex64, x, axis), x.prod(axis))


def test_results_have_the_same_bits_for_any_thread_count(script, run):
    program = script("""
        @om.op
        def totals(x: om.Tensor):
            out, scaled = om.empty((), x.dtype), om.empty_like(x)
            out[()] = om.sum(x[i] * x[i] for i in om.foreach(x.shape))
            for i in om.foreach(x.shape):
                scaled[i] = om.exp(x[i]) * x[i] + out[()]
            return out, scaled

        import zlib
        x = np.random.default_rng(0).normal(size=(3001, 1003))
        for given in (x, x.astype("f"), x.astype("f")[:, 1:]):
            print([zlib.crc32(result) for result in totals(given)])
    """)
    assert len({run(program, OPSMITH_NUM_THREADS=threads) for threads in (1, 2, 7)}) == 1


def test_generators_nest_filter_and_span_axes(everywhere):
    @om.op
    def statistics(x: om.Tensor):
        rows, columns = x.shape
        out = om.empty(6, om.int64)
        out[0] = om.sum(x[i] for i in om.foreach(x.shape) if x[i] > 0)
        out[1] = om.max(om.sum(x[r, c] for c in om.foreach(columns)) for r in om.foreach(rows))
        out[2] = om.argmax(x[i] for i in om.foreach(x.shape))
        out[3] = sum(x[r, c] for r in range(rows) for c in range(r))
        out[4] = om.min(x[i] for i in om.foreach(x.shape) if x[i] > 3)
        out[5] = om.argmin(x[0, c] for c in om.foreach(range(2, columns, 3)))
        return out

    x = np.random.default_rng(0).integers(-99, 99, (11, 19), np.int32)
    expected = [
        x[x > 0].sum(),
        x.sum(1).max(),
        x.argmax(),
        np.tril(x, -1).sum(),
        x[x > 3].min(),
        x[0, 2::3].argmin(),
    ]
    assert statistics(x).tolist() == expected
    with pytest.raises(ValueError, match="empty sequence"):
        statistics(-abs(x))
