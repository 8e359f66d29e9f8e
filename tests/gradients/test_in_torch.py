"""Operators without rules, in PyTorch."""

import numpy as np
import pytest
import torch

import opsmith as om
from opsmith import library
from opsmith.torch import register

pytestmark = [
    pytest.mark.cpu,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


def random(*shape, grad=True):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_(grad)


@register
@om.op
def normed(x: om.Tensor, w: om.Tensor, eps: float = 0.1):
    out, places = om.empty_like(x), om.empty(x.shape[0], om.int64)
    for r in om.foreach(x.shape[0]):
        scale = om.rsqrt(om.sum(x[r, k] ** 2 for k in om.foreach(x.shape[1])) + eps)
        places[r] = om.argmax(x[r, k] for k in om.foreach(x.shape[1]))
        for k in om.foreach(x.shape[1]):
            out[r, k] = x[r, k] * scale * w[k]
    return out, places


def ours(x, w):
    return normed(x, w)[0]


def stock(x, w):
    return x * (x.square().sum(1, keepdim=True) + 0.1).rsqrt() * w


def test_every_mode_and_order():
    x, w = random(3, 20), random(20)
    options = {"fast_mode": True}
    assert torch.autograd.gradcheck(ours, (x, w), check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(ours, (x, w), check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_hessians_by_torch_func(outer, inner):
    x, w = random(2, 3, grad=False), random(3, grad=False)
    first, second = getattr(torch.func, inner), getattr(torch.func, outer)
    found = (second(first(lambda v, f=f: f(v, w).sin().sum()))(x) for f in (ours, stock))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(("backend", "dynamic"), [("aot_eager", True), ("inductor", False)])
def test_under_torch_compile(backend, dynamic):
    torch._dynamo.reset()
    compiled = torch.compile(
        lambda x, w: ours(x.T, w).sin().sum(), backend=backend, fullgraph=True, dynamic=dynamic
    )
    for rows in (5, 9)[: 1 + dynamic]:
        x, w = random(20, rows), random(20)
        expected = torch.autograd.grad(stock(x.T, w).sin().sum(), (x, w))
        torch.testing.assert_close(torch.autograd.grad(compiled(x, w), (x, w)), expected)


def saved_by(function, *args):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: shapes.append(x.shape) or x, lambda x: x
    ):
        function(*args)
    return [tuple(shape) for shape in shapes if shape.numel()]


def test_only_what_the_gradient_reads_is_saved():
    scaled = register(om.jit(lambda x, table: x * table))
    x, table = random(3, 20), random(20, grad=False)
    assert saved_by(scaled, x, table) == [(20,)]
    scaled(x, table).sum().backward()
    torch.testing.assert_close(x.grad, table.expand(3, 20))
    assert saved_by(normed, x, table) == [(3, 20), (20,), (3,)]


def test_an_unused_output_gets_no_gradient_and_gives_no_nan():
    both = register(om.jit(lambda x: (x * 2, np.log(x) * x)))
    x = torch.tensor([-1.0, 0.0], requires_grad=True)
    both(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_an_update_in_place_and_a_list():
    @register
    @om.op
    def mix(state: om.MutableTensor, inputs: list[om.Tensor], bias: om.Tensor | None = None):
        for x in inputs:
            state[...] = np.sin(state) * x
        return state.sum()

    def through(state, a, b):
        total = mix(own := state * 1, [a, b])
        return own * total

    assert torch.autograd.gradcheck(through, (random(4), random(5)[1:], random(6)[2:]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_gradients_are_rounded_once(dtype):
    x, w = (t.detach().to(dtype).requires_grad_() for t in (random(3000, 20), random(20)))
    found = torch.autograd.grad(ours(x, w).sum(), (x, w))
    expected = torch.autograd.grad(stock(x.double(), w.double()).sum(), (x, w))
    torch.testing.assert_close(found, expected, rtol=torch.finfo(dtype).eps, atol=1e-4)


KINKS = [
    (
        lambda x: np.maximum(x, 0) + 3 * np.minimum(x, x[::-1]),
        lambda x: x.maximum(0 * x.detach()) + 3 * x.minimum(x.flip(0)),
    ),
    (lambda x: abs(x) + x.max() + 2 * x.min(), lambda x: x.abs() + x.amax() + 2 * x.amin()),
    (lambda x: abs(x) ** abs(x[::-1] + 1), lambda x: x.abs() ** (x.flip(0) + 1).abs()),
    (lambda x: np.prod(x) + np.cumprod(x[::-1]), lambda x: x.prod() + x.flip(0).cumprod(0)),
    (lambda x: np.logaddexp(x, x[::-1]), lambda x: x.logaddexp(x.flip(0))),
]


@pytest.mark.parametrize(("function", "theirs"), KINKS)
def test_ties_and_kinks_are_as_in_pytorch(function, theirs):
    x = torch.tensor([2.0, 0, -1, 0.5, 2, -1, 3, 2], dtype=torch.float64)[[0, 1, 2, 3, 5, 4, 7]]
    weights, x = random(7, grad=False), x.requires_grad_()
    found = (torch.autograd.grad(f(x), x, weights) for f in (register(om.jit(function)), theirs))
    torch.testing.assert_close(*found)


def test_vmap_makes_one_launch():
    x, w = random(4, 3, 20), random(20, 4)
    with torch.profiler.profile() as profile:
        found = torch.vmap(ours, (0, 1))(x, w)
    names = [event.name for event in profile.events()]
    assert names.count("opsmith::normed") <= 2  # The call, and its mapped form.
    expected = torch.vmap(stock, (0, 1))(x, w)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(own.sin().sum(), (x, w)) for own in (found, expected))
    torch.testing.assert_close(*gradients)


def test_a_refusal_waits_for_the_gradient_and_names_its_line():
    @register
    @om.op
    def rough_root(x: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.size):
            out[i] = om.bitcast((om.bitcast(x[i], om.int64) >> 1) + (1023 << 51), om.float64)
        return out

    result = rough_root(torch.tensor([4.0], dtype=torch.float64, requires_grad=True))
    assert result.item() == 2
    with pytest.raises(NotImplementedError, match=r"(?s)bits of a float.*out\[i\] = om.bitcast"):
        result.backward()


def test_a_compiled_graph():
    weights, types = random(4, 5, grad=False), [om.TensorType(om.float64, ["n", 4])]
    graph = om.Graph("net", lambda x: library.softmax(x @ weights.numpy() + 1), types)
    model, x = register(om.InferenceSession().compile(graph)), random(3, 4)
    found = (torch.autograd.grad(y[:, 0].sum(), x) for y in (model(x), (x @ weights).softmax(1)))
    torch.testing.assert_close(*found)
