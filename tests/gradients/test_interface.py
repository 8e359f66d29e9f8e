"""om.grad and its kin, rules inside derivatives, and what is kept."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random_gradients
from support.differences import assert_derivatives

import opsmith as om
from opsmith import library

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
X, W = random.normal(size=(5, 20)), random.normal(size=20)


@om.jit
def loss(w, x, scale=2.0):
    return scale * np.sum(np.sin(x @ w))


def expected_gradient(w, x, scale=2.0):
    return scale * np.cos(x @ w) @ x


def test_grad_and_value_and_grad():
    assert_allclose(om.grad(loss)(W, X), expected_gradient(W, X))
    value, (of_scale, of_w) = om.value_and_grad(loss, (2, 0))(W, X[::-1], scale=3.0)
    assert (type(value), type(of_scale)) == (np.float64, float)
    assert_allclose([value, 3 * of_scale], loss(W, X, 3.0))
    assert_allclose(of_w, expected_gradient(W, X, 3.0))
    assert om.grad(loss)(np.float32(W), np.float32(X)).dtype == np.float32


def test_a_derivative_is_an_ordinary_operator():
    gradient, out = om.grad(loss), np.empty(40)
    assert gradient is om.grad(loss) and isinstance(gradient, om.Operator)
    gradient(W, X, out=out[::2])
    assert_allclose(out[::2], expected_gradient(W, X))
    assert gradient.infer(W, X) == [om.TensorType(om.float64, [20])]
    assert "foreach" in gradient.source(W, X)
    assert_allclose(pickle.loads(pickle.dumps(gradient))(W, X), expected_gradient(W, X))
    graph = om.Graph("g", lambda w: gradient(w, X) * 2, [om.TensorType(om.float64, [20])])
    assert_allclose(om.InferenceSession().compile(graph)(W), 2 * expected_gradient(W, X))


def test_derivatives_of_derivatives():
    wave = om.jit(lambda x: np.sin(2 * x))
    assert_allclose(om.grad(om.grad(om.grad(wave)))(0.3), -8 * np.cos(0.6))
    assert_derivatives(om.grad(loss, (0, 1)), W, X, 1.5)


def test_a_derivative_in_another_operators_loop():
    slope = om.grad(loss)

    @om.jit
    def descend(w, x, rate):
        for _ in range(len(x)):
            w = w - rate * slope(w, x)
        return w

    w = W
    for _ in X:
        w = w - 0.01 * expected_gradient(w, X)
    assert_allclose(descend(W, X, 0.01), w)
    assert_derivatives(descend, W, X, 0.01)


def test_an_auxiliary_result_and_tuples_of_arrays():
    @om.jit
    def fit(parameters, x):
        w, b = parameters
        errors = x @ w + b
        return (errors**2).sum(), errors

    (of_w, of_b), errors = om.grad(fit, has_aux=True)((W, 0.5), X)
    assert_allclose(errors, X @ W + 0.5)
    assert_allclose([*of_w, of_b], [*(2 * errors @ X), 2 * errors.sum()])


def test_arguments_are_left_alone_and_may_change_before_the_pullback():
    @om.op
    def square(x: om.MutableTensor):
        x *= x

    result, pullback = om.vjp(square, x := W.copy())
    assert_allclose([x, result], [W, W * W])
    x[:] = result[:] = 0
    assert_allclose(pullback(np.ones(20))[0], 2 * W)


def test_stop_gradient():
    @om.op
    def rounded(x: om.Tensor):
        straight_through = x + om.stop_gradient(np.round(x) - x)
        return np.sum(straight_through**2) + om.stop_gradient(x[0]) * x[1]

    assert_allclose(om.grad(rounded)(W), 2 * np.round(W) + W[0] * (np.arange(20) == 1))
    assert_allclose(rounded(W), np.sum(np.round(W) ** 2) + W[0] * W[1])
    types = [om.TensorType(om.float64, ["n"])]
    graph = om.Graph("g", lambda x: library.sum(om.stop_gradient(x) * x * W), types)
    assert_allclose(om.grad(om.InferenceSession().compile(graph))(W), W * W)


def test_a_branch_that_is_not_taken_gives_no_nan():
    @om.op
    def guarded(x: om.Tensor, missing: om.Tensor):
        roots, total = np.sqrt(x), 0.0
        for i in om.foreach(x.size):
            logarithm = om.log(x[i]) * x[i]
            total += om.where(x[i] > 0, missing[i] * x[i], 0)
            for _ in range(2):
                if x[i] > 0:
                    total += logarithm + roots[i]
        return total + np.where(x > 0, 1 / x, 0).sum()

    x, missing = np.array([1.0, 0, -1, 4]), np.array([2, np.nan, np.inf, 3])
    expected = [2 + 2 * 1.5 - 1, 0, 0, 3 + 2 * (np.log(4) + 1.25) - 1 / 16]
    assert_allclose(om.grad(guarded)(x, missing), expected)
    assert_allclose(om.jvp(guarded, (x, missing), (np.ones(4), None))[1], sum(expected))


def test_a_rule_wins_also_inside_another_operator():
    @om.op
    def signs(x: om.Tensor, scale: float = 1.0):
        return np.sign(x) * scale

    @om.jit
    def outer(x):
        return np.sum(signs(x[::2] * 3, 2.0) * x[1::2])

    expected = np.stack([np.zeros(10), 2 * np.sign(W[::2])], 1)
    assert_allclose(om.grad(outer)(W), expected.ravel())
    signs.backward(lambda grad, x, scale, *, outputs: grad * scale * (x + outputs[0]))
    expected[:, 0] = 3 * W[1::2] * 2 * (3 * W[::2] + 2 * np.sign(W[::2]))
    assert_allclose(om.grad(outer)(W), expected.ravel())
    assert_allclose(om.vjp(signs, W)[1](np.ones(20))[0], W + np.sign(W))
    with pytest.raises(om.CompileError, match="serves only reverse mode"):
        om.jvp(outer, (W,), (W,))


def test_a_rule_that_calls_its_own_operator_in_a_loop_twice_over():
    @om.jit
    def growth(x):
        return np.exp(x)

    growth.backward(lambda grad, x: grad * growth(x))

    @om.jit
    def repeated(x):
        for _ in range(len(x)):
            x = growth(-x * x)
        return x.sum()

    assert_derivatives(om.grad(om.jit(lambda x: np.exp(-x * x).sum())), W)
    gradient = om.grad(repeated)
    bend = om.grad(om.jit(lambda x: gradient(x).sum()))(x := W[:3])
    assert_allclose(bend, (gradient(x + 1e-6) - gradient(x - 1e-6)) / 2e-6, 1e-6)


@om.jit
def simulated(u, steps):
    for _ in range(steps):
        u[1:-1] += 1e-4 * np.sin(u[2:] - u[:-2])
    return np.sum(u * u)


def test_a_long_loop_keeps_the_root_of_its_length():
    value, pullback = om.vjp(simulated, W, 100_000)
    assert sum(x.size for x in pullback._kept) < 320 * W.size + 100
    ends = (simulated(W + h * X[0], 100_000) for h in (1e-7, -1e-7))
    assert_allclose(pullback(1.0)[0] @ X[0], -np.diff([*ends])[0] / 2e-7, 1e-4)
    assert_allclose(value, simulated(W.copy(), 100_000))


def test_explain_says_what_is_kept_by_line():
    text = om.grad(simulated).explain(W, 100)
    assert re.search(r"for _ in range\(steps\):\n(    .*\n)*    this loop keeps checkpoints", text)
    assert "u is overwritten later, so the elements read here are taped" in text
    assert re.search(r"u\[1:-1\] \+= .*\n(    .*\n)*    this sum of elements that are overw", text)
    assert "saved for the gradient" in om.vjp(loss, W, X)[1].explain(1.0)


def test_a_stencil_tapes_its_sum_and_not_its_state():
    @om.jit
    def waving(speed, now, steps):
        before, now = now * 0.9, now.copy()
        for _ in range(steps):
            before[1:-1] = 2 * now[1:-1] - before[1:-1] + speed[1:-1] * (now[2:] - now[:-2])
            before, now = now, before
        return np.sum(now * now)

    text = om.grad(waving).explain(W, W, 3)
    step = text[text.index("before[1:-1] = ") :]
    assert "this sum of elements" in step and "the elements read here" not in step
    for steps in 3, 20:
        assert_derivatives(waving, W / 100, X[0], steps)


def test_a_kernel_without_barriers():
    @om.kernel
    def cube(x: om.Tensor, out: om.MutableTensor):
        if om.thread_idx.x < x.size:
            out[om.thread_idx.x] = x[om.thread_idx.x] ** 3

    @om.op
    def cubes(x: om.Tensor):
        cube[1, 32](x, out := om.empty_like(x))
        return out.sum() + library.matmul(x[None, :], x[:, None])[0, 0]

    assert_allclose(om.grad(cubes)(W, device="opencl"), 3 * W * W + 2 * W)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: om.grad(np.sum), TypeError, "takes an operator"),
        (lambda: om.grad(loss, 3), ValueError, "among the 3 parameters"),
        (lambda: om.grad(loss)(np.arange(20), X), TypeError, "`w` must have a float"),
        (lambda: om.grad(library.relu)(W), TypeError, "needs one real float"),
        (lambda: om.vjp(library.relu, W)[1](W[1:]), ValueError, r"shape \(20,\), not \(19,\)"),
        (lambda: om.vjp(library.relu, W)[1](X), ValueError, "rank 1, not 2"),
        (lambda: om.jvp(loss, (W, X), (W,)), TypeError, "2 primals and 1 tangents"),
        (lambda: om.jvp(loss, (W, X), (W[1:], None)), ValueError, "tangent of `w`"),
        (lambda: om.grad(loss)(W[1:], X), ValueError, "20"),
        (lambda: om.grad(om.jit(lambda x: np.frexp(x)[0]))(1.5), om.CompileError, "bits"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_check_op_finds_a_wrong_rule():
    @om.op
    def cube(x: om.Tensor):
        return x * x * abs(x)

    def check(**options):
        quick = {"vary_shapes": False, "vary_values": False}
        om.testing.check_op(cube, lambda x: abs(x) ** 3, np.float32(X), **quick, **options)

    check()
    cube.backward(lambda grad, x: 3 * grad * x * abs(x))
    check()
    cube.backward(lambda grad, x: 3.01 * grad * x * abs(x))
    check(check_gradients=False)
    with pytest.raises(AssertionError, match="gradient of cube for tensor argument 0"):
        check()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seed", range(6))
def test_random_operators(seed, tmp_path):
    assert random_gradients.check(seed, tmp_path) == "equal"
