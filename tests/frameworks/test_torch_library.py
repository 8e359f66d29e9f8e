"""A registered operator does what a torch.library.custom_op does, on a direct call's arguments."""

import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from support import differentiable as ours
from support.extensions import bound_add
from torch.utils._python_dispatch import TorchDispatchMode

import opsmith as om
from opsmith import library
from opsmith.torch import register

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = torch.tensor([1.0, 2.0])


def scaled(x: om.Tensor, by: float = 2.0):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i] * by
    return out


def accumulated(total: om.MutableTensor, x: om.Tensor):
    for i in om.foreach(x.shape):
        total[i] += x[i]
    return om.full((), 7, x.dtype)


@pytest.fixture
def op():
    """A new one, since what is registered for it stays."""
    operator = om.op(scaled)
    operator.backward(lambda grad, x, by: grad * by)
    return register(operator)


def compiled(function, fullgraph=True):
    torch._dynamo.reset()
    return torch.compile(lambda *args: function(*args), backend="aot_eager", fullgraph=fullgraph)  # noqa: PLW0108


def gradient(function, x=X):
    return torch.autograd.grad(function(leaf := x.clone().requires_grad_()).sum(), leaf)[0].tolist()


def test_register_autograd(op):
    def setup_context(ctx, inputs, output):
        assert ctx.needs_input_grad == (True, False)
        ctx.save_for_backward(output)
        ctx.by = inputs[1]

    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] + ctx.by, None

    assert gradient(op) == [2, 2]
    torch.library.register_autograd(op._qualname, backward, setup_context=setup_context)
    assert gradient(op) == gradient(compiled(op)) == [4, 6]
    assert torch.func.grad(lambda x: op(x, 3).sum())(X).tolist() == [6, 9]
    op.register_autograd(lambda ctx, grad: (grad, None, None))
    with pytest.raises(TypeError, match="for each argument; got 3"):
        gradient(op)
    with pytest.raises(RuntimeError, match="`total` is updated"):
        register(om.op(accumulated)).register_autograd(backward)


def test_a_formula_for_a_list_and_a_keyword():
    @om.op
    def firsts(xs: list[om.Tensor], *, dtype: om.Const[om.DType]):
        return om.full((), xs[0][0] + xs[1][0], dtype)

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        assert ctx.needs_input_grad == ([False, True],)
        assert keyword_only_inputs["dtype"] is output.dtype is torch.float64

    op = register(firsts)
    op.register_autograd(lambda ctx, grad: [None, grad * X], setup_context=setup_context)
    assert gradient(lambda x: op([X, x], dtype=om.float64)) == [1, 2]


def test_register_autocast(op):
    update, total = register(om.op(accumulated)), X.clone()
    op(X)
    op.register_autocast("cpu", torch.bfloat16)
    torch.library.register_autocast(update._opoverload, "cpu", torch.bfloat16)
    with torch.autocast("cpu"):
        for function in op, compiled(op), lambda x: op._opoverload(x)[0]:
            assert function(X).dtype == torch.bfloat16 and gradient(function) == [2, 2]
        assert op(X.double()).dtype == torch.float64
        for function in update, compiled(update):
            assert function(total, X).dtype == torch.bfloat16
    assert total.tolist() == [3, 6] and op(X).dtype == torch.float32
    assert compiled(torch.autocast("cpu")(op))(X).dtype == torch.bfloat16


def test_register_kernel_and_set_kernel_enabled(op):
    op(X)
    op.register_kernel("cuda", lambda x, by: 1 / 0)
    assert op(X).tolist() == [2, 4]
    torch.library.register_kernel(op._qualname, "cpu")(lambda x, by: x + by)
    assert op(X).tolist() == compiled(op)(X).tolist() == [3, 4] and gradient(op) == [2, 2]
    with op.set_kernel_enabled("cpu", False):
        assert op(X).tolist() == [2, 4]
    op.register_kernel(["cpu"], lambda x, by: x)
    assert op(X).data_ptr() != X.data_ptr()


def test_register_fake(op):
    op.register_kernel(None, lambda x, by: x[x > by])

    @torch.library.register_fake(op._qualname)
    def _(x, by):
        return x.new_empty(torch.library.get_ctx().new_dynamic_size())

    assert compiled(lambda x: op(x, 1.5) + 1)(X).tolist() == [3]
    op.register_fake(lambda x, by: x.new_empty(5))
    assert op(X.to("meta")).shape == (5,)


