"""`make test-mindspore` runs these, in an environment of their own with NumPy 1.26."""

import copy
import pickle
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from support import differentiable as ours
from support.extensions import bound_add
from support.operators import add_one

import opsmith as om
from opsmith import library
from opsmith.mindspore import register

scaled_square, exp_and_place, grow, ruleless = map(
    register, (ours.scaled_square, ours.exp_and_place, ours.grow, ours.ruleless)
)
X, ROW = ours.X, ours.ROW


def assert_close(found, expected):
    np.testing.assert_allclose(found.asnumpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.fixture(params=["PyNative", "graph"])
def mode(request):
    return partial(ms.jit, fullgraph=True) if request.param == "graph" else lambda same: same


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MindSpore leaves a folder behind when a graph fails to compile


def test_this_is_numpy_1():
    assert np.__version__.startswith("1.26")


def test_values_keywords_and_gradients(mode):
    def function(x, weight):
        return (
            scaled_square(x.T + 1, factor=0.5, weight=weight) + scaled_square(x.T, weight)
        ).sum()

    x, weight = ms.Tensor(X), ms.Tensor(X[:, 0].copy())
    rows = (0.5 * (X + 1) ** 2 + X**2).sum(1)
    assert_close(mode(function)(x, weight), rows @ X[:, 0])
    of_x, of_weight = mode(ms.grad(function, (0, 1)))(x, weight)
    assert_close(of_x, (3 * X + 1) * X[:, :1])
    assert_close(of_weight, rows)


def test_several_results_and_an_update(mode):
    def function(x, by):
        values, place = exp_and_place(grow(x, by))
        return values.sum(), place

    x, by = ms.Tensor(ROW.copy()), ms.Tensor(X[0].copy())
    assert int(mode(function)(x, by)[1]) == (ROW * X[0]).argmax()
    gradient, _ = mode(ms.grad(function, 0, has_aux=True))(x, by)
    assert_close(gradient, np.exp(ROW * X[0]) * X[0])
    assert_close(x, ROW)


@pytest.mark.parametrize("name", ["layer_norm", "concatenate", "attention", "topk", "where", "min"])
def test_the_librarys_gradients(mode, name):
    operator, *args = ours.CALLS[name]
    (arrays, replaced), registered = ours.variables(args), register(operator)
    result = ours.first(operator(*args))
    weights = np.cos(np.arange(result.size)).reshape(result.shape)
    factors, rest = ms.Tensor(weights), tuple(ours.with_arrays(args, ms.Tensor))
    later = tuple(args[len(arrays) :])

    def loss(*own):
        if name == "concatenate":
            result = registered(list(own), 1)
        elif name == "where":
            result = registered(rest[0], *own)
        else:
            result = registered(*own, *later)
        return ((result[0] if name == "topk" else result) * factors).sum()

    found = mode(ms.grad(loss, tuple(range(len(arrays)))))(*map(ms.Tensor, arrays))
    expected = ours.finite_differences(operator, replaced(arrays), weights)
    for pair in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        assert_close(*pair)


def test_a_cell_trains_its_parameter_in_graph_mode():
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight, self.cast = ms.Parameter(ms.Tensor(ROW)), register(library.cast)

        @ms.jit
        def construct(self, x):
            return self.cast(scaled_square(x, self.weight), ms.float32).sum()

    (gradient,) = ms.grad(net := Net(), None, net.trainable_params())(ms.Tensor(X))
    assert_close(gradient, (X * X).sum(0))


def test_errors_reach_the_caller(mode):
    def function(x, at):
        return ruleless(x, at).sum()

    with pytest.raises(RuntimeError, match="IndexError: index 9 is out of range"):
        mode(function)(ms.Tensor(ROW), ms.Tensor([9])).asnumpy()
    assert_close(mode(function)(ms.Tensor(ROW), ms.Tensor([1])), ROW[1])


def test_a_derived_gradient_and_a_refused_one(mode):
    doubled = register(ours.from_bits)

    def derived(x, at):
        return (ruleless(x, at) ** 2).sum()

    def refused(x):
        return doubled(x).sum()

    gradient = mode(ms.grad(derived))(ms.Tensor(ROW), ms.Tensor([1, 3, 1]))
    assert_close(gradient, ROW * [0, 4, 0, 2])
    with pytest.raises(Exception, match="bitcast"):
        mode(ms.grad(refused))(ms.Tensor(ROW)).asnumpy()


def test_cpp_and_aclnn_operators(builder, mode):
    own, add = builder("own").load(), bound_add()
    add.backward(lambda grad, x, y, alpha: (grad, alpha * grad))
    own.reversed.backward(lambda grad, x: own.reversed(grad))
    flip, add, row = register(own.reversed), register(add), ms.Tensor(ROW)

    def function(x):
        return (add(flip(x), x * x, 3.0) * row).sum()

    assert_close(mode(ms.grad(function))(ms.Tensor(ROW)), ROW[::-1] + 6 * ROW * ROW)


def test_direct_calls_take_and_give_its_tensors(request):
    source = request.config.rootpath / "examples/aclnn/arg_min.cpp"
    my_ops = om.CustomOpBuilder("arg_min", source, backend="CPU").load()
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5)).astype(np.float32)
    output = my_ops.arg_min(ms.Tensor(x), 0, False)
    assert isinstance(output, ms.Tensor) and (output.asnumpy() == x.argmin(0)).all()
    assert_close(add_one(ms.Tensor(X).T) * 2, 2 * (X.T + 1))
    assert add_one(ms.Tensor(x).astype(ms.bfloat16)).dtype == ms.bfloat16
    ours.grow(tensor := ms.Tensor(X) * 1, X)
    assert_close(tensor + 0, X * X)
    with pytest.raises(ValueError, match="must be writable"):
        ours.grow(tensor.T, X.T)
    with pytest.raises(ValueError, match=r"opsmith\.mindspore\.register"):
        ms.grad(lambda v: add_one(v).sum())(tensor)


