"""Calls on PyTorch's tensors that are not plain memory, or that something is tracing."""

import copy
import io
import warnings

import numpy as np
import pytest
import torch
from support.extensions import bound_add
from support.operators import add_one
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

import opsmith as om
from opsmith import library
from opsmith.torch import register

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)


@om.op
def bump(x: om.MutableTensor):
    for i in om.foreach(x.shape):
        x[i] += 1


@om.op
def times(x: om.Tensor, by: float):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i] * by
    return out


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        made = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, **layout)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, func(*args, **kwargs))


class StepsAside(torch.Tensor):
    """It has memory, but only its handler knows what that means."""

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        with torch._C._DisableTorchDispatch():
            return func(*args, **kwargs or {})


def shrunk(start, size):
    x = torch.ones(start + 4)[start:]
    x.untyped_storage().resize_(size)
    return x


def ones():
    return torch.ones(4)


ODD = {
    "wrapper": lambda: Wrapper(ones()),
    "wrapper with an offset": lambda: Wrapper(torch.ones(36)[32:]),
    "wrapped parameter": lambda: torch.nn.Parameter(Wrapper(ones()), requires_grad=False),
    "dispatching subclass": lambda: torch.Tensor._make_subclass(StepsAside, ones()),
    "fake": lambda: FakeTensorMode().from_tensor(ones()),
    "meta": lambda: torch.ones(8, device="meta")[4:],
    "nested": lambda: torch.nested.nested_tensor([ones(), ones()]),
    "jagged": lambda: torch.nested.nested_tensor([ones(), ones()], layout=torch.jagged),
    "sparse": lambda: ones().to_sparse(),
    "compressed": lambda: torch.ones(2, 2).to_sparse_csr(),
    "mkldnn": lambda: ones().to_mkldnn(),
    "quantized": lambda: torch.quantize_per_tensor(ones(), 0.5, 0, torch.qint8),
    "zero": lambda: torch._efficientzerotensor(4),
    "zero with an offset": lambda: torch._efficientzerotensor(36)[32:],
    "functional": lambda: torch._to_functional_tensor(torch.ones(36)[32:]),
    "lazy": torch.nn.UninitializedBuffer,
    "freed": lambda: shrunk(0, 0),
    "freed with an offset": lambda: shrunk(32, 0),
    "an element short": lambda: shrunk(0, 12),
    "short of its offset": lambda: shrunk(32, 16),
}


@pytest.fixture(scope="module")
def calls():
    """Each has been made once, so that the fast path sees the tensor first."""
    graph = om.Graph("g", library.relu, [om.TensorType(om.float32, [4])])
    add, model = bound_add(), om.InferenceSession(device="cpu").compile(graph)
    found = [
        add_one,
        bump,
        model,
        om.autotune(library.cast, [{"dtype": om.float64}]),
        lambda x: add_one(ones(), out=x),
        lambda x: library.concatenate([ones(), x]),
        lambda x: add(ones(), x, 1),
        om.tensor,
        lambda x: om.tensor([x, x]),
    ]
    for call in found:
        call(ones())
    return found


@pytest.mark.parametrize("kind", ODD)
def test_a_tensor_without_plain_memory_is_refused(calls, kind):
    for call in calls:
        with pytest.raises((TypeError, ValueError), match=r"opsmith\.torch\.register"):
            call(ODD[kind]())


@pytest.mark.parametrize("kind", ODD)
def test_a_registered_operator_is_right_or_raises(kind):
    x, is_served = ODD[kind](), kind.startswith(("wrap", "disp", "zero", "fake", "meta", "func"))
    if not is_served:
        for operator in add_one, bump:
            with pytest.raises((TypeError, ValueError, RuntimeError)):
                register(operator)(x)
        return
    result = register(add_one)(x)
    if kind in ("fake", "meta", "functional"):
        assert result.shape == (4,)
    elif kind.startswith("zero"):
        assert result.tolist() == [1, 1, 1, 1]
    else:
        register(bump)(x)
        assert torch.equal(result, 2 * ones()) and torch.equal(x, 2 * ones())


def test_subclasses_and_storages_with_real_memory():
    class Tagged(torch.Tensor):
        pass

    whole = torch.arange(8.0)
    shared = whole._lazy_clone()
    tight = torch.arange(8.0)[1:6:2]
    tight.untyped_storage().resize_(24)
    parameter = torch.nn.Parameter(ones(), requires_grad=False)
    for x in shared, tight, parameter, ones().as_subclass(Tagged), shrunk(4, 0)[:0]:
        expected = [value + 2 for value in x.tolist()]
        bump(x)
        bump(x)
        assert x.tolist() == expected and x.untyped_storage().resizable()
    assert whole.tolist() == list(range(8))


TRANSFORMS = {
    "vmap": lambda f, x: torch.vmap(f)(x[None]),
    "grad": lambda f, x: torch.func.grad(lambda v: f(v.detach()).sum() * v.sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
}


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args, kwargs=None):
        return func(*args, **kwargs or {})


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "jit.trace": lambda f, x: torch.jit.trace(Module(f), x, check_trace=False),
    "make_fx": lambda f, x: make_fx(Module(f))(x),
    "make_fx before dispatch": lambda f, x: make_fx(Module(f), pre_dispatch=True)(x),
    "make_fx on symbols": lambda f, x: make_fx(Module(f), tracing_mode="symbolic")(x),
    "export": lambda f, x: torch.export.export(Module(f), (x,)).module(),
    "fx": lambda f, _: torch.fx.symbolic_trace(Module(f)),
}


