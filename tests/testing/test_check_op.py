from collections.abc import Callable

import numpy as np
import pytest
import torch
from support.operators import add_one, reduced

import opsmith as om

X = np.random.default_rng(0).random((4, 8), np.float32) + 0.5


@om.op
def rowwise(x: om.Tensor, element: om.Const[Callable]):
    out = om.empty_like(x)
    for r, c in om.foreach(x.shape):
        out[r, c] = element(x, r, c)
    return out


def test_right_operators_pass():
    om.testing.check_op(add_one, lambda x: x + 1, X)
    om.testing.check_op(add_one, lambda x: x.add(1), torch.ones(3, dtype=torch.bfloat16))
    om.testing.check_op(
        reduced, lambda _, dtype, x, axis: x.sum(axis, float), om.sum, om.float32, X, axis=1
    )


@pytest.mark.parametrize(
    ("element", "reference", "message"),
    [
        (
            lambda x, r, c: x[r, c] * 1.0001,
            lambda x: x,
            r"the given arguments.*\n  32 of 32 .* at \(0, 0\)",
        ),
        (lambda x, r, c: 0, lambda x: x * 1e-9, "the given arguments"),
        (lambda x, r, c: x[r, c], np.transpose, r"its shape is \(4, 8\), not \(8, 4\)"),
        (lambda x, r, c: x[r, c] if c < 64 else 0, lambda x: x, r"other shapes: float32 \(4, 67\)"),
        (lambda x, r, c: x[r, c], np.abs, "values of the other sign"),
        (lambda x, r, c: x[r, c] if x[r, c] > 0 else 0, lambda x: np.maximum(x, 0), "some NaNs"),
    ],
)
def test_wrong_operators_fail(element, reference, message):
    with pytest.raises(AssertionError, match=message):
        om.testing.check_op(rowwise, lambda x, _: reference(x), X, element)


def test_an_error_says_which_trial_raised_it():
    with pytest.raises(
        IndexError, match=r"check_op called rowwise with other shapes: float32 \(2, 3\)"
    ):
        om.testing.check_op(
            rowwise, lambda x, _: x, X, lambda x, r, c: x[r, c] + 0 * x[r, 7], vary_values=False
        )


def test_a_race_is_found_even_where_the_example_is_too_large_to_interpret():
    @om.op
    def total(x: om.Tensor):
        out = om.zeros((), x.dtype)
        for i in om.foreach(x.size):
            out[()] = x[i]
        return out

    for size in (5, 10_000):
        with pytest.raises(om.RaceError, match=r"out\[\(\)\] = x\[i\]"):
            om.testing.check_op(total, np.sum, np.ones(size))


def test_an_operator_may_refuse_shapes_and_update_in_place():
    @om.op
    def negate_pairs(x: om.MutableTensor):
        assert x.shape[1] % 2 == 0
        for i in om.foreach(x.shape):
            x[i] = -x[i]

    def negate(x):
        x *= -1

    given = X.copy()
    om.testing.check_op(negate_pairs, negate, given)
    assert (given == X).all()
    with pytest.raises(AssertionError, match="tensor argument 0"):
        om.testing.check_op(negate_pairs, lambda x: None, given)
