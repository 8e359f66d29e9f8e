"""Iterations of a foreach that update one name or one element."""

import sys

import ml_dtypes
import numpy as np
import pytest
from support import random_accumulations
from support.operators import assert_equal

import opsmith as om

pytestmark = pytest.mark.usefixtures("portable")
RANDOM = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


@om.op
def binned(keys: om.Tensor, values: om.Tensor, bins: int):
    out = om.zeros((bins, *values.shape[1:]), values.dtype)
    for i, *d in om.foreach(values.shape):
        out[keys[i], *d] += values[i, *d]
    return out


def added_at(keys, values, bins):
    out = np.zeros((bins, *values.shape[1:]), complex if values.dtype.kind == "c" else float)
    np.add.at(out, keys, values)
    return out.astype(values.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex64])
@pytest.mark.parametrize("shape", [(300_000,), (2000, 70)])
def test_few_bins_and_many(dtype, shape):
    for bins in 1, 2, 300, 50_000:
        keys, values = RANDOM.integers(0, bins, shape[0]), whole(*shape, dtype=dtype)
        assert_equal(binned(keys, values, bins), added_at(keys, values, bins))
    with pytest.raises(IndexError, match="of out"):
        binned(keys - 1, values, 10)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_rounded_once(everywhere, dtype):
    assert binned(np.zeros(2560, int), np.ones(2560, dtype), 1)[0] == 2560


@pytest.mark.cpu
def test_the_forms_are_explained_and_need_no_atomics():
    arguments = np.zeros(9, int), whole(9), 3
    text = binned.explain(*arguments)
    assert "in private tables" in text and "its own share of out" in text
    assert "atomicrmw" not in binned.source(*arguments, stage="llvm")


@pytest.mark.cpu
def test_the_bits_do_not_depend_on_the_threads(run, tmp_path):
    (tmp_path / "sums.py").write_text("""if True:
        import hashlib, numpy as np, opsmith as om

        @om.op
        def binned(keys: om.Tensor, values: om.Tensor, bins: int):
            out, total = om.zeros(bins, values.dtype), 0.0
            for i in om.foreach(keys.size):
                out[keys[i] % bins] += values[i]
                total += values[i]
            return out, om.full((), total, values.dtype)

        random = np.random.default_rng(0)
        keys, values = random.integers(0, 1 << 30, 400_000), random.random(400_000, np.float32)
        for bins in 7, 100_000:
            print([hashlib.sha1(x.tobytes()).hexdigest() for x in binned(keys, values, bins)])
    """)
    command = [sys.executable, tmp_path / "sums.py"]
    assert len({run(command, OPSMITH_NUM_THREADS=n) for n in (1, 2, 7)}) == 1


def test_an_omitted_axis_is_a_reduction_and_may_be_a_contraction(device):
    @om.op
    def product(a: om.Tensor, b: om.Tensor):
        out = om.zeros((a.shape[0], b.shape[1]), a.dtype)
        for i, k, j in om.foreach((*a.shape, b.shape[1])):
            out[i, j] += a[i, k] * b[k, j]
        return out

    a, b = whole(30, 50), whole(50, 70)
    assert_equal(product(a, b), a @ b)
    assert device != "cpu" or "is a contraction" in product.explain(a, b)


def test_names_take_the_types_of_a_range_loop(everywhere):
    @om.op
    def summary(x: om.Tensor):
        total, count, top, seen, bits = 0.0, 0, -om.inf, False, 0
        for i in om.foreach(x.shape[0]):
            row = 1
            for j in om.foreach(x.shape[1]):
                row *= om.int32(x[i, j] > -9)
                if x[i, j] > 0:
                    total = total - x[i, j]
                    count += 1
                top = max(x[i, j], top)
                seen |= x[i, j] == 3
            bits |= row << i
        values = total, count, top, seen, bits
        return [om.full((), value, om.float64) for value in values], total.dtype == x.dtype

    @om.op
    def checked(x: om.Tensor):
        results, is_typed = summary.__wrapped__(x)
        assert is_typed
        return results

    x = whole(5, 40)
    expected = [-x[x > 0].sum(), (x > 0).sum(), x.max(), (x == 3).any(), 31]
    assert [float(value) for value in checked(x)] == expected


def test_tensors_that_swap_may_be_accumulated_into(everywhere):
    @om.op
    def spread(sources: om.Tensor, targets: om.Tensor, n: int):
        old, new = om.full(n, 1, om.int64), om.empty(n, om.int64)
        for _ in range(3):
            for i in om.foreach(n):
                new[i] = 0
            for edge in om.foreach(sources.size):
                new[targets[edge]] += old[sources[edge]]
            old, new = new, old
        return old

    (sources, targets), counts = RANDOM.integers(0, 5, (2, 200)), np.ones(5, np.int64)
    for _ in range(3):
        counts = np.bincount(targets, counts[sources], 5).astype(np.int64)
    assert_equal(spread(sources, targets, 5), counts)


