"""Operators without rules, in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import opsmith as om
from opsmith.jax import register

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
X, W = random.normal(size=(3, 20)), random.normal(size=20)


@pytest.fixture(autouse=True)
def doubles():
    with jax.enable_x64():
        yield


@register
@om.jit
def normed(x, w, eps: float = 0.1):
    return x / np.sqrt((x * x).sum(1, keepdims=True) + eps) * w, x.argmax(1)


def ours(x, w, eps=0.1):
    return normed(x, w, eps)[0]


def stock(x, w, eps=0.1):
    return x / jnp.sqrt((x * x).sum(1, keepdims=True) + eps) * w


def assert_same(transform, *args):
    found, expected = (jax.tree.leaves(transform(f)(*args)) for f in (ours, stock))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, 1e-9, 1e-12)


def test_both_modes_to_the_second_order():
    check_grads(jax.jit(ours), (X, W), order=2, modes=["fwd", "rev"])


def test_hessian():
    assert_same(lambda f: jax.jit(jax.hessian(lambda w: jnp.sin(f(X, w) * f(X * w, w)).sum())), W)


def test_vmap_on_either_side_of_grad():
    def loss(f):
        return lambda x, w, eps=0.1: jnp.sin(f(x, w, eps)).sum()

    batch = random.normal(size=(5, 3, 20))
    assert_same(lambda f: jax.vmap(jax.grad(loss(f), (0, 1)), (0, None)), batch, W)
    assert_same(lambda f: jax.grad(lambda w: jax.vmap(loss(f), (0, None))(batch, w).sum()), W)
    assert_same(lambda f: jax.vmap(jax.grad(loss(f)), (None, None, 0)), X, W, np.array([0.1, 2.0]))


def test_complex_numbers_follow_jax():
    z = X + 1j * X[::-1]
    check_grads(register(om.jit(lambda a, b: np.exp(a) * abs(a * b))), (z, W), order=1)


def test_a_late_result_that_is_padded():
    positives = register(om.jit(lambda x: x[x > 0] ** 2), size=20)
    np.testing.assert_allclose(jax.grad(lambda w: positives(w).sum())(W), 2 * W * (W > 0))


def test_positions_are_not_kept_where_jax_would_narrow_them():
    ranked = register(om.jit(lambda x, weights: np.sort(x) @ weights))
    rows, weights = np.float32([[3, 1, 2], [0, 5, 4]]), np.float32([1, 2, 3])
    with jax.enable_x64(False):
        found = jax.vmap(jax.grad(ranked), (0, None))(rows, weights)
    assert found.tolist() == [[3, 1, 2], [1, 3, 2]]