@pytest.mark.parametrize("name", [*TRANSFORMS, *TRACERS])
def test_a_direct_call_is_never_made_a_constant(calls, name):
    for call in *calls[:4], om.tensor, lambda x: times(np.ones(2), x[0]):
        with pytest.raises((TypeError, ValueError), match=r"opsmith\.torch\.register"):
            (TRANSFORMS | TRACERS)[name](call, ones())


@pytest.mark.parametrize("name", TRACERS)
def test_a_registered_call_is_traced_with_its_updates_and_its_scalars(name):
    def model(x):
        register(bump)(y := x * 1)
        return register(times)(y, x.max())

    assert TRACERS[name](model, ones())(torch.arange(4.0)).tolist() == [3, 6, 9, 12]


def test_modes_and_transforms_that_a_call_does_not_concern():
    x, parameter = ones(), torch.nn.Parameter(ones())
    add_one(x)
    with Recorder():
        assert add_one(x).sum() == 8
        assert register(add_one)(x).sum() == 8 and add_one.infer(x)[0].shape == (4,)
    with FlopCounterMode(display=False):
        assert add_one(x).sum() == 8
    with torch.device("meta"), torch.inference_mode():
        assert add_one(parameter).tolist() == [2, 2, 2, 2]
    assert torch.func.grad(lambda v: (v * add_one(x)).sum())(x).tolist() == [2, 2, 2, 2]


def test_a_tangent_is_never_dropped(calls):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(ones(), ones())
        for call in *calls, lambda x: times(ones(), x[0]):
            with pytest.raises(ValueError, match="forward-mode tangent"):
                call(dual)
        with pytest.raises(NotImplementedError, match="the scalar `by` has no gradient"):
            register(times)(ones(), dual[0])
        assert add_one(dual.detach()).tolist() == [2, 2, 2, 2]


def test_direct_calls_under_torch_compile():
    def model(x):
        bump(y := x * 2)
        return 2 * times(y, x.max()) + torch.from_dlpack(om.tensor(y))

    torch._dynamo.reset()
    compiled = torch.compile(model, backend="aot_eager")
    with warnings.catch_warnings(action="ignore"):
        assert [compiled(n * ones())[0].item() for n in (1, 2, 3)] == [9, 25, 49]


@pytest.mark.parametrize("size", [0, 3, 1 << 16])
def test_results_have_ordinary_storage(size):
    class Slow(torch.Tensor):
        pass

    x, expected = torch.ones(size), torch.full((size,), 2.0)
    leaf = x.clone().requires_grad_()
    results = [f(v) for f in (add_one, register(add_one)) for v in (x, x)]
    for result in *results, add_one(x.as_subclass(Slow)), register(add_one)(leaf).detach():
        torch.save(result, file := io.BytesIO())
        assert torch.equal(torch.load(io.BytesIO(file.getvalue())), expected)
        result._lazy_clone().zero_()
        assert torch.equal(copy.deepcopy(result), expected)
        assert torch.equal(result.resize_(2 * size + 1)[:size], expected)
        assert result.untyped_storage().resize_(0).nbytes() == 0
    assert torch.equal(add_one(x).share_memory_(), expected)


def test_a_large_result_comes_from_the_pool():
    x = torch.ones(1 << 20)
    address = add_one(x).data_ptr()
    before = om._native.retained_bytes()
    result = add_one(x)
    assert result.data_ptr() == address and om._native.retained_bytes() <= before - x.nbytes


def test_a_direct_call_in_an_autograd_function_is_traced_with_it():
    class AddOne(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return add_one(x)

    traced = torch.jit.trace(lambda x: AddOne.apply(x) * 2, ones())
    assert traced(torch.arange(4.0)).tolist() == [2, 4, 6, 8]


def test_a_results_storage_cannot_grow_past_all_memory():
    with pytest.raises((MemoryError, RuntimeError)):
        add_one(ones()).untyped_storage().resize_(-1)


def test_a_freed_scalar_is_refused_before_it_is_copied_for_a_rule():
    scalar = torch.tensor(2.0)
    scalar.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="bytes of storage"):
        torch.func.grad(lambda x, by: register(times)(x, by).sum())(ones(), scalar)


def test_a_registered_operator_reads_arrays_and_writes_none():
    assert register(library.add)(ones(), np.arange(4, dtype=np.float32)).tolist() == [1, 2, 3, 4]
    with pytest.raises(TypeError, match=r"expected a torch\.Tensor"):
        register(bump)(np.ones(2))


def test_setup_context_is_called_by_keyword():
    def setup_context(ctx, *, output, inputs):
        ctx.save_for_backward(inputs[0])

    registered, x = register(om.op(add_one.__wrapped__)), torch.tensor([3.0], requires_grad=True)
    registered.register_autograd(lambda ctx, _: ctx.saved_tensors[0], setup_context=setup_context)
    assert torch.autograd.grad(registered(x), x)[0].tolist() == [3]
