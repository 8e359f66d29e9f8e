"""Arrays whose size depends on data, or changes in a loop, wherever an operator can run."""

import numpy as np
import pytest
from support.numpy_oracle import assert_alike, assert_as_in_numpy

import opsmith as om

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape)


def positives(x):
    return x[x > 0]


def first_few(x):
    out, count = np.empty_like(x), 0
    for value in x:
        if value > 0:
            out[count] = value
            count += 1
    return out[:count], count


def escape_times(c, steps):
    z, index, times = np.zeros_like(c), np.arange(c.size), np.zeros(c.size, np.int64)
    for step in range(steps):
        if not len(z):
            break
        z = z * z + c
        gone = abs(z) > 2
        times[index[gone]] = step + 1
        z, c, index = z[~gone], c[~gone], index[~gone]
    return times, z


def grows(x, n):
    found = x[:0]
    for k in range(n):
        found = np.append(found, x[k:] * k)
    return found


def sized_in_a_branch(x):
    if x[0] > 0:
        size = int(abs(x[1]) * 5)
        own = np.zeros(size)
    else:
        own = x[x < 0] * 2
    own += 1
    return own


def written(x, y):
    chosen = x[x > 0]
    chosen[0] = 9
    y[x > 0] = chosen
    y[y > 1] -= x[y > 1] * np.arange((y > 1).sum())
    return sum(chosen[k] * k for k in range(len(chosen)))


def sieve(n):
    left, primes = np.arange(2, n), []
    while left.size:
        primes.append(left[0])
        left = left[left % left[0] != 0]
    return np.array(primes), primes, primes[-1], sum(primes)


def history(x, n):
    states, odd, fixed = [x], [], []
    for k in range(n):
        x = x * 2 - 1
        states.append(x)
        if k % 2:
            odd.append(k)
    for k in (1, 2):
        fixed.append(x[:k])
    return np.stack(states, 1), np.concatenate(fixed), odd, len(odd) if odd else -1, states[1]


def comprehensions(a):
    table = np.array([[np.sum((x - y) ** 2) for x in a] for y in a])
    return table, [x for x in a[0] if x > 0], np.array([k * k for k in range(len(a))])


def row_by_row(a):
    out = np.empty(len(a))
    for i in range(len(a)):
        out[i] = np.median(a[i]) + np.sort(a[i])[1] * np.argsort(a[i])[0] + len(np.unique(a[i] > 0))
    return out


def reshaped_in_place(n):
    grid = np.arange(n * 2).reshape(n, 2) + 1
    grid.shape = n * 2
    return grid


PROGRAMS = [
    (positives, floats(40, 70)),
    (first_few, floats(20)),
    (escape_times, floats(60) + 1j * floats(60), 9),
    (grows, floats(5), 4),
    (sized_in_a_branch, np.array([1, 1.5, -2])),
    (sized_in_a_branch, np.array([-1, 1.5, -2])),
    (written, floats(30), floats(30)),
    (sieve, 60),
    (history, floats(3), 4),
    (history, floats(3), 1),
    (comprehensions, floats(20, 3)),
    (row_by_row, floats(9, 6)),
    (reshaped_in_place, 3),
]


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case[0].__name__)
def test_programs(case, device):
    compiled = om.jit(case[0])
    found = assert_as_in_numpy(*case, compiled=lambda *given: compiled(*given, device=device))
    assert not isinstance(found, Exception)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_each_iteration_of_a_foreach_sorts_its_own_row(device):
    @om.op
    def trimmed_means(x: om.Tensor):
        out = om.empty(x.shape[0], x.dtype)
        for i in om.foreach(x.shape[0]):
            out[i] = np.sort(x[i])[1:-1].mean() + np.median(x[i][x[i] > -1])
        return out

    x = floats(300, 37)
    expected = np.sort(x)[:, 1:-1].mean(1) + [np.median(row[row > -1]) for row in x]
    assert_alike(trimmed_means(x, device=device), expected)


@om.op
def compact(x: om.Tensor):
    keep, count = om.empty(x.size, om.int64), 0
    for k in range(x.size):
        if x[k] > 0:
            keep[count] = k
            count += 1
    return keep[:count], x[x > 0]


def compacted(x):
    return np.flatnonzero(x > 0), x[x > 0]


