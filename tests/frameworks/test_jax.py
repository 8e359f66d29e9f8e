import copy
import pickle
from functools import partial

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from support import differentiable as ours
from support.extensions import bound_add
from support.operators import add_one

import opsmith as om
from opsmith import library
from opsmith.jax import register

scaled_square, exp_and_place, grow, ruleless = map(
    register, (ours.scaled_square, ours.exp_and_place, ours.grow, ours.ruleless)
)
X, ROW = np.float32(ours.X), np.float32(ours.ROW)
assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", ours.CALLS)
def test_the_librarys_derivatives(name):
    operator, *args = ours.CALLS[name]
    (arrays, replaced), registered = ours.variables(args), register(operator)
    with jax.enable_x64():
        function = jax.jit(lambda *own: ours.first(registered(*replaced(own))))
        check_grads(function, arrays, order=1, modes=["rev"])


def test_it_is_a_custom_call_and_no_callback():
    function = jax.jit(lambda x: scaled_square(x + 1, ROW, factor=2) + 1)
    text = function.lower(X).as_text()
    assert "custom_call @opsmith" in text and "callback" not in text
    assert_close(function(X), 2 * (X + 1) ** 2 * ROW + 1)
    assert_close(scaled_square(X.T, X[:, 0]), X.T**2 * X[:, 0])
    assert scaled_square(X[:0], ROW).shape == (0, 4)


def test_the_gradient_of_a_mean_over_vmap_for_the_second_argument():
    def gradient(function):
        return jax.grad(lambda x, w: jax.vmap(function, (0, None))(x, w).mean(), 1)(X, ROW)

    assert_close(gradient(scaled_square), gradient(lambda x, w: x * x * w))


def test_vmap_within_vmap_second_derivatives_and_a_result_of_integers():
    both = jax.vmap(jax.vmap(scaled_square, (0, None)), (None, 0))
    assert_close(both(X, X[:2]), X**2 * X[:2, None])
    bend = jax.jacrev(jax.grad(lambda v: exp_and_place(v)[0].sum()))(ROW)
    assert_close(bend, np.diag(np.exp(ROW)))
    places = jax.vmap(exp_and_place)(X)[1]
    assert places.dtype == jnp.int32 and (places == X.argmax(1)).all()


def test_scalars_may_be_traced():
    assert_close(jax.jit(scaled_square)(X, ROW, 0.25), 0.25 * X * X * ROW)
    assert_close(jax.vmap(partial(scaled_square, X, ROW))(jnp.arange(3))[2], 2 * X * X * ROW)
    assert_close(
        jax.jit(jax.grad(lambda x, f: scaled_square(x, ROW, f).sum()))(X, 3.0), 6 * X * ROW
    )
    with pytest.raises(NotImplementedError, match="scalar parameter has no gradient"):
        jax.grad(lambda factor: scaled_square(X, ROW, factor).sum())(1.0)
    with pytest.raises(Exception, match="make that argument static"):
        jax.block_until_ready(jax.jit(register(library.topk))(X, 3))
    with pytest.raises(TypeError, match="`dim` must be known when it is traced"):
        jax.jit(register(library.softmax))(X, 0)


def test_an_update_gives_a_new_array_and_takes_a_donated_one():
    x = jnp.array(X)
    assert_close(grow(x, x), X * X)
    assert_close(jax.jit(lambda x: grow(x, x[::-1]) + x)(x), X * X[::-1] + X)
    assert_close(jax.vmap(grow, (None, 0))(x[0], x), X[0] * X)
    assert_close(jax.grad(lambda by: grow(x, by).sum())(x), X)
    address = x.unsafe_buffer_pointer()
    result = jax.jit(grow, donate_argnums=0)(x, X + 1)
    assert result.unsafe_buffer_pointer() == address and x.is_deleted()
    assert_close(result, X * (X + 1))
    assert_close(jax.jit(register(library.cumsum), donate_argnums=0)(jnp.array(ROW)), ROW.cumsum())


def test_errors_reach_the_caller():
    with pytest.raises(Exception, match=r"(?s)IndexError: index 9 is out of range.*x\[at\[i\]\]"):
        jax.block_until_ready(jax.jit(ruleless)(ROW, np.full(1 << 20, 9)))
    with pytest.raises(ValueError, match="cannot multiply"):
        jax.jit(register(library.matmul))(X, X)
    with pytest.raises(NotImplementedError, match="bitcast"):
        jax.grad(lambda x: register(ours.from_bits)(x).sum())(ROW)
    with pytest.raises(TypeError, match=r"opsmith\.jax\.register"):
        jax.jit(add_one)(X)
    with pytest.raises(Exception, match="does not fit in 32 bits"):
        jax.block_until_ready(register(library.sum)(np.full(4, 1 << 30, np.int32)))


