from collections.abc import Callable

import numpy as np
import pytest
from support.operators import assert_equal

import opsmith as om

pytestmark = pytest.mark.usefixtures("everywhere")

X = np.arange(4 * 5 * 11, dtype=np.float32).reshape(4, 5, 11)


@om.op
def viewed(x: om.Tensor, view: om.Const[Callable], n: int = 2):
    return view(om, x, n)


@pytest.mark.parametrize(
    "view",
    [
        lambda _, x, n: x,
        lambda _, x, n: x[1],
        lambda _, x, n: x[-1, n],
        lambda _, x, n: x[1:-1, ::2, ::-1],
        lambda _, x, n: x[n:, :-n, n:99:n],
        lambda _, x, n: x[..., None, -n::-n][7:],
        lambda m, x, n: m.moveaxis(x, 0, -1),
        lambda m, x, n: m.expand_dims(x[0], (0, -1)),
        lambda m, x, n: m.broadcast_to(x[0, :, :1], (n, 5, 3)),
        lambda m, x, n: m.broadcast_to(x[0, 0], m.broadcast_shapes(x[:, :1].shape, (n, 1), (1,))),
        lambda m, x, n: m.reshape(x, (n, -1)),
        lambda m, x, n: m.reshape(m.moveaxis(x, 0, 1), (-1, 10))[1:, n],
    ],
)
def test_views_are_numpys(view):
    for x in (X, np.asfortranarray(X)):
        result = viewed(x, view)
        assert_equal(result, view(np, x, 2))
        assert result.flags.c_contiguous and not np.shares_memory(result, x)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (
            lambda m, x, n: m.reshape(x, (n, 7)),
            r"cannot reshape x, which has shape \(4, 5, 11\), to \(2, 7\)",
        ),
        (lambda m, x, n: m.broadcast_to(x, (n, 5, 11)), r"cannot broadcast x, .* to \(2, 5, 11\)"),
        (lambda m, x, n: m.moveaxis(x, 3, 0), "axis 3 is out of range"),
        (
            lambda m, x, n: m.empty(m.broadcast_shapes(x.shape, (n,)), x.dtype),
            r"\(4, 5, 11\) and \(2,\)",
        ),
        (lambda m, x, n: m.empty((n - 3, 1), x.dtype), r"shape \(-1, 1\) has a negative size"),
    ],
)
def test_shapes_that_do_not_fit(view, message):
    with pytest.raises(ValueError, match=message):
        viewed(X, view)


def test_reshape_writes_through_any_strides():
    @om.op
    def number(x: om.MutableTensor):
        flat = om.reshape(x, -1)
        for i in om.foreach(flat.size):
            flat[i] = i

    x = np.zeros((6, 10), np.int32)
    number(x[::2, ::-1].T)
    assert_equal(x[::2, ::-1].T, np.arange(30, dtype=np.int32).reshape(10, 3))
    assert not x[1::2].any()


def test_allocation():
    @om.op
    def several(x: om.Tensor, value: om.int8):
        workspace = om.full((x.size, 3), value, om.int8)
        total = om.full((), om.sum(workspace[i] for i in om.foreach(workspace.shape)), om.int64)
        return om.zeros_like(x, om.bool), om.full_like(x, 2.5), total, total

    zeros, full, total, again = several(X, -3)
    assert_equal(zeros, np.zeros(X.shape, bool))
    assert_equal(full, np.full_like(X, 2.5))
    assert total == again == -9 * X.size and not np.shares_memory(total, again)


@pytest.mark.parametrize("shape", [(1 << 45, 1), (1 << 40, 1 << 40), (1 << 62, 4)])
@pytest.mark.parametrize("returned", [True, False])
def test_an_impossible_allocation_raises(shape, returned):
    @om.op
    def huge(rows: int, columns: int):
        tensor = om.empty((rows, columns), om.float64)
        tensor[0, 0] = 1
        return tensor if returned else None

    with pytest.raises(MemoryError, match="cannot allocate"):
        huge(*shape)


