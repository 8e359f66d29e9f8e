"""Whole functions under om.jit, and array expressions under om.op."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.typing import NDArray
from support import random_numpy
from support.numpy_oracle import assert_alike, assert_as_in_numpy

import opsmith as om

random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape)


def relax(u, source, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[:-2] + u[2:]) + source[1:-1]
    return np.sqrt(np.mean(u * u))


def shifted(a, k):
    a[1:] = a[:-1]
    a[:-1] += a[1:]
    a[:] = a[::-1] * 2
    a[k:] -= a[-1]
    a -= a[:1]
    return a[-k], a.shape[0], k > 2


def snapshots(a):
    before, view = a + 1, a[::2]
    copy = a.copy()
    a *= 3
    copy[0] = 9
    return before, view + 0, copy


def leapfrog(u, steps):
    old = u.copy()
    for _ in range(steps):
        old, u = u, 2 * u - old + 0.1 * np.roll(u, 1)
    return u, old


def first_iteration_has_the_argument(u, steps):
    for _ in range(steps):
        u[0] += 1
        u = u * 2
    u[1] = 5
    return u


def power_method(a, limit):
    x = np.ones(a.shape[0])
    best, count = x.copy(), 0
    while True:
        y = a @ x
        x = y / np.abs(y).max()
        count += 1
        if count % 2:
            best = x
            continue
        if count >= limit:
            break
    return x, best, count


def branches(a, limit):
    if a.sum() > limit:
        b = a * 2
    elif a[0] > 0:
        return a - 1
    else:
        b = np.zeros_like(a)
    b[0] = 1
    return b


def triangle(a, b):
    for i in range(a.shape[0]):
        row = a[i, : i + 1] * b[: i + 1]
        a[i, : i + 1] = row[::-1] + row.sum()


def masks(a, out):
    big = a > 0.5
    a[big] = a[big] ** 2 + out[big]
    a[a < 0] *= -1
    out[:, big[0]] = 7
    out[big[:, 0]] += 1.0
    return a[big].sum()


def scatters(a, index):
    a[index] = a[index[::-1]] + 1
    a[index, 1] += 1
    np.add.at(a, (index, 0), 0.5)
    np.put_along_axis(a, index[:4, None], 3.0, 1)
    np.fill_diagonal(a, 2)
    np.copyto(a[1], a[2], where=a[3] > 0)
    np.multiply(a[0], 2, out=a[2], where=a[1] > 0)
    a[3, :2].fill(4)


def every_index(a):
    total = 0.0
    for i, j in np.ndindex(a.shape):
        total += a[i, j] * (i - j)
    for (i, _), value in np.ndenumerate(a):
        total += value * math.sqrt(i)
    return total


def wraps(data):
    total = 0
    for _ in range(2):
        for byte in data:
            if byte > 3:
                total += byte
    return total, data[0] << 3, int(data[0]) << 3


def along(x, axis, keepdims=False):
    return x.sum(axis, keepdims=keepdims)


def annotated(x: np.ndarray, y: NDArray[np.float64], scale: float) -> np.ndarray:
    return x * scale + y


def until_settled(x):
    a = x * 1
    while True:
        previous = a
        a = a + 1
        if a[0] > 4:
            break
    return a - previous


def in_a_tuple(x):
    a, state = x * 1, (x, 0)
    for i in range(3):
        b = a + state[0]
        state, a = (a, i), b
    return a


def views_of_what_changes(x):
    square = np.outer(x, x)
    line = np.diag(square)
    for _ in range(3):
        square += 1
        line = line * 2
    for row in square:
        row[:] += 1
        square = square * 2
    return line, square


def settles_its_types(x, n):
    total = 0
    with np.errstate(all="ignore"):
        for k in range(n):
            total += x**k
            last = total.max()
            if last > 1e3:
                break
    return total, last, k


def generators(u, grid):
    neighbours = sum(np.roll(grid, i, 0) for i in (-1, 0, 1)) + sum(grid * k for k in range(2))
    return sum(v for v in u), max(v for v in u) * 2, sum(v > 3 for v in u), neighbours


def copies(a):
    chosen = a[a > 0]
    alias = chosen
    chosen += 1
    part, row = a.flat[:3], a[np.array(1)]
    part[0] = 50
    row += 1
    a.flat[1] = 7
    a.flat[[0, -1]] = 8
    return alias.sum(), a[range(len(a)), 0].astype("f"), isinstance(a, np.ndarray)


def clamps(u, limit):
    return min(u[0], limit) + max(u[1], -limit), isinstance(u[0], int)


def binds_names(a):
    import itertools
    from math import tau as turn

    spare = a * turn
    while (peak := spare.max()) > 1:
        spare = spare / 2
    for _ in itertools.repeat(None, len(a)):
        peak += 1
    del a
    return spare, (peak, None)


def widens(narrow, wide):
    total = narrow[0]
    for x in wide:
        total = total + x
    return total


def passes_over_nan(a):
    return max(x for x in a), min(x for x in a[1:]), max(a[k] for k in (0, 1, 2)), max(a)


def hands_the_argument_on(x, n):
    current, previous = x, np.zeros(4)
    for _ in range(n):
        previous *= 0.5
        previous, current = current, current + previous
    return current


def held_by_an_iterator(x):
    a = x * 1
    numbered = enumerate(a)
    for _ in range(3):
        a += 1
        a = a * 2
    return sum(k * v for k, v in numbered), a


class State(NamedTuple):
    position: np.ndarray
    speed: np.ndarray
    dt: float


def advance(state, forces):
    state.speed[:] += sum(forces) * state.dt
    state.position[:] += state.speed * state.dt


INDEX = np.array([0, 3, -1, 0, 2])
PROGRAMS = [
    (relax, floats(50), floats(50), 3),
    (relax, floats(1), floats(1), 3),
    (relax, floats(9, 4)[::-1], floats(9, 1), 2),
    (shifted, floats(40), 3),
    (shifted, np.arange(12).reshape(4, 3), 0),
    (snapshots, floats(9)),
    (leapfrog, floats(33), 5),
    (first_iteration_has_the_argument, floats(5), 3),
    (first_iteration_has_the_argument, floats(5), 0),
    (power_method, floats(6, 6), 5),
    *((branches, np.array([first, 1.0, 2.0]), 4) for first in (5, 0.5, -1)),
    (triangle, floats(20, 20), floats(20)),
    (masks, floats(5, 6), floats(5, 6)),
    (scatters, floats(4, 4), INDEX),
    (every_index, floats(3, 4)),
    (wraps, np.array([200, 2, 100, 7], np.uint8)),
    (along, floats(3, 4), 0),
    (along, floats(3, 4), (0, -1), True),
    (until_settled, np.arange(1.0, 5)),
    (in_a_tuple, floats(4)),
    (views_of_what_changes, floats(3)),
    (settles_its_types, floats(5), 4),
    (generators, np.array([200, 100, 3], np.uint8), floats(4, 3)),
    (copies, floats(3, 3)),
    (clamps, np.array([200, 100], np.uint8), 1000),
    (binds_names, floats(6)),
    (widens, np.ones(1, np.float32), floats(5)),
    (passes_over_nan, np.array([1, np.nan, 3, -2])),
    (hands_the_argument_on, floats(4), 3),
    (held_by_an_iterator, floats(4)),
    (annotated, np.arange(4), np.arange(4), 2),
    (advance, State(floats(5), floats(5), 0.1), [floats(5), floats(1)]),
]


@pytest.mark.cpu
@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case[0].__name__)
def test_programs(case):
    assert not isinstance(assert_as_in_numpy(*case), Exception)


@pytest.mark.cpu
@pytest.mark.parametrize("case", [PROGRAMS[k] for k in (0, 6, 9, 14)], ids=lambda c: c[0].__name__)
def test_programs_through_opencl(case):
    compiled = om.jit(case[0])
    assert_as_in_numpy(*case, compiled=lambda *given: compiled(*given, device="opencl"))


@pytest.mark.cpu
def test_random_programs(tmp_path):
    outcomes = [random_numpy.check(seed, tmp_path) for seed in range(10)]
    assert outcomes.count("equal") >= 8


def test_one_operator_serves_each_way_of_broadcasting():
    def blend(a, b, start):
        return a[start:] * b + 1

    compiled = om.jit(blend)
    for m, n, start in (4, 4, 0), (1, 4, 0), (4, 1, 1), (9, 7, 2), (4, 3, 0), (4, 2, -2), (3, 0, 7):
        assert_as_in_numpy(blend, floats(m), floats(n), start, compiled=compiled)


def test_shapes_that_do_not_broadcast_raise_before_anything_is_written():
    @om.jit
    def late(a, b):
        a[:] = 0
        a += b

    a = np.ones(4)
    with pytest.raises(ValueError, match=r"broadcast.*\(3,\).*\(4,\)"):
        late(a, np.ones(3))
    assert a.all()


def test_overlapping_arguments_are_refused_if_one_is_written():
    compiled, u = om.jit(relax), floats(9)
    with pytest.raises(ValueError, match="`u` is written, but overlaps `source`"):
        compiled(u, u[::-1], 1)


def test_an_argument_that_is_only_read_may_be_read_only():
    source = np.broadcast_to(1.0, 9)
    assert om.jit(relax)(floats(9), source, 1) > 0


def test_captured_arrays_are_never_stale():
    weights = np.ones(3)

    @om.jit
    def weighed(x):
        return x @ weights

    assert weighed(np.ones(3)) == 3
    weights[0] = 5
    assert weighed(np.ones(3)) == 7
    weights = np.arange(3)
    assert weighed(np.ones(3)) == 3


@pytest.mark.cpu
def test_a_chain_and_its_reduction_need_no_temporary():
    @om.jit
    def distances(a, b):
        gaps = a[:, None] - b[None]
        squares = gaps * gaps
        return np.sqrt(squares.sum(-1))

    a, b = floats(30, 9), floats(20, 9)
    assert_alike(distances(a, b), distances.__wrapped__(a, b))
    first_pass = distances.source(a, b).split("launch")[0]
    assert "squares" not in first_pass
    assert "gaps" not in first_pass


@pytest.mark.cpu
def test_a_result_has_the_memory_order_that_numpy_gives_it():
    def doubled(a):
        return a * 2, a.T + 1, a.T, a.copy()

    for a in floats(3, 4), floats(4, 3).T:
        assert [x.strides for x in om.jit(doubled)(a)] == [x.strides for x in doubled(a)]


def test_numba_code_runs_unchanged():
    import numba

    @numba.njit
    def square(x):
        return x * x

    def columns(a):
        total, sums = 0.0, np.zeros(a.shape[1])
        for i in numba.prange(a.shape[0]):
            total += square(a[i, -1])
            sums += a[i]
        return float(total), sums

    assert_as_in_numpy(columns, floats(3000, 5), ulps=4000)


def test_the_same_function_on_torch_tensors_and_in_a_graph():
    import torch

    @om.jit
    def softmax(x, scale=2.0):
        e = np.exp(scale * (x - x.max(-1, keepdims=True)))
        return e / e.sum(-1, keepdims=True)

    x = floats(5, 7)
    expected = softmax.__wrapped__(x)
    assert_alike(softmax(torch.from_numpy(x)).numpy(), expected)
    graph = om.Graph("g", softmax, [om.TensorType(om.float64, ("rows", 7))])
    assert_alike(np.asarray(om.InferenceSession().compile(graph)(x)), expected)


def test_a_graph_passes_its_numbers_as_pythons():
    @om.jit
    def scaled(a, factor, start):
        return a[start:] * factor

    om.Graph(
        "earlier", scaled, [om.TensorType(om.float32, [4]), om.TensorType(om.float64, []), int]
    )
    graph = om.Graph("g", scaled, [om.TensorType(om.float32, [4]), float, int])
    x = np.ones(4, np.float32)
    assert_alike(np.asarray(om.InferenceSession().compile(graph)(x, 2.0, 1)), x[1:] * 2.0)


def test_a_python_int_never_wraps_where_paths_meet():
    @om.jit
    def last(u, n):
        found = 0
        for i in range(n):
            found = i if i > 2 else u[i]
        return found

    assert last(np.ones(3, np.uint8), 200) == 199
    with pytest.raises(OverflowError, match="uint8 on one path"):
        last(np.ones(3, np.uint8), 400)


def test_a_jitted_function_pickles():
    assert pickle.loads(pickle.dumps(jitted))(np.ones(3), 0) == 3


@om.jit
def jitted(x, axis):
    return x.sum(axis)


@pytest.mark.parametrize("interpreted", ["0", "1"])
def test_arrays_numbers_and_no_annotations_under_om_op(interpreted, monkeypatch):
    monkeypatch.setenv("OPSMITH_INTERPRET", interpreted)

    @om.op
    def centre(x, y: om.MutableTensor):
        for i in om.foreach(x.shape[0]):
            y[i] = x[i] - x[i].mean()
        y[y < 0] *= 2
        return om.sum(y), len(x)

    @om.op
    def largest(x: om.Tensor):
        return np.max(x @ x.T)

    x, y = floats(3, 4), np.empty((3, 4))
    centred = x - x.mean(1, keepdims=True)
    centred[centred < 0] *= 2
    assert_alike((*centre(x, y), y), (centred.sum(), 3, centred))
    assert_alike(largest(x), np.max(x @ x.T))
    assert_as_in_numpy(relax, floats(9), floats(9), 2)


def factorises(x):
    return np.linalg.inv(np.diag(x))


def takes_roots(x):
    return math.sqrt(x)


def grows(x):
    for _ in range(3):
        x = x[None] + 1
    return x


def shares(x):
    a, b = x.copy(), x.copy()
    for i in range(4):
        if i == 0:
            a = a * 2
            continue
        b = a
    a[0] = 100
    return b


def keeps_a_part(x):
    z = x * 1j
    part = z.imag
    z += 1j
    return part


def has_a_keyword(x):
    return np.zeros(3, like=x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (factorises, r"np\.linalg\.inv does not work in an operator.*Call it outside"),
        (takes_roots, r"sqrt takes numbers, not arrays.*Use np\.sqrt"),
        (grows, "`x` has dtype float64 and rank 2 in one iteration.*rank 3 in the next"),
        (shares, "`a`, which another variable of a loop may share, is read-only"),
        (keeps_a_part, r"\.imag of an array, whose source has been written since"),
        (has_a_keyword, r"np\.zeros got an unexpected keyword argument 'like'.*It takes shape"),
    ],
)
def test_what_does_not_work_names_itself_and_its_line(function, message):
    with pytest.raises(om.CompileError, match=rf"(?s)test_programs\.py:\d+: .*{message}"):
        om.jit(function)(floats(3))
