import itertools
import re
from collections.abc import Callable

import numpy as np
import pytest
from support.guarded import guarded

import opsmith as om


@om.op
def gather(x: om.Tensor, rows: int, columns: int, a: int, b: int, c: int):
    out = om.empty((rows, columns), x.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = x[a * i + b * j + c]
    return out


def wrapped(value):
    return (value + 2**63) % 2**64 - 2**63


def test_a_hoisted_check_fails_just_when_the_loop_would(level):
    x = guarded(np.arange(12.0))
    steps = [0, 1, -1, 3, -4, 2**62, -(2**63), 2**63 - 1]
    for rows, columns, a, b, c in itertools.product(
        [0, 1, 3], [1, 5], steps, steps, [-1, 0, 7, 11, 12]
    ):
        indices = [wrapped(a * i + b * j + c) for i in range(rows) for j in range(columns)]
        if all(0 <= index < 12 for index in indices):
            assert gather(x, rows, columns, a, b, c).ravel().tolist() == indices
            continue
        with pytest.raises(IndexError) as caught:
            gather(x, rows, columns, a, b, c)
        reported = int(re.match(r"index (-?\d+)", str(caught.value))[1])
        assert reported in indices and not 0 <= reported < 12
    assert gather.explain(x, 1, 1, 1, 1, 1).endswith("1 before the loops, 0 inside them.")


def test_the_error_gives_the_line_the_index_and_the_shape(everywhere):
    @om.op
    def add(a: om.Tensor, b: om.Tensor):
        out = om.empty_like(a)
        for i in om.foreach(out.shape):
            out[i] = a[i] + b[i]
        return out

    message = (
        r"index 30 is out of range for axis 1 of b, which has shape \(2, 30\)\n"
        r"  at .*test_bounds.py:\d+: out\[i\] = a\[i\] \+ b\[i\]"
    )
    with pytest.raises(IndexError, match=message):
        add(np.ones((2, 50)), guarded(np.ones((2, 30))))


@om.op
def visit(x: om.Tensor, n: int, body: om.Const[Callable]):
    out = om.zeros(n, x.dtype)
    for i in om.foreach(n):
        out[i] = body(x, i)
    return out


def test_only_a_constant_negative_index_counts_from_the_end(everywhere):
    x = np.arange(5)
    assert visit(x, 2, lambda x, i: x[-2]).tolist() == [3, 3]
    with pytest.raises(IndexError, match="index -1 is"):
        visit(x, 2, lambda x, i: x[i - 1])
    with pytest.raises(IndexError, match="index -6 is"):
        visit(x, 2, lambda x, i: x[-6])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32", "uint64"])
def test_indices_from_data_are_checked_in_every_lane(everywhere, dtype):
    for position in (0, 13, 36):
        x = np.zeros(37, dtype)
        x[position] = np.array(-1).astype(dtype)
        with pytest.raises(IndexError):
            visit(guarded(x), 37, lambda x, i: x[x[i]])


def stops_early(x, i):
    total = 0
    for k in range(1000):
        total += x[k]
        if k == i:
            break
    return total


def asserts_first(x, i):
    assert i < x.size, "the user's own message"
    return x[i]


def test_a_check_is_not_moved_past_what_guards_it(everywhere):
    x = guarded(np.arange(9))
    assert visit(x, 9, stops_early).tolist() == x.cumsum().tolist()
    assert visit(x, 20, lambda x, i: x[i] if i < 9 else 0).sum() == x.sum()
    assert visit(x, 0, lambda x, i: x[99]).size == 0
    assert not visit(x, 3, lambda x, i: om.sum(x[k + 99] for k in range(x.size - 9))).any()
    with pytest.raises(AssertionError, match="the user's own message"):
        visit(x, 20, asserts_first)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, i: x[i] if i < x.size else 0,
        lambda x, i: x[i - 1] if 0 < i <= x.size else 0,
        lambda x, i: x[i - 1] if i != 0 and i < x.size else 0,
        lambda x, i: x[min(max(i - 2, 0), x.size - 1)] if x.size > 0 else 0,
        lambda x, i: x[(i + 3) % x.size],
        lambda x, i: x[2 * i + 1] if i < x.size // 2 else 0,
        lambda x, i: om.sum(x[k] for k in range(min(i, x.size))),
        lambda x, i: om.sum(x[k] + x[x.size - 1 - k] for k in om.foreach(range(1, x.size))),
    ],
)
def test_checks_that_are_proved(body):
    x = guarded(np.arange(9))
    assert visit.explain(x, 20, body).endswith("0 before the loops, 0 inside them.")
    assert visit(x, 20, body).tolist() == [plain(body, x, i) for i in range(20)]


def plain(body, x, i):
    """Runs a test's function as ordinary Python."""
    python = type(
        "om", (), {"sum": staticmethod(sum), "foreach": staticmethod(lambda steps: steps)}
    )
    return type(body)(body.__code__, {"om": python})(x, i)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, i: x[i] if i <= x.size else 0,
        lambda x, i: x[i - 1] if i < x.size else 0,
        lambda x, i: x[min(i, x.size)],
        lambda x, i: x[2 * i + 1] if i <= x.size // 2 else 0,
        lambda x, i: x[i % (x.size + 1)],
        lambda x, i: x[i] if i < x.size or i == 15 else 0,
        lambda x, i: x[i] if om.int8(i * 16) < 1 else 0,
        lambda x, i: x[i] if i * 2**62 < x.size and i > 0 else 0,
    ],
)
def test_near_misses_are_not_proved(everywhere, body):
    with pytest.raises(IndexError):
        visit(guarded(np.arange(9)), 20, body)


def test_checks_can_be_switched_off():
    @om.op(checked=False)
    def beyond(x: om.Tensor):
        return om.full((), x[x.size], x.dtype)

    assert beyond(np.arange(5)[:3]) == 3


def test_a_failure_in_the_last_iteration_on_a_worker_thread_reaches_the_caller(level):
    x = np.zeros(1 << 22, np.int32)
    x[-1] = x.size
    for _ in range(5):
        with pytest.raises(IndexError, match=f"index {x.size} is"):
            visit(x, x.size, _looks_up)
    assert not visit(x, x.size - 1, _looks_up).any()


def _looks_up(x, i):
    return x[x[i]]