def test_a_gradient_follows_its_rule_and_what_that_reads():
    strength = 1.0
    operator = ours.square_by(lambda grad, x: grad * -strength)
    registered = register(operator)

    def gradient():
        return ms.grad(lambda x: registered(x).sum())(ms.Tensor(ROW.copy()))

    assert_close(gradient(), np.full(4, -1))
    strength = 5.0
    assert_close(gradient(), np.full(4, -5))
    operator.backward(lambda grad, x: 2 * grad * x)
    assert_close(gradient(), 2 * ROW)
    with pytest.raises(NotImplementedError, match="square has only first derivatives"):
        ms.grad(lambda x: ms.grad(lambda x: registered(x).sum())(x).sum())(ms.Tensor(ROW.copy()))


def test_a_scalar_that_a_graph_does_not_know_is_not_taken_for_none(mode):
    @om.op
    def first(x: om.Tensor, instead: float | None):
        return om.full((), x[0] if instead is None else instead, x.dtype)

    registered = register(first)

    def function(x, instead):
        return registered(x, instead)

    assert_close(mode(function)(ms.Tensor(ROW.copy()), None), ROW[0])
    with pytest.raises(ValueError, match="must know its scalars"):
        ms.jit(function)(ms.Tensor(ROW.copy()), ms.mutable(3.0))


def test_a_registered_operator_pickles_copies_and_hashes(mode):
    relu, total, x = register(library.relu), register(library.sum), ms.Tensor(X - 1)
    for again in pickle.loads(pickle.dumps(relu)), copy.deepcopy(relu), register(library.relu):
        assert again == relu != total and hash(again) == hash(relu)
    assert_close(mode(relu)(x), np.maximum(X - 1, 0))
    assert_close(mode(total)(x), (X - 1).sum())
    assert_close(ms.grad(mode(relu))(x), X > 1)
    assert_close(ms.grad(mode(total))(x), np.ones_like(X))


def test_dtypes_and_tensors_of_rank_0_as_arguments():
    x = ms.Tensor(X)
    assert library.cast(x, ms.float16).dtype == ms.float16
    assert_close(ours.scaled_square(x, ms.Tensor(ROW), ms.Tensor(2.0)), 2 * X * X * ROW)
    for factor in np.float32(2), np.array(2.0), np.array(3.0):
        assert_close(scaled_square(x, ms.Tensor(ROW), factor), factor * X * X * ROW)