def test_local_arrays_are_zeroed_and_private():
    @om.op
    def medians_and_modes(x: om.Tensor):
        rows, n = x.shape[0], om.static(x.shape[1])
        medians, modes = om.empty(rows, x.dtype), om.empty(rows, om.int64)
        for r in om.foreach(rows):
            ordered, counts = om.local(n, x.dtype), om.local((2, 4), om.int16)
            for k in range(n):
                j = k
                while j > 0 and ordered[j - 1] > x[r, k]:
                    ordered[j] = ordered[j - 1]
                    j -= 1
                ordered[j] = x[r, k]
                counts[x[r, k] // 4, x[r, k] % 4] += 1
            medians[r] = ordered[n // 2]
            modes[r] = om.argmax(counts[i] for i in om.foreach(counts.shape))
        return medians, modes

    for columns in (5, 9, 5):
        x = np.random.default_rng(0).integers(8, size=(37, columns))
        medians, modes = medians_and_modes(x)
        assert_equal(medians, np.sort(x)[:, columns // 2])
        assert modes.tolist() == [np.bincount(row).argmax() for row in x]


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64"])
def test_atomics(dtype):
    @om.op
    def scatter(bins: om.Tensor, x: om.Tensor):
        table, tickets = om.full((4, 7), 50, x.dtype), om.empty_like(x)
        for i in om.foreach(x.size):
            om.atomic_add(table, (0, bins[i]), x[i])
            om.atomic_min(table[1], bins[i], x[i])
            om.atomic_max(table, (2, bins[i]), x[i])
            tickets[i] = om.atomic_add(table, (3, 0), 1)
        return table, tickets

    random = np.random.default_rng(0)
    bins, x = random.integers(7, size=203), random.integers(100, size=203).astype(dtype)
    table, tickets = scatter(bins, x)
    for row, function in zip(table, (np.add, np.minimum, np.maximum), strict=False):
        expected = np.full(7, 50, dtype)
        function.at(expected, bins, x)
        assert_equal(row, expected)
    assert sorted(tickets) == list(range(50, 253))


def test_lists_of_tensors():
    @om.op
    def accumulate(totals: list[om.MutableTensor], terms: list[om.Tensor] | None = None):
        for total in totals:
            for i in om.foreach(total.shape):
                total[i] += 1 if terms is None else sum(term[i] for term in terms)

    totals = [np.zeros(X.shape), np.ones(X.shape, np.float32)]
    accumulate(totals, (X, X[::-1]))
    accumulate(totals)
    assert_equal(totals[1], X + X[::-1] + 2)
    assert_equal(totals[0], (X + X[::-1] + 1).astype(float))


def test_a_loop_may_carry_a_reshaped_view():
    @om.op
    def corner(x: om.Tensor, times: int):
        rest, first, n = x, x, x.shape[1]
        for _ in range(times):
            rest = om.reshape(rest[1:], (rest.shape[0] - 1, n))
            first = om.reshape(first[0], (1, n))
        return om.full((), rest[0, 1] * 100 + first[0, 2], x.dtype)

    x = np.arange(20).reshape(5, 4)
    assert [corner(x, times) for times in range(3)] == [102, 502, 902]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_reshaped_views_join_with_plain_ones(first, second):
    @om.op
    def chosen(x: om.Tensor, flat: om.Tensor, strided: om.Tensor, first: bool, second: bool):
        grid = x if first else om.reshape(flat[1:], x.shape)
        line = om.reshape(grid, -1) if second else om.reshape(strided[1][None], x.size)
        return om.full((), line[5], x.dtype)

    x, flat, strided = np.arange(12).reshape(3, 4), -np.arange(13), np.arange(48).reshape(2, 24)
    expected = (5 if first else -6) if second else 29
    assert chosen(x, flat, strided[:, :12], first, second) == expected


def test_a_loaded_value_may_cancel_out_of_an_index():
    @om.op
    def copied(x: om.Tensor, starts: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.size):
            position = starts[i] + i + 1
            out[i] = x[position - starts[i] - 1]
        return out

    x = np.arange(70.0)
    assert copied(x, np.arange(70) * 3).tolist() == x.tolist()