def test_cpp_and_aclnn_operators(builder):
    own, add = builder("own").load(), bound_add()
    add.backward(lambda grad, x, y, alpha: (grad, alpha * grad))
    own.reversed.backward(lambda grad, x: own.reversed(grad))
    flip, add = register(own.reversed), register(add)
    with jax.enable_x64():
        gradient = jax.grad(lambda x, alpha: (add(flip(x), x * x, alpha) * ROW).sum())
        assert_close(jax.jit(gradient)(ours.ROW, 3.0), ROW[::-1] + 6 * ROW * ROW)
        assert_close(jax.jit(register(own.add_to))(ours.ROW, ours.ROW), ROW + ROW[::-1])


offset = 1


def test_a_trace_keeps_the_globals_that_it_saw(monkeypatch):
    @om.op
    def shifted(size: int):
        return om.full(size, offset, om.bfloat16)

    function = jax.jit(lambda: register(shifted)(2))
    assert function().tolist() == [1, 1]
    monkeypatch.setitem(globals(), "offset", 5)
    assert (function().tolist(), register(shifted)(1).tolist()) == ([1, 1], [5])


def test_it_runs_on_xlas_threads_and_keeps_subnormals(script, run):
    program = script("""
        import os, jax
        from opsmith import library
        from opsmith.jax import register
        add, x = register(library.add), np.full(1 << 22, 1e-40, np.float32)
        for result in jax.jit(lambda x: [add(x, x), add(x[::-1], x), add(x[:9], x[:9])])(x):
            print((np.asarray(result) == x[0] + x[0]).all())
        tasks = os.listdir("/proc/self/task")
        print(any("opsmith" in open(f"/proc/self/task/{task}/comm").read() for task in tasks))
    """)
    assert run(program, OPSMITH_NUM_THREADS=2).split() == ["True"] * 3 + ["False"]


def test_a_rule_calls_operators_as_a_direct_call_does_but_cannot_update():
    def gradient(rule):
        return jax.grad(lambda x: register(ours.square_by(rule))(x).sum())(ROW)

    assert_close(gradient(lambda grad, x: ours.product_in_a_tuple(2 * grad, x)[0]), 2 * ROW)
    with pytest.raises(TypeError, match="calls grow, which updates a tensor"):
        gradient(lambda grad, x: (ours.grow(grad, x), grad)[1])


def test_a_cotangent_may_be_a_python_number():
    assert_close(jax.vjp(register(library.sum), ROW)[1](2.0)[0], np.full(4, 2))


def test_gradients_under_shard_map(script, run):
    program = script("""
        import jax
        from jax.sharding import Mesh, PartitionSpec as P
        from opsmith import library
        from opsmith.jax import register

        jax.config.update("jax_num_cpu_devices", 2)
        mesh, x, w = Mesh(np.array(jax.devices()), "d"), np.arange(8.0).reshape(4, 2), np.ones(2)
        for wrap in jax.jit, lambda same: same:
            each = jax.shard_map(
                register(library.multiply), mesh=mesh, in_specs=(P("d"), P()), out_specs=P("d")
            )
            of_x, of_w = jax.grad(lambda *own: (wrap(each)(*own) * x).sum(), (0, 1))(x, w)
            print((of_x == x).all(), (of_w == (x * x).sum(0)).all())
    """)
    assert run(program).split() == ["True"] * 4


def test_a_registered_operator_pickles_copies_and_hashes():
    relu = register(library.relu)
    copies = [pickle.loads(module.dumps(relu)) for module in (pickle, cloudpickle)]
    assert {*copies, copy.deepcopy(relu), register(library.relu)} == {relu}
    assert jax.jit(copies[0])(jnp.array([-1.0, 2.0])).tolist() == [0, 2]


def test_direct_and_registered_calls_take_the_same_scalars():
    x = jnp.ones((1, 2))
    for function in ours.scaled_square, scaled_square:
        for factor in np.array(3.0), np.float32(3), jnp.array(3):
            assert function(x, x[0], factor).tolist() == [[3, 3]]
    with pytest.raises(TypeError, match=r"opsmith\.jax\.register"):
        jax.grad(lambda factor: ours.scaled_square(x, x[0], factor).sum())(3.0)