def test_register_vmap(op):
    update, batch, seen = register(om.op(accumulated)), torch.ones(2, 3), []

    @op.register_vmap
    def _(info, in_dims, x, by):
        seen.append((info.batch_size, in_dims))
        return op(x, by), in_dims[0]

    @torch.library.register_vmap(update)
    def _(info, in_dims, total, x):
        seen.append(in_dims)
        return update(total, x), None

    assert torch.vmap(op, 1)(batch).tolist() == [[2, 2], [2, 2], [2, 2]]
    assert torch.vmap(update)(batch, batch * 2).tolist() == [7, 7] and batch.sum() == 18
    assert seen == [(3, (1, None)), (0, 0)]


def test_register_torch_dispatch_and_register_effect(op):
    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args, kwargs=None):
            return func(*args, **kwargs or {})

    @torch.library.register_torch_dispatch(op._qualname, Mode)
    def _(mode, func, types, args, kwargs):
        return func(*args, **kwargs) + 1

    with Mode():
        assert op(X).tolist() == op(X, X[1]).tolist() == [3, 5]
    calls = []
    op.register_kernel("cpu", lambda x, by: calls.append(by) or x)
    op.register_effect(torch._library.effects.EffectType.ORDERED)
    compiled(lambda x: (op(x, 1.0), op(x, 3.0), x + 1)[2])(X)
    assert calls == [1, 3]


def test_symbolic_trace():
    update, cast, pair = map(register, (om.op(accumulated), library.cast, ours.exp_and_place))

    def model(x):
        update(y := x * 1, x=x)
        values, place = pair(cast(y, om.float64))
        return values.log() + place

    traced = torch.fx.symbolic_trace(model)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    for module in traced, copy.deepcopy(traced), pickle.loads(pickle.dumps(traced)):
        torch.testing.assert_close(module(X), 2 * X.double() + 1)


@om.op
def mixed(x: om.Tensor, by: float, count: om.int8, flag: bool, dtype: om.Const[om.DType]):
    return om.full((), x[0] * by + count + (100 if flag else 0), dtype)


@pytest.mark.parametrize(
    "args",
    [
        (np.float32(2), np.int64(3), np.True_, np.float64),
        (np.array(2.0), np.array(3), np.array(True), "float64"),
        (torch.tensor(2), torch.tensor(3), torch.tensor(True), torch.float64),
        (torch.tensor(2.0).bfloat16(), np.uint8(3), True, om.float64),
    ],
)
def test_every_kind_of_call_takes_the_same_scalars(args):
    registered = register(mixed)
    for function in mixed, registered, compiled(registered):
        result = function(X, *args)
        assert (result.item(), result.dtype) == (105, torch.float64)


def test_every_kind_of_call_refuses_the_same_scalars():
    for function in mixed, register(mixed):
        assert function(X, Fraction(1, 2), om.tensor(3), False, om.float32) == 3.5
        for kind, args in [
            (TypeError, (X, 3, True)),
            (TypeError, (1j, 3, True)),
            (TypeError, (2, torch.tensor(3.0), True)),
            (TypeError, (2, 3, 1)),
            (ValueError, (2, np.array(300), True)),
            ((ValueError, NotImplementedError), (X.clone().requires_grad_()[0], 3, True)),
        ]:
            with pytest.raises(kind, match="mixed: "):
                function(X, *args, om.float32)


def test_constants_and_the_numbers_of_an_aclnn_operator():
    total, add, grid = register(library.sum), bound_add(), torch.ones(2, 3)
    for function in library.sum, total, compiled(total, fullgraph=False):
        for axes in [np.int64(1)], (torch.tensor(1),), torch.Size([1]), np.array(1):
            assert function(grid, axes).tolist() == [3, 3]
    for function in add, register(add), compiled(register(add)):
        for alpha in np.float32(2), np.array(2), torch.tensor(2.0):
            assert function(X, X, alpha).tolist() == [3, 6]


def test_a_scalar_that_is_traced_or_mapped(op):
    function = compiled(lambda x, by: op(x, by))  # noqa: PLW0108
    for by in torch.tensor(3), torch.tensor(5):
        assert gradient(lambda x, by=by: function(x, by)) == [by, by]
    assert torch.vmap(op, (None, 0))(X, X).tolist() == [[1, 2], [2, 4]]
    with pytest.raises(NotImplementedError, match="the scalar `by` has no gradient"):
        torch.vmap(op, (None, 0))(X, X.clone().requires_grad_())

    @om.op
    def repeated(x: om.Tensor, count: int):
        return om.full((count,), x[0], x.dtype)

    registered = register(repeated)
    for fullgraph in False, True:
        function = compiled(lambda x, count: registered(x, count) + 1, fullgraph)
        assert [function(X, torch.tensor(n)).tolist() for n in (1, 3)] == [[2], [2, 2, 2]]


def test_it_pickles_copies_and_hashes_as_a_function_does():
    relu = register(library.relu)
    for again in pickle.loads(pickle.dumps(relu)), copy.deepcopy(relu), register(library.relu):
        assert again is relu