@pytest.mark.parametrize("interpreted", ["0", "1"])
@pytest.mark.parametrize("x", [floats(30), -np.ones(3), floats(0)], ids=["some", "none", "empty"])
def test_under_om_op(x, interpreted, monkeypatch):
    monkeypatch.setenv("OPSMITH_INTERPRET", interpreted)
    assert_alike(compact(x), compacted(x))


def test_a_reduction_of_a_selection_makes_no_copy():
    @om.jit
    def mean_gap(x, y):
        return (x[x > 0] - y[x > 0]).mean()

    assert "allocate" not in mean_gap.source(floats(9), floats(9)).partition("launch")[2]


def test_a_small_result_owns_only_its_own_memory():
    x = np.full(1 << 22, -1.0)
    x[5] = 1
    for result in compact(x):
        assert (result.shape, result.flags.owndata) == ((1,), True)


@pytest.mark.parametrize("size", [1 << 46, 1 << 48, 1 << 58])
def test_a_size_that_cannot_be_had(size):
    for function in (
        np.bincount,
        lambda n: np.repeat(n, n),
        lambda n: np.ones(n[0]).cumsum()[-1],
        lambda n: np.zeros(n[0]),
    ):
        compiled = om.jit(lambda n, function=function: function(n))
        with pytest.raises(MemoryError):
            compiled(np.array([size]))


def test_infer_names_a_late_size_and_out_is_refused():
    assert [type.shape for type in compact.infer(floats(5))] == [("?0",), ("?1",)]
    with pytest.raises(TypeError, match=r"depends on data.*out="):
        compact(floats(5), out=(np.empty(2, int), np.empty(2)))


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_on_a_stream(device):
    x, stream = floats(5000), om.Stream(device)
    doubled = om.jit(lambda a: a * 2)(om.tensor(x, device), stream=stream)
    found = compact(doubled, stream=stream)
    assert_alike([tensor.numpy() for tensor in found], compacted(x * 2))


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_a_graph_plans_again_after_such_a_node(device):
    kept, scaled = om.jit(positives), om.jit(lambda a, b: a * b.sum() - 1)

    def chain(x, kept, scaled):
        early = scaled(x, x)
        once = kept(x)
        twice = kept(scaled(once, early))
        return once, scaled(twice, early), scaled(early, twice)

    graph = om.Graph("g", lambda x: chain(x, kept, scaled), [om.TensorType(om.float64, ["n"])])
    model = om.InferenceSession(device=device).compile(graph)
    for x in floats(50), floats(50), floats(3000), -np.ones(4):
        expected = chain(x, positives, scaled.__wrapped__)
        assert_alike(list(map(np.asarray, model(x))), expected, ulps=1000)


def test_a_graph_follows_an_array_that_shrinks():
    def differences(x):
        for _ in range(3):
            x = x[1:] - x[:-1]
        return x

    graph, x = om.Graph("g", om.jit(differences), [om.TensorType(om.float64, ["n"])]), floats(9)
    assert_alike(np.asarray(om.InferenceSession().compile(graph)(x)), np.diff(x, 3))


@pytest.mark.parametrize("dynamic", [False, True])
def test_under_torch_compile(dynamic):
    import torch

    import opsmith.torch

    registered = opsmith.torch.register(compact)

    def model(x):
        positions, values = registered(x)
        return positions + 1, values.sum()

    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for x in floats(20), floats(20), floats(31):
        positions, total = compiled(torch.from_numpy(x))
        assert_alike([positions.numpy(), total.numpy()[()]], [compacted(x)[0] + 1, x[x > 0].sum()])


def test_jax_needs_a_size():
    import jax

    import opsmith.jax

    x = np.array([1, -1, 3, 0], np.float32)
    with pytest.raises(TypeError, match=r"depends on data.*size="):
        opsmith.jax.register(compact)(x)
    positions, values = jax.jit(opsmith.jax.register(compact, size=3))(x)
    assert (positions.tolist(), values.tolist()) == ([0, 2, 0], [1, 3, 0])
    assert opsmith.jax.register(compact, size=3, fill_value=-1)(x)[0].tolist() == [0, 2, -1]
    with pytest.raises(Exception, match="more than size=1"):
        jax.block_until_ready(opsmith.jax.register(compact, size=1)(x))


def test_a_shape_is_not_assigned_to_an_array_that_another_name_may_hold():
    @om.jit
    def reshaped(x):
        a, b = x + 1, x + 2
        either = a if x[0, 0] > 0 else b
        a.shape = -1
        return either

    with pytest.raises(om.CompileError, match="reshape"):
        reshaped(floats(2, 3))