def test_written_out_updates_find_their_element_once(everywhere):
    @om.op
    def relaxed(sources: om.Tensor, targets: om.MutableTensor, lengths: om.Tensor):
        old, new = om.full(5, 900, om.int32), om.full(5, 900, om.int32)
        old[0] = new[0] = 0
        for _ in range(4):
            for e in om.foreach(sources.size):
                new[targets[e]] = min(old[sources[e]] + lengths[e], new[targets[e]])
            old, new = new, old
        return old

    (sources, targets), lengths = RANDOM.integers(0, 5, (2, 200)), RANDOM.integers(1, 99, 200)
    old, new = np.array([[0, 900, 900, 900, 900]] * 2, np.int32)
    for _ in range(4):
        np.minimum.at(new, targets, (old[sources] + lengths).astype(np.int32))
        old, new = new, old
    assert_equal(relaxed(sources, targets, lengths), old)


def test_other_elements_may_be_read_and_float_terms_stay_apart(everywhere):
    @om.op
    def folded(y: om.MutableTensor, z: om.MutableTensor, places: om.Tensor):
        for i in om.foreach(y.size - 4):
            y[i % 4] += y[4 + i]
        for i in om.foreach(places.size):
            z[places[i]] = z[places[i]] * 1e30 * 1e30

    y, z = np.ones(404, np.int32), np.full(3, 1e-30, np.float32)
    folded(y, z, np.arange(3))
    assert y[:4].tolist() == [101] * 4 and np.isfinite(z).all()


@pytest.mark.cpu
def test_one_colour_of_a_chequerboard_is_seen_to_have_no_collisions():
    @om.op
    def relaxed(u: om.MutableTensor):
        for i, j in om.foreach((u.shape[0], u.shape[1] // 2 - 1)):
            u[i, 2 * j + i % 2] += u[i, 2 * j + i % 2 + 1]

    assert "atomic" not in relaxed.explain(whole(4, 8))


def test_an_update_between_a_load_and_its_store_keeps_its_meaning(everywhere):
    @om.op
    def overlapping(x: om.MutableTensor, places: om.Tensor):
        for i in om.foreach(places.size):
            first, second = x[places[i]], x[places[i]]
            x[places[i]] = first + 1
            x[places[i]] = second + 2

    overlapping(x := np.zeros(40, np.int32), RANDOM.permutation(40))
    assert (x == 2).all()


@pytest.mark.cpu
def test_reading_what_is_accumulated_is_refused():
    @om.op
    def running(x: om.Tensor):
        out, total = om.empty_like(x), 0.0
        for i in om.foreach(x.size):
            total += x[i]
            out[i] = total
        return out

    with pytest.raises(om.CompileError, match="`total` has no value here"):
        running(whole(9))

    @om.op
    def mixed(x: om.Tensor):
        total = 1.0
        for i in om.foreach(x.size):
            total += x[i]
            total *= 2
        return om.full((), total, x.dtype)

    with pytest.raises(om.CompileError, match="cannot combine `total` in this way"):
        mixed(whole(9))

    @om.op
    def ranked(keys: om.Tensor):
        counts, out = om.zeros(2, om.int32), om.empty_like(keys)
        for i in om.foreach(keys.size):
            counts[keys[i]] += 1
            out[i] = counts[keys[i]]
        return out

    with pytest.raises(om.RaceError, match="an element of counts"):
        om.testing.check_op(ranked, lambda keys: keys, np.zeros(9, int))


def test_a_name_may_be_read_if_its_update_is_not_compiled(everywhere):
    @om.op
    def scaled(x: om.Tensor, counts: om.Const[bool]):
        out, scale = om.empty_like(x), 2
        for i in om.foreach(x.size):
            if counts:
                scale += 1
            out[i] = x[i] * scale
        return out

    assert_equal(scaled(x := whole(9), False), 2 * x)


def test_sums_of_tuples(everywhere):
    @om.op
    def moments(x: om.Tensor):
        count, (total, squares) = om.sum((1, (v, v * v)) for v in x if v > 0)
        return [om.full((), value, x.dtype) for value in (count, total, squares)]

    for x in whole(100), whole(0), -np.ones(3, np.float32):
        kept = x[x > 0]
        assert list(map(float, moments(x))) == [kept.size, kept.sum(), kept @ kept]


@pytest.mark.cpu
@pytest.mark.parametrize("first", [0, 12])
def test_random_accumulations_match_numpy(first, tmp_path):
    outcomes = [random_accumulations.check(seed, tmp_path) for seed in range(first, first + 12)]
    assert outcomes.count("equal") > 8


@pytest.mark.cpu
def test_a_load_that_is_hoisted_and_skipped_keeps_to_its_interval(tmp_path):
    assert random_accumulations.check(300372, tmp_path) == "equal"


@pytest.mark.cpu
@pytest.mark.parametrize("shape", [(2, 1 << 20), (1 << 19, 4)])
def test_long_float32_sums_beside_other_work_do_not_drift(shape):
    @om.op
    def margins(x: om.Tensor):
        rows, columns = om.zeros(x.shape[0], x.dtype), om.zeros(x.shape[1], x.dtype)
        doubled = om.empty_like(x)
        for i, j in om.foreach(x.shape):
            rows[i] += x[i, j]
            doubled[i, j] = 2 * x[i, j]
        for i, j in om.foreach(x.shape):
            columns[j] += x[i, j]
            doubled[i, j] += 1
        return rows, columns, doubled

    x = np.full(shape, 0.1, np.float32)
    for axis, found in zip((1, 0), margins(x), strict=False):
        np.testing.assert_allclose(found, x.sum(axis, np.float64), rtol=2e-6)
