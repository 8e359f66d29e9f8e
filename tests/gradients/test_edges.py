"""Derivatives where it is easy to be silently wrong."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support.differences import assert_derivatives

import opsmith as om
from opsmith.library.gradients.fitting import rule_of
from opsmith.torch import register

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
X = random.normal(size=(3, 5))


def test_a_local_array_that_is_kept_starts_at_zero():
    @om.op
    def binned(x: om.Tensor):
        bins = om.local(4, om.float64)
        for i in range(x.size):
            bins[i % 4] += x[i]
        return (bins * bins).sum()

    for _ in range(3):
        value, pullback = om.vjp(binned, np.arange(1.0, 7))
        assert (value, pullback(1.0)[0].tolist()) == (125, [12, 16, 6, 8, 12, 16])


@pytest.mark.parametrize("function", [np.sort, np.argsort])
def test_each_item_of_a_batch_is_sorted_apart(function):
    items = random.permutation(15).reshape(3, 5)
    found = torch.vmap(register(om.jit(lambda x: function(x, 0))))(torch.tensor(items))
    assert_array_equal(found, function(items))


def test_a_number_that_varies_cannot_pass_through_a_rule():
    @om.op
    def scale(x: om.Tensor, by: float):
        return x * by

    scale.backward(lambda grad, x, by: grad * by)
    with pytest.raises(om.CompileError, match="rule of scale gives nothing for a number"):
        om.grad(om.jit(lambda x: scale(x, x[0]).sum()))(X[0])
    held = om.jit(lambda x: scale(x, om.stop_gradient(x[0])).sum())
    assert_allclose(om.grad(held)(X[0]), [X[0, 0]] * 5)
    of_x, of_number = om.vjp(scale, X, 2.0)[1](X)
    assert_allclose(of_x, 2 * X)
    assert of_number is None
    with pytest.raises(TypeError, match="no derivative along"):
        om.jvp(scale, (X, 2.0), (None, 1.0))


def test_a_number_that_varies_takes_the_body_in_place_of_a_rule_like_the_librarys():
    @om.op
    def scale(x: om.Tensor, by: float):
        return x * by

    rule_of(scale, serves_callers=True)(lambda grad, x, by: grad * by)
    assert_derivatives(om.jit(lambda x: scale(x, x[0, 0])), X)


def test_a_captured_number_may_not_change_before_the_pullback():
    rate = 2.0
    total = om.jit(lambda x: np.exp(x * rate).sum())
    pullback = om.vjp(total, X)[1]
    result = register(total)(torch.tensor(X, requires_grad=True))
    rate = 5.0
    for backward in lambda: pullback(1.0), result.backward:
        with pytest.raises(RuntimeError, match="has changed since its forward call"):
            backward()
    assert_allclose(om.vjp(total, X)[1](1.0)[0], 5 * np.exp(5 * X))


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_pullback_knows_which_swapped_tensor_was_returned(steps):
    @om.op
    def swapped(x: om.Tensor, steps: int):
        a, b = x * 0.5, om.zeros_like(x)
        for _ in range(steps):
            a, b = b, a
            if a[0] > 0:
                break
        return a, b

    assert_derivatives(swapped, np.array([1.0, 2.0]), steps)


def test_stopping_a_list():
    assert_allclose(om.grad(om.jit(lambda x: (om.stop_gradient([x, x])[1] * x).sum()))(X), X)


def test_a_checkpointed_loop_whose_length_differs_between_rows():
    @om.op
    def rows(x: om.Tensor, n: int):
        out = x.copy()
        for b in om.foreach(x.shape[0]):
            for _ in range(n + b):
                for j in range(1, x.shape[1]):
                    out[b, j] = om.sin(out[b, j] + out[b, j - 1] * 0.1)
        return out

    assert_derivatives(rows, X, 9)


@pytest.mark.parametrize(
    ("ours", "theirs", "values"),
    [
        (lambda x: np.linalg.norm(x, 2), torch.linalg.norm, [0, 0]),
        (lambda x: np.linalg.norm(x, 3), lambda x: torch.linalg.norm(x, 3), [0, 0]),
        (lambda x: np.std(x, ddof=1), torch.std, [2, 2]),
        (lambda x: np.clip(x, 0, 1).sum(), lambda x: x.clamp(0, 1).sum(), [-1, 0, 0.5, 1, 2]),
    ],
)
def test_kinks_of_array_functions(ours, theirs, values):
    x = np.array(values, float)
    assert_allclose(om.grad(om.jit(ours))(x), torch.func.grad(theirs)(torch.tensor(x)))


def test_operands_at_which_the_plain_formula_rounds_badly():
    angle = om.grad(om.jit(lambda x: np.arctan2(x[0], x[1])))
    assert_allclose(angle(np.float32([1e-25, 1e-25])), [5e24, -5e24], rtol=1e-6)
    assert om.grad(om.jit(lambda x: np.fmod(x[0], x[1])))(np.array([1, 0.1])).tolist() == [1, -9]


def test_check_op_checks_a_tensor_that_is_passed_by_keyword():
    halved = om.jit(lambda a: a * om.stop_gradient(a))
    with pytest.raises(AssertionError, match="finite differences"):
        om.testing.check_op(halved, lambda a: a * a, a=X, vary_shapes=False, vary_values=False)


def test_a_gradient_is_made_inside_an_operator():
    cube = om.jit(lambda x: (x**3).sum())
    adapted = om.jit(lambda x: cube(x - 0.1 * om.grad(cube)(x)))
    assert_allclose(om.grad(adapted)(X), 3 * (X - 0.3 * X**2) ** 2 * (1 - 0.6 * X))
    with pytest.raises(om.CompileError, match=r"om\.vjp cannot be called inside an operator"):
        om.jit(lambda x: om.vjp(cube, x)[0])(X)


def test_an_infinite_cost_has_no_tangent():
    soft = om.jit(lambda costs, heat: -heat * np.log(np.exp(-costs / heat).sum()))
    padded, plain = (np.array(costs) for costs in ([1, np.inf, 2], [1.0, 2]))
    assert_allclose(om.jvp(soft, (padded, 0.5), (None, 1.0))[1], om.grad(soft, 1)(plain, 0.5))


def test_a_loop_whose_length_and_steps_depend_on_its_state():
    @om.jit
    def adaptive(y):
        time, step = 0.0, 0.1
        while time < 1:
            slope = np.array([y[1], -y[0]])
            error = step * np.linalg.norm(slope)
            if error < 0.2:
                y, time = y + step * slope, time + step
            step *= 0.19 / error
        return y

    assert_derivatives(adaptive, np.array([0.3, 0.5]))
