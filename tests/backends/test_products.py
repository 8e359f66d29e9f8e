"""Contractions: what is recognised, what is refused and why, and what a product must keep."""

import re
import sys

import numpy as np
import pytest
from support import random_contractions
from support.graphs import compiled, typed
from support.guarded import guarded
from support.operators import assert_equal

import opsmith as om
from opsmith import library

pytestmark = pytest.mark.cpu
RANDOM = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def notes(operator, *arguments):
    return re.findall(r"foreach is (.*contraction.*)", operator.explain(*arguments))


def count(operator, *arguments):
    return sum(note.startswith("a contraction") for note in notes(operator, *arguments))


@om.op
def in_order(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in om.foreach(out.shape):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total
    return out


@om.op
def summed(a: om.Tensor, b: om.Tensor, dtype: om.Const[om.DType] = om.float32):
    out = om.empty((a.shape[0], b.shape[1]), dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
    return out


@om.op
def as_in_c(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] = 0
        for k in range(a.shape[1]):
            factor = a[i, k]
            if factor != 0:
                for j in range(b.shape[1]):
                    out[i, j] += factor * b[k, j]
    return out


@om.op
def lower_triangle(a: om.Tensor, b: om.Tensor):
    out = om.zeros((a.shape[0], b.shape[1]), a.dtype)
    for i in om.foreach(a.shape[0]):
        for j in om.foreach(i + 1):
            out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
    return out


@om.op
def nearest(a: om.Tensor, b: om.Tensor):
    out, (depth, n) = om.empty(a.shape[0], om.int64), b.shape
    for i in om.foreach(out.size):
        out[i] = om.argmin(om.sum((a[i, k] - b[k, j]) ** 2 for k in range(depth)) for j in range(n))
    return out


@om.op
def shortest_paths(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = om.min(a[i, k] + b[k, j] for k in range(a.shape[1]))
    return out


@om.op
def flattened(a: om.Tensor, b: om.Tensor):
    out, n = om.empty((a.shape[0], b.shape[1]), a.dtype), b.shape[1]
    for p in om.foreach(out.size):
        out[p // n, p % n] = om.sum(a[p // n, k] * b[k, p % n] for k in range(a.shape[1]))
    return out


@om.op
def from_the_diagonal(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(4 * i, a.shape[1]))
    return out


@om.op
def largest(a: om.Tensor, b: om.Tensor):
    (m, depth), n = a.shape, b.shape[1]
    found = om.max(om.sum(a[i, k] * b[k, j] for k in range(depth)) for i, j in om.foreach((m, n)))
    return om.full((), found, a.dtype)


@om.op
def best_half(a: om.Tensor, b: om.Tensor):
    out, n = om.empty((a.shape[0], b.shape[1]), a.dtype), a.shape[1] // 2
    for i, j in om.foreach(out.shape):
        halves = (om.sum(a[i, g * n + k] * b[g * n + k, j] for k in range(n)) for g in range(2))
        out[i, j] = om.max(halves)
    return out


@om.op
def upper_triangle(a: om.Tensor, b: om.Tensor):
    out = om.zeros((a.shape[0], b.shape[1]), a.dtype)
    for i in om.foreach(a.shape[0]):
        for j in range(i, b.shape[1]):
            out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
    return out


def halves_of(a, b):
    n = a.shape[1] // 2
    return a[:, :n] @ b[:n], a[:, n : 2 * n] @ b[n : 2 * n]


SPELLINGS = [
    (flattened, np.matmul),
    (upper_triangle, lambda a, b: np.triu(a @ b)),
    (from_the_diagonal, lambda a, b: a * (np.arange(len(b)) // 4 >= np.c_[: len(a)]) @ b),
    (largest, lambda a, b: np.array((a @ b).max())),
    (best_half, lambda a, b: np.maximum(*halves_of(a, b))),
    (in_order, np.matmul),
    (summed, np.matmul),
    (as_in_c, np.matmul),
    (lower_triangle, lambda a, b: np.tril(a @ b)),
    (nearest, lambda a, b: ((a[..., None] - b) ** 2).sum(1).argmin(1)),
    (shortest_paths, lambda a, b: (a[..., None] + b).min(1)),
]


@pytest.mark.parametrize(("operator", "reference"), SPELLINGS)
def test_spellings_at_the_usual_thresholds(operator, reference):
    for m, k, n in (1, 9, 3), (13, 70, 81), (140, 600, 150), (5, 3000, 1100), (3, 40000, 9):
        a, b = whole(m, k), whole(k, n)
        assert_equal(operator(a, b), reference(a, b))
    assert count(operator, a, b) == 1


def test_explain_names_the_axes_and_the_tile():
    (note,) = notes(in_order, whole(9, 9), whole(9, 9))
    expected = (
        r"a contraction of rows \(i\), columns \(j\), depth \(k\), in register tiles of \d x \d+"
    )
    assert re.fullmatch(expected, note)


def test_one_head_of_attention_has_two():
    @om.op
    def attend(q: om.Tensor, k: om.Tensor, v: om.Tensor):
        out, keys = om.empty((q.shape[0], v.shape[1]), q.dtype), k.shape[0]
        for i in om.foreach(q.shape[0]):
            scores = om.local(512, q.dtype)
            for j in om.foreach(keys):
                scores[j] = om.sum(q[i, d] * k[j, d] for d in range(q.shape[1]))
            top = om.max(scores[j] for j in range(keys))
            total = om.sum(om.exp(scores[j] - top) for j in range(keys))
            for d in om.foreach(v.shape[1]):
                out[i, d] = om.sum(om.exp(scores[j] - top) * v[j, d] for j in range(keys)) / total
        return out

    q, k, v = (RANDOM.normal(size=shape) for shape in ((150, 20), (90, 20), (90, 33)))
    weights = np.exp(q @ k.T)
    np.testing.assert_allclose(attend(q, k, v), weights / weights.sum(1)[:, None] @ v, atol=1e-13)
    assert count(attend, q, k, v) == 2
    with pytest.raises(IndexError, match="index 512 is out of range for axis 0 of scores"):
        attend(q, np.ones((513, 20)), np.ones((513, 33)))


@pytest.mark.parametrize(
    ("term", "length", "reason"),
    [
        (lambda a, i, j, k: a[i, k] * a[i + j, k], lambda n, i: n, "no two of its axes"),
        (lambda a, i, j, k: a[i, k] * a[k, j], lambda n, i: i * i, "has no simple bound"),
    ],
)
def test_explain_says_what_stops_a_contraction(term, length, reason):
    @om.op
    def nest(a: om.Tensor):
        out, n = om.empty((4, 4), a.dtype), a.shape[1]
        for i, j in om.foreach(out.shape):
            out[i, j] = om.sum(term(a, i, j, k) for k in range(length(n, i)))
        return out

    (note,) = notes(nest, whole(9, 9))
    assert note.startswith("no contraction, as") and reason in note


def test_a_range_loop_keeps_its_order_and_a_strict_sum_stays_pairwise():
    a, b = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((9, 700), (700, 70)))
    strictly = om.op(in_order._definition.function, strict=True)
    assert count(strictly, a, b) == 1
    assert_equal(strictly(a, b), np.cumsum(a[..., None] * b, 1)[:, -1])
    (note,) = notes(om.op(summed._definition.function, strict=True), a, b)
    assert "pairwise" in note


def test_a_long_sum_does_not_drift():
    a, b = np.full((4, 3_000_000), 0.1, np.float32), np.ones((3_000_000, 4), np.float32)
    np.testing.assert_allclose(summed(a, b), 3e5, 3e-6)


def test_the_bits_do_not_depend_on_the_threads(run):
    script = """if True:
        import hashlib, numpy as np
        from opsmith import library
        random = np.random.default_rng(0)
        for m, k, n in (300, 700, 500), (9, 9000, 20):
            a, b = random.random((m, k), np.float32), random.random((k, n), np.float32)
            print(hashlib.sha1(library.matmul(a, b)).hexdigest())
    """
    printed = {run([sys.executable, "-c", script], OPSMITH_NUM_THREADS=n) for n in (1, 2, 7)}
    assert len(printed) == 1


@om.op
def filtered(x: om.Tensor, w: om.Tensor, bias: om.Tensor):
    out = om.empty((w.shape[0], x.size), x.dtype)
    for o, j in om.foreach(out.shape):
        total = bias[o]
        for r in range(w.shape[1]):
            if 0 <= j + r - 2 < x.size:
                total += x[j + r - 2] * w[o, r]
        out[o, j] = total
    return out


def test_padding_hides_an_infinite_weight_and_keeps_minus_zero():
    x, w, bias = np.ones(80, np.float32), whole(8, 5), np.zeros(8, np.float32)
    w[1, 0], w[2, 4], w[3], bias[3] = np.inf, np.nan, [1, -0.0, -0.0, -0.0, -0.0], -0.0
    found = filtered(x, w, bias)
    assert count(filtered, x, w, bias) == 1
    assert_equal(found[1, :3], np.array([w[1, 2:].sum(), w[1, 1:].sum(), np.inf], np.float32))
    assert np.isnan(found[2]).tolist() == [True] * 78 + [False] * 2
    assert np.signbit(found[3, :3]).tolist() == [True, True, False]


def test_an_inner_loop_may_read_the_running_result_from_before_it():
    @om.op
    def best_steps(a: om.Tensor, b: om.Tensor):
        out = om.empty((a.shape[0], b.shape[2]), a.dtype)
        for i, j in om.foreach(out.shape):
            best = a.dtype(0)
            for r in range(a.shape[1]):
                before = best
                for c in range(a.shape[2]):
                    best = max(best, before + a[i, r, c] * b[r, c, j])
            out[i, j] = best
        return out

    a, b = whole(20, 5, 6), whole(5, 6, 40)
    assert_equal(best_steps(a, b), (a[..., None] * b).max(2).clip(0).sum(1))


def test_an_atomic_before_the_reduction_runs_once():
    @om.op
    def counted(a: om.Tensor, b: om.Tensor, counts: om.MutableTensor):
        out = om.empty_like(counts)
        for i, j in om.foreach(out.shape):
            total = om.atomic_add(counts, (i, j), 1)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total
        return out

    a, b, counts = whole(20, 30), whole(30, 40), np.ones((20, 40), np.float32)
    assert_equal(counted(a, b, counts), a @ b + 1)
    assert (counts == 2).all()


@om.op
def scaled_rows(x: om.Tensor, a: om.Tensor, b: om.Tensor):
    z, y = om.empty_like(x), om.empty((x.size, b.shape[1]), a.dtype)
    for i in om.foreach(x.size):
        scale = x[i]
        z[i] = scale + om.sum(a[i, k] for k in range(a.shape[1]))
        for j in om.foreach(b.shape[1]):
            y[i, j] = scale * om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
    return z, y


def test_a_value_from_before_the_product_survives_an_update_in_place():
    x, a, b = whole(100), whole(100, 30), whole(30, 40)
    expected = x + a.sum(1), x[:, None] * (a @ b)
    assert count(scaled_rows, x, a, b) == 1
    for found, wanted in zip(scaled_rows(x, a, b, out=(x, whole(100, 40))), expected, strict=True):
        assert_equal(found, wanted)


def test_a_loop_that_only_sets_the_length_of_another_still_runs():
    @om.op
    def prefixes(a: om.Tensor, b: om.Tensor):
        out, (depth, n) = om.empty((a.shape[0], 2), a.dtype), b.shape
        for i in om.foreach(a.shape[0]):
            out[i, 0] = om.max(om.sum(a[i, k] * b[k, j] for k in range(depth)) for j in range(n))
            total = a.dtype(0)
            for t in range(3):
                z = om.sum(a[i, q] for q in range(t + 1))
                for j in range(n):
                    total += om.sum(a[i, k] * b[k, j] * z for k in range(depth))
            out[i, 1] = total
        return out

    a, b = whole(40, 20), whole(20, 30)
    assert_equal(prefixes(a, b)[:, 1], (a @ b).sum(1) * a[:, :3].cumsum(1).sum(1))


def test_a_tensor_that_only_looks_like_panels_is_not_read_past_its_end():
    @om.op
    def diagonal(a: om.Tensor, p: om.Tensor):
        assert p.shape[2] == 64
        out = om.empty((a.shape[0], p.shape[0]), a.dtype)
        for i, j in om.foreach(out.shape):
            out[i, j] = om.sum(a[i, k] * p[j, k, j % 64] for k in range(p.shape[1]))
        return out

    a, p, j = whole(9, 32), whole(17, 32, 64), np.arange(17)
    assert_equal(diagonal(a, guarded(p, at_end=True)), a @ p[j, :, j].T)


def test_a_graph_may_have_a_constant_scale_outside_the_innermost_loop():
    @om.op
    def by_groups(x: om.Tensor, w: om.Tensor, scales: om.Tensor):
        out = om.empty((x.shape[0], w.shape[2]), x.dtype)
        for i, j in om.foreach(out.shape):
            total = 0.0
            for g in range(w.shape[0]):
                scale = scales[g, j]
                for c in range(w.shape[1]):
                    total += x[i, g, c] * w[g, c, j] * scale
            out[i, j] = total
        return out

    x, w, scales = whole(20, 4, 8), whole(4, 8, 70), whole(4, 70)
    model = compiled(lambda x: by_groups(x, w, scales), typed("rows", 4, 8))
    assert_equal(model(x), np.einsum("igc,gcj,gj->ij", x, w, scales))


def test_a_load_that_moves_out_of_its_loop_takes_its_check_along():
    @om.op
    def scaled(a: om.Tensor, b: om.Tensor, scales: om.Tensor, choices: om.Tensor):
        out = om.empty(a.shape[0], a.dtype)
        for i in om.foreach(a.shape[0]):
            total = a.dtype(0)
            for j in range(b.shape[1]):
                scale = scales[choices[j]] if j > 0 else a.dtype(1)
                total += abs(om.sum(a[i, k] * (b[k, j] * scale) for k in range(a.shape[1])))
            out[i] = total
        return out

    with pytest.raises(IndexError, match="of scales"):
        scaled(whole(16, 16), whole(16, 32), whole(4), (np.arange(32) == 3) << 40)


def test_a_stretch_outside_the_triangle_still_makes_its_checks():
    @om.op
    def gathered(a: om.Tensor, index: om.Tensor, b: om.Tensor):
        out = om.empty((index.shape[0], b.shape[1]), a.dtype)
        for i, j in om.foreach(out.shape):
            total = a.dtype(0)
            for k in range(index.shape[1]):
                factor = a[index[i, k]]
                if k <= i:
                    total += factor * b[k, j]
            out[i, j] = total
        return out

    index = np.zeros((8, 600), int)
    index[0, -1] = 5
    with pytest.raises(IndexError, match="index 5 is out of range"):
        gathered(whole(5), index, whole(600, 16))


def test_a_guard_is_not_tested_beyond_the_last_column():
    @om.op
    def wrapping(a: om.Tensor, b: om.Tensor):
        out = om.zeros((12, 120), a.dtype)
        for i, j in om.foreach(out.shape):
            if om.int8(i) <= om.int8(j + 7):
                out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
        return out

    a, b = whole(12, 8), whole(8, 120)
    assert_equal(wrapping(a, b), np.triu(a @ b, -7))


def test_groups_may_update_in_place_and_divide_other_indices():
    @om.op
    def grouped(a: om.Tensor, b: om.Tensor, c: om.Tensor, m: int):
        new, out = om.empty_like(c), om.empty((c.size, b.shape[2], 4), a.dtype)
        for o in om.foreach(c.size):
            old = c[o]
            new[o] = old + 100
            for j in om.foreach(b.shape[2]):
                total = old + om.sum(a[o, k] * b[o // m, k, j] for k in range(a.shape[1]))
                for t in om.foreach(4):
                    out[o, j, t] = total + b[0, 0, j // (t + 1)] + b[0, 0, t // 2]
        return new, out

    a, b, c = whole(16, 8), whole(2, 8, 32), whole(16)
    j, t = np.ogrid[:32, :4]
    totals = c[:, None] + (a.reshape(2, 8, 8) @ b).reshape(16, 32)
    expected = totals[..., None] + b[0, 0, j // (t + 1)] + b[0, 0, t // 2]
    assert_equal(grouped(a, b, c, 8, out=(c, np.empty_like(expected)))[1], expected)


def test_a_bad_shape_raises_as_in_the_plain_loop():
    for operator in in_order, summed, as_in_c:
        with pytest.raises(IndexError, match=r"index 39 is out of range for axis 0 of b"):
            operator(np.ones((20, 40), np.float32), np.ones((39, 70), np.float32))


def test_an_addend_may_be_the_result():
    @om.op
    def added(a: om.Tensor, b: om.Tensor, d: om.Tensor):
        out = om.empty_like(d)
        for i, j in om.foreach(d.shape):
            out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1])) + d[i, j]
        return out

    for depth in 600, 5000:
        a, b, d = whole(20, depth), whole(depth, 70), whole(20, 70)
        expected = a @ b + d
        assert_equal(added(a, b, d, out=d), expected)


@pytest.mark.parametrize("dtypes", [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")])
def test_extreme_bytes_are_exact(level, dtypes):
    first, second = map(np.iinfo, dtypes)
    a = RANDOM.choice([first.min, first.max, first.max], (7, 140_001)).astype(first.dtype)
    b = RANDOM.choice([second.min, second.max], (140_001, 19)).astype(second.dtype)
    a[0], b[:, 0] = first.min or first.max, second.min or second.max
    summed._variants.clear()
    assert_equal(summed(a, b, om.int64), a.astype(np.int64) @ b)
    assert "terms in each lane" in notes(summed, a, b, om.int64)[0]
    summed._variants.clear()


@pytest.mark.parametrize("columns", [40, 64, 200])
def test_a_graph_packs_constant_weights_once_and_joins_the_epilogue(columns):
    weights, bias = whole(columns, 300), whole(columns)
    model = compiled(lambda x: library.relu(x @ weights.T + bias), typed("rows", 300))
    assert model.launch_count == 1
    assert "panels of columns" not in model.source(stage="ir")
    for rows in 1, 5, 100:
        x = whole(rows, 300)
        assert_equal(model(x), np.maximum(x @ weights.T + bias, 0))


@pytest.mark.parametrize(("per_byte", "group"), [(2, 128), (2, 32), (4, 64), (1, 24)])
def test_packed_digits_are_summed_without_gathers(per_byte, group):
    bits = 8 // per_byte

    @om.op
    def dequantised(packed: om.Tensor, scales: om.Tensor, x: om.Tensor):
        out = om.empty(packed.shape[0], x.dtype)
        for i in om.foreach(out.size):
            out[i] = om.sum(
                (packed[i, p // per_byte] >> bits * (p % per_byte) & 2**bits - 1)
                * scales[i, p // group]
                * x[p]
                for p in om.foreach(x.size)
            )
        return out

    for n in 0, 5, 127, 128, 1003:
        packed = RANDOM.integers(0, 256, (3, -(-n // per_byte)), np.uint8)
        scales, x, p = whole(3, -(-n // group)), whole(2 * n)[::2], np.arange(n)
        digits = packed[:, p // per_byte] >> bits * (p % per_byte) & 2**bits - 1
        expected = (digits * scales[:, p // group] @ x).astype(np.float32)
        assert_equal(dequantised(packed, scales, x), expected)
    assert "adjacent terms in each lane" in dequantised.explain(packed, scales, x)
    with pytest.raises(IndexError, match="of scales"):
        dequantised(packed, scales[:, :2], x)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("first", range(0, 24, 6))
def test_random_contractions_match_numpy(first, tmp_path):
    outcomes = [random_contractions.check(seed, tmp_path) for seed in range(first, first + 6)]
    assert outcomes.count("contraction") >= 2
