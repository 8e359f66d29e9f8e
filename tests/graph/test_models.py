"""Calling compiled graphs."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import graph_operators as ops
from support.extensions import bound_add
from support.graphs import compiled, inputs_for, typed
from support.operators import add_one

import opsmith as om
from opsmith import library

GRID, ROW = typed("batch", 4), typed("n", dtype=om.float64)
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@om.op
def unrolled_sum(x: om.Tensor):
    out = om.empty(x.shape[0], x.dtype)
    for i in om.foreach(x.shape[0]):
        out[i] = sum([x[i, k] for k in range(om.static(x.shape[1]))])
    return out


@pytest.fixture(scope="module")
def model():
    return compiled(lambda x, y: (library.cumsum(x + y, 0), x), GRID, GRID)


@pytest.fixture(scope="module")
def own(builder):
    return builder("own").load()


def test_it_is_an_operator(model):
    import torch

    assert isinstance(model, om.Operator) and (model.name, model.device) == ("net", "cpu")
    assert model.infer(typed(7, 4), typed(7, 4)) == [typed(7, 4)] * 2
    assert isinstance(model(torch.from_numpy(X), y=X)[0], torch.Tensor)
    stream = om.Stream("cpu")
    queued, _ = model(om.tensor(X), om.tensor(X), stream=stream)
    np.testing.assert_array_equal(queued.numpy(), 2 * X.cumsum(0))
    for given in X[::-1], np.asfortranarray(X), np.broadcast_to(X[0], X.shape), X[:0]:
        np.testing.assert_array_equal(model(given, given)[0], 2 * given.cumsum(0))
    assert "addps" in model.source(stage="asm")


def test_out_may_be_strided_or_an_input(model):
    x, wide = X.copy(), np.zeros((3, 8), np.float32)
    outs = x, wide[:, ::2]
    assert model(x, x, out=outs) is outs
    np.testing.assert_array_equal(x, 2 * X.cumsum(0))
    np.testing.assert_array_equal(wide, np.kron(X, [1, 0]))
    with pytest.raises(ValueError, match="out= needs 2 tensors"):
        model(X, X, out=x)
    with pytest.raises(ValueError, match=r"out= must have shape \(3, 4\)"):
        model(X, X, out=(x, wide))


def test_results_belong_to_the_caller(device, portable):
    weight = om.ops.constant(X)
    model = compiled(lambda x: (y := add_one(x), y, x, weight, weight * 2), GRID, device=device)
    first = model(X)
    assert not any(np.shares_memory(a, b) for k, a in enumerate(first) for b in (*first[:k], X))
    for result in model(X + 5):
        result[...] = -1
    for got, again, expected in zip(first, model(X), [X + 1, X + 1, X, X, 2 * X], strict=True):
        assert got.tolist() == again.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ((X, X[:2]), ValueError, r"input 1 \(`y`\) .* float32\[batch, 4\] with batch = 3, got .*2"),
        ((X.T, X), ValueError, r"input 0 \(`x`\) must be float32\[batch, 4\], got float32\[4, 3\]"),
        ((X[0], X), ValueError, r"got float32\[4\]"),
        ((X, X.astype(float)), TypeError, r"input 1 .* got float64\[3, 4\]"),
        ((X, [1]), TypeError, r"input 1 .* must be a tensor"),
        ((X,), TypeError, "missing a required argument: 'y'"),
    ],
)
def test_wrong_inputs(model, inputs, kind, message):
    model(X, X)
    with pytest.raises(kind, match=f"^net.*{message}"):
        model(*inputs)


def test_scalar_inputs(device, portable):
    def forward(x, slope, limit):
        return ops.below(ops.leaky(x, slope), limit) * slope

    model = compiled(forward, GRID, typed(), int, device=device)
    for slope in 0.5, np.float32(2), np.array(3, np.float32):
        np.testing.assert_array_equal(model(-X, slope, 1), -X * slope * slope)
    with pytest.raises(AssertionError, match="too large"):
        model(X, 1, 11)
    with pytest.raises(TypeError, match=r"input 2 .* got float 1.5"):
        model(X, 1, 1.5)
    assert compiled(lambda x, k: x * k, GRID, typed(), device=device)(X, 2)[0, 1] == 2


def test_om_static_compiles_for_each_value_of_a_symbol():
    model = compiled(lambda x: add_one(unrolled_sum(ops.every_other(x))), typed("rows", "n"))
    for x in X, X.T.copy(), X[:2]:
        np.testing.assert_array_equal(model(x), x[::-1, 1::2].sum(1) + 1)
    assert "with rows = 3, n = 4" in model.explain(X)


def test_a_model_is_a_node(model):
    outer = compiled(lambda a: model(a, a * 2)[0] - model(a, a)[1], typed("rows", 4))
    np.testing.assert_array_equal(outer(X), 3 * X.cumsum(0) - X)
    with pytest.raises(TypeError, match=r"`y` must be float32\[batch, 4\], got float32\[4\]"):
        compiled(lambda a: model(a, X[0]), GRID)


def test_a_model_that_is_a_node_acts_as_its_call_does():
    @om.op
    def scaled(x: om.Tensor, other: om.Tensor, by: int, mode: om.Const[str]):
        return library.multiply(x, om.float32(by if mode == "a" else 0))

    def inner(total, x, y):
        ops.add_into(total, x)
        long, short = library.concatenate([x, x]), library.concatenate([y, y])
        return scaled(long, short, long.shape[0], "a")

    model = compiled(inner, typed("a"), typed("a"), typed("b"))
    outer = compiled(lambda x, y: model(x, x, y), typed("b"), typed("a"))
    for function in outer, lambda x, y: model(x, x, y):
        x = np.float32([1, 2])
        assert function(x, X[0]).tolist() == [4, 8, 4, 8] and x.tolist() == [2, 4]


def test_layouts_that_give_the_same_code():
    @om.op
    def first(x: om.Tensor):
        return om.full((), x[0], x.dtype)

    model = compiled(lambda a, b: (first(a), first(b)), typed("n"), typed("n"))
    assert model(X[0, ::-1], X[1]) == (3, 4)


def test_results_are_known_after_om_static():
    def forward(x):
        values, positions = library.topk(unrolled_sum(x), 1)
        return positions, values

    assert np.ravel(compiled(forward, typed("rows", "n"))(X)).tolist() == [2, 38]


def test_threads_share_a_model():
    model = compiled(lambda x: library.cumsum(library.cumsum(x, 1) + 1, 0), typed("a", "b"))

    def work(seed):
        x = np.random.default_rng(seed).integers(0, 3, (50 + seed % 7, 900)).astype(np.float32)
        x = x[:, :: 1 + seed % 2]
        return np.array_equal(model(x), (x.cumsum(1) + 1).cumsum(0))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))


def test_an_unfused_chain_needs_two_intermediates():
    def forward(x):
        for _ in range(30):
            x = add_one(x)
        return x

    model = compiled(forward, typed("n"), fuse=False)
    assert "with n = 262144: 2 MiB of workspace, or 29 MiB" in model.explain(typed(1 << 18))
    assert model(np.zeros(3, np.float32)).tolist() == [30] * 3


def test_it_compiles_once_for_all_sizes_and_processes(script, tmp_path):
    program = script("""
        from opsmith import library
        types = [om.TensorType(om.float32, ["a", "b"])]
        graph = om.Graph("net", lambda x: library.softmax(x * 2), types)
        model = om.InferenceSession("cpu").compile(graph)
        print(*(round(model(np.ones((n, n + 1), np.float32)).sum()) for n in (1, 5, 300)))
    """)
    settings = os.environ | {"OPSMITH_DEBUG": "1", "OPSMITH_CACHE_DIR": str(tmp_path)}
    for action in "compiled", "found in the cache":
        done = subprocess.run(program, env=settings, capture_output=True, text=True, check=True)
        assert done.stdout == "1 5 300\n"
        assert re.fullmatch(rf"opsmith: multiply\+softmax {action} in \d+ ms\n", done.stderr)


def test_ctrl_c_stops_a_model(script, interrupt):
    program = script("""
        @om.op
        def spin(x: om.Tensor):
            while x[0] < 2:
                pass

        graph = om.Graph("net", lambda x: spin(x + 1), [om.TensorType(om.float64, [1])])
        model = om.InferenceSession("cpu").compile(graph)
        model(np.ones(1))
        try:
            print("running", flush=True)
            model(np.zeros(1))
        except KeyboardInterrupt:
            print("stopped")
    """)
    assert interrupt(program) == "stopped\n"


def test_the_interpreter_runs_the_nodes_one_by_one(monkeypatch, capsys):
    @om.op
    def loud(copy: om.MutableTensor, x: om.Tensor, scale: float):
        print(x.shape, scale)
        for i in om.foreach(x.shape):
            copy[i] = x[i] * scale

    def forward(x, scale):
        (y,) = om.ops.custom(loud, [x + 1, scale], [x.type])
        ops.add_into(y, y)
        return y

    monkeypatch.setenv("OPSMITH_INTERPRET", "1")
    np.testing.assert_array_equal(compiled(forward, GRID, float)(X, 0.5), X + 1)
    assert capsys.readouterr().out == "(3, 4) 0.5\n"


def test_cpp_operators_are_nodes(own):
    def forward(x, a):
        y = own.axpy(x + 1, x, a=a, infer=lambda x: x)
        ordered, total = own.sorted_squares(y, infer=lambda x: [x, typed(dtype=x.dtype)])
        return own.add_to(ordered, x) / total

    model = compiled(forward, ROW, int)
    assert model.launch_count == 5
    for size in 3, 8:
        (x,) = inputs_for([ROW], n=size)
        squares = np.sort((3 * (x + 1) + x) ** 2)
        np.testing.assert_allclose(model(x, 3), (squares + x[::-1]) / squares.sum())


def test_cpp_operators_with_fixed_sizes_need_no_rule(own):
    model = compiled(lambda x: om.ops.custom("reversed", [-x]), typed(2, dtype=om.float64))
    assert model(np.array([1.0, 2])).tolist() == [-2, -1]
    with pytest.raises(TypeError, match="needs infer="):
        compiled(own.reversed, ROW)
    with pytest.raises(ValueError, match=r"(?s)axpy: y is .*added at"):
        compiled(lambda x: own.axpy(x, X), typed(2))
    with pytest.raises(ValueError, match="runs on cpu, but the session is on opencl"):
        compiled(own.reversed, typed(2, dtype=om.float64), device="opencl")


def test_a_wrong_rule_or_size_is_found_by_plan(own):
    model = compiled(lambda x: own.reversed(x, infer=lambda x: typed(2, dtype=x.dtype)) + 1, ROW)
    with pytest.raises(ValueError, match=r"gives float64\[3\], but is declared to give"):
        model(np.ones(3))
    model = compiled(lambda x, y: own.axpy(x, y, out_types=[x.type]), typed("a"), typed("b"))
    with pytest.raises(ValueError, match=r"(?s)net: y is .*%0 = axpy, added at"):
        model(X[0], X[0, :2])


def test_aclnn_operators_use_their_own_rules():
    add = bound_add()
    model = compiled(lambda x, alpha: add(x, x * 2, alpha) + 1, GRID, float)
    for x, alpha in (X, 2.0), (X[:1], 0.5):
        np.testing.assert_array_equal(model(x, alpha), x + 2 * alpha * x + 1)


@pytest.mark.gpu
def test_tensors_may_stay_on_the_device(device):
    model = compiled(
        lambda x: library.cumsum(x, 1) * (om.ops.constant(X) + 1), typed(3, 4), device=device
    )
    result = model(om.tensor(X, device))
    assert result.device == model.device == device
    np.testing.assert_array_equal(result.numpy(), X.cumsum(1) * (X + 1))
    with pytest.raises(ValueError, match=f"compiled for cpu, but input 0 .* is on {device}"):
        compiled(add_one, typed(3, 4))(result)
