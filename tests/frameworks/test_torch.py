import copy
import io
import pickle
import runpy

import numpy as np
import pytest
import torch
from support import differentiable as ours
from support.extensions import bound_add
from support.operators import add_one
from torch._dynamo.testing import CompileCounterWithBackend

import opsmith as om
from opsmith import library
from opsmith.torch import register

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:The .grad attribute"
)

scaled_square, exp_and_place, grow, ruleless = map(
    register, (ours.scaled_square, ours.exp_and_place, ours.grow, ours.ruleless)
)


def random(*shape, grad=True):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_(grad)


@pytest.fixture
def compiled():
    torch._dynamo.reset()

    def compiled(function, backend="aot_eager"):
        counter = CompileCounterWithBackend(backend)
        return torch.compile(function, backend=counter, fullgraph=True, dynamic=True), counter

    return compiled


def assert_same_with_gradients(ours, theirs, *tensors):
    results = [function(*tensors) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    gradients = (torch.autograd.grad(result.sin().sum(), tensors) for result in results)
    torch.testing.assert_close(*gradients)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", ours.CALLS)
def test_the_librarys_first_and_second_derivatives(name):
    operator, *args = ours.CALLS[name]
    arrays, replaced = ours.variables(args)
    tensors, registered = [torch.tensor(x, requires_grad=True) for x in arrays], register(operator)

    def function(*tensors):
        return ours.first(registered(*replaced(tensors, torch.tensor)))

    assert torch.autograd.gradcheck(function, tensors, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


def test_every_library_operator_with_a_float_result_is_among_those():
    others = {"argmax", "argmin", "argsort", "nms", "sample"}
    assert {call[0].name for call in ours.CALLS.values()} == set(library.__all__) - others


def test_opcheck(builder):
    own, x = builder("own").load(), random(3, 4)
    single = x.detach()
    for operator, args in [
        (ours.scaled_square, (x.T.detach().requires_grad_(), random(3), 0.5)),
        (ours.exp_and_place, (random(5),)),
        (ours.grow, (random(3, 4, grad=False), x.detach())),
        (library.concatenate, ([x, x], 1)),
        (own.axpy, (single, None)),
        (bound_add(), (single, single, 2.0)),
    ]:
        assert set(torch.library.opcheck(register(operator), args).values()) == {"SUCCESS"}


def test_a_gradient_of_stride_0_and_an_unused_result():
    x, weight = random(3, 4), random(4)
    scaled_square(x, weight, factor=3).sum().backward()
    torch.testing.assert_close(x.grad, 6 * x * weight)
    assert_same_with_gradients(lambda v: exp_and_place(v)[0], torch.exp, weight)
    assert exp_and_place(weight)[1] == weight.argmax()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_all_sizes_after_a_transpose(compiled, backend):
    join, total, gelu = map(register, (library.concatenate, library.sum, library.gelu))

    def model(x, weight):
        y = scaled_square(x.T, weight, factor=0.5)
        return total(gelu(join([y, y * 2])), (1,), keep_dim=True)

    def stock(x, weight):
        y = 0.5 * x.T**2 * weight
        return torch.nn.functional.gelu(torch.cat([y, y * 2])).sum(1, keepdim=True)

    function, counter = compiled(model, backend)
    for rows, columns in (3, 5), (7, 4), (20, 33):
        assert_same_with_gradients(function, stock, random(rows, columns), random(rows))
    assert counter.frame_count == 1


def test_sizes_from_scalars_static_sizes_and_constants_that_are_objects(compiled):
    @om.op
    def tiles(x: om.Tensor, step: int, function: om.Const[object], dtype: om.Const[om.DType]):
        out = om.empty((om.ceildiv(x.shape[0], step), om.static(x.shape[1]) // 2), dtype)
        for r, c in om.foreach(out.shape):
            out[r, c] = dtype(function(x[r * step, 2 * c]))
        return out

    registered = register(tiles)
    function, counter = compiled(lambda x, step: registered(x, step, om.exp, om.float32) + 1)
    for rows, step in (10, 3), (17, 5), (40, 7):
        x = random(rows, 6, grad=False)
        torch.testing.assert_close(function(x, step), x[::step, ::2].exp().float() + 1)
    assert counter.frame_count == 1
    assert registered(x, 1, abs, torch.float16).dtype == torch.float16


def test_in_place(compiled):
    def ours(x, by):
        grow(y := x * 1, by)
        return y

    assert_same_with_gradients(
        ours, torch.mul, random(3, 4), random(7, 4)[:3].detach().requires_grad_()
    )
    assert_same_with_gradients(compiled(ours)[0], torch.mul, random(3, 4), random(3, 4))
    x, twos = torch.ones(4), torch.full((4,), 2.0)
    for function in (grow, grow, compiled(grow)[0]):
        assert function(x, twos) is None
    assert x.tolist() == [8] * 4
    saved = (random(4) * x).sum()
    grow(x, twos)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        grow(random(4), twos.double())


def test_vmap_and_torch_func():
    x, weights = random(3, 4, grad=False), random(4, 5, grad=False)
    found = torch.vmap(scaled_square, (None, 1), 2)(x, weights)
    torch.testing.assert_close(found, (x**2)[..., None] * weights)
    assert torch.vmap(scaled_square, (None, 1))(x, weights[:, :0]).shape == (0, 3, 4)
    each = torch.vmap(torch.func.grad(lambda row: scaled_square(row, weights[:, 0]).sum()))(x)
    torch.testing.assert_close(each, 2 * x * weights[:, 0])
    bend = torch.func.jacrev(torch.func.grad(lambda v: exp_and_place(v)[0].sum()))(x[0])
    torch.testing.assert_close(bend, x[0].exp().diag())
    torch.vmap(lambda row: (grow(row, x[0]), row)[1])(grown := x.clone())
    torch.testing.assert_close(grown, x * x[0])
    with pytest.raises(NotImplementedError, match="only in reverse mode"):
        torch.func.jvp(lambda v: scaled_square(v, x[0]), (x,), (x,))


def test_export_saving_and_copying():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.function = torch.nn.Parameter(random(4)), scaled_square

        def forward(self, x):
            return self.function(x, self.weight)

    model, sizes = copy.deepcopy(Model()), [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (random(3, 4),), dynamic_shapes=sizes)
    assert "torch.ops.opsmith.scaled_square" in str(program)
    torch.export.save(program, file := io.BytesIO())
    x = random(9, 4)
    torch.testing.assert_close(torch.export.load(file).module()(x), x * x * model.weight)
    torch.testing.assert_close(pickle.loads(pickle.dumps(scaled_square))(x, x[0]), x * x * x[0])
    assert scaled_square(x.to("meta"), x[0].to("meta")).shape == (9, 4)


def test_a_missing_gradient_raises_only_when_it_is_asked_for(compiled, builder):
    x, own = torch.tensor([1.0, 3.0]).double().requires_grad_(), builder("own").load()
    for operator, expected, cause in [
        (register(ours.from_bits), [2, 6], "bitcast"),
        (register(own.reversed), [3, 1], "reversed has no gradient rule"),
    ]:
        for function in (operator, compiled(operator)[0]):
            result = function(x)
            assert result.tolist() == expected
            with pytest.raises(NotImplementedError, match=cause):
                result.sum().backward()


def test_errors_reach_the_caller():
    x = random(4)
    with pytest.raises(IndexError, match="index 9 is out of range"):
        ruleless(x, torch.tensor([9]))
    with pytest.raises(TypeError, match=r"expected a torch\.Tensor"):
        scaled_square("ones", x)
    with pytest.raises(TypeError, match="unexpected keyword argument 'out'"):
        scaled_square(x.detach(), x.detach(), out=torch.empty_like(x))
    with pytest.raises(ValueError, match=r"opsmith\.torch\.register"):
        add_one(x)
    with pytest.raises(TypeError, match="takes an operator"):
        register(len)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda grad, x, y: grad, "for each of x, y; got a"),
        (lambda grad, x, y: (grad[:1], None), r"for `x` shape \(1,\), not \(4,\)"),
        (lambda grad, x, y: (grad, 0), "for `y` int 0, not a tensor or None"),
    ],
)
def test_a_wrong_rule_is_named(rule, message):
    @om.op
    def plus(x: om.Tensor, y: om.Tensor):
        return library.add(x, y)

    plus.backward(rule)
    with pytest.raises((TypeError, ValueError), match=message):
        register(plus)(random(4), random(4)).sum().backward()


def test_cpp_and_aclnn_operators(builder, compiled):
    own, add = builder("own").load(), bound_add()
    add.backward(lambda grad, x, y, alpha: (grad, alpha * grad))
    own.reversed.backward(lambda grad, x: own.reversed(grad))
    flip, add, add_to = (
        register(own.reversed, infer=lambda x: x),
        register(add),
        register(own.add_to),
    )
    function, counter = compiled(lambda x: add(flip(x), x * x, 3))
    for size in (5, 9):
        x = random(size)
        assert_same_with_gradients(function, lambda x: x.flip(0) + 3 * x * x, x)
    assert counter.frame_count == 1
    total, ones = torch.zeros(4).double(), torch.ones(4).double()
    for function in (add_to, add_to, compiled(add_to)[0]):
        function(total, ones)
    assert total.tolist() == [3] * 4


@pytest.mark.parametrize("size", [lambda n: 2 * n - n, lambda n: f"2 * {n} + -{n}"])
def test_a_rule_may_compute_a_size_or_spell_it_out(builder, compiled, size):
    own = builder("own").load()
    flip = register(own.reversed, infer=lambda x: om.TensorType(x.dtype, [size(x.shape[0])]))
    function, counter = compiled(lambda x: flip(x) + 1)
    for x in (random(5).detach(), random(9).detach()):
        torch.testing.assert_close(function(x), x.flip(0) + 1)
    assert counter.frame_count == 1


def test_an_operator_whose_types_change_after_it_is_compiled(compiled):
    dtype = om.float32

    @om.op
    def converted(x: om.Tensor):
        return library.cast(x, dtype)

    registered, x = register(converted), torch.arange(4.0)
    function, _ = compiled(lambda x: registered(x) * 2, "inductor")
    assert function(x).tolist() == [0, 2, 4, 6]
    dtype = om.int32
    with pytest.raises(RuntimeError, match=r"converted now gives .*int32"):
        function(x)
    torch.compiler.reset()  # which leaves the code in Inductor's cache on disk
    torch.testing.assert_close(function(x), 2 * x.int())


@pytest.mark.parametrize("default", [0, 0.0])
def test_a_scalar_of_minus_zero_is_not_its_default(default):
    @om.op
    def over(x: om.Tensor, by: float = default):
        return om.full((), x[0] / by, x.dtype)

    assert torch.vmap(register(over))(torch.ones(1, 1), by=-0.0).item() == -np.inf


def test_a_rule_calls_operators_as_a_direct_call_does(compiled):
    def rule(grad, x):
        doubled = library.reshape(library.cast(2 * grad, x.dtype), x.shape)
        return ours.product_in_a_tuple(doubled, x)[0]

    registered = register(ours.square_by(rule))
    for function in registered, registered, compiled(registered)[0]:
        assert_same_with_gradients(function, torch.square, random(3))


def test_a_tensor_stands_for_a_scalar_unless_it_needs_a_gradient():
    x, weight, factor = random(2, 3), random(3), torch.tensor(2.0)
    torch.testing.assert_close(scaled_square(x, weight, factor), 2 * x * x * weight)
    with pytest.raises(NotImplementedError, match="the scalar `factor` has no gradient"):
        scaled_square(x, weight, factor.requires_grad_())


def test_an_update_reads_its_other_tensors_as_they_were():
    rows = torch.full((3, 2), 2.0)
    torch.vmap(grow, out_dims=None)(rows[1:], rows[:-1])
    assert rows[:, 0].tolist() == [2, 4, 4]
    with pytest.raises(ValueError, match="overlaps itself"):
        torch.vmap(grow)(rows[0].expand(3, 2), rows.clone())

    def function(x):
        y = x * 1
        grow(y[0], y[1])
        return y

    assert_same_with_gradients(function, lambda x: torch.stack([x[0] * x[1], x[1]]), random(2, 3))


def test_a_loaded_program_finds_an_overload_that_no_call_has_used():
    @om.op
    def counted_once(count: om.MutableTensor):
        count[0] += 1
        return om.full((), 7, om.int32)

    register(counted_once)
    overload, count = torch.ops.opsmith.counted_once.updates_0_gives_1, torch.zeros(1)
    assert (overload(count).item(), count.item()) == (7, 1)
    assert set(torch.library.opcheck(register(counted_once), (count,)).values()) == {"SUCCESS"}


def test_a_rule_with_the_wrong_parameters_or_tensors():
    for rule, message in [
        (lambda grad: grad, r"rule of square must take \(grad, x\)"),
        (lambda grad, x: grad.numpy(), "must give torch.Tensors, got ndarray"),
    ]:
        with pytest.raises(TypeError, match=message):
            register(ours.square_by(rule))(random(3)).sum().backward()


def test_updated_tensors_that_overlap_are_refused_with_gradients_too(compiled):
    @om.op
    def both(a: om.MutableTensor, b: om.MutableTensor):
        a[0], b[0] = 1, 2

    y = random(4) * 1
    register(both)(y[::2], y[1::2])
    assert y[:2].tolist() == [1, 2]
    for pair in (y, y), (y[:3], y[2:]), (y, y.detach()):
        with pytest.raises(ValueError, match="both written, but overlap"):
            register(both)(*pair)
    registered = register(both)
    function, counter = compiled(lambda x: (y := x * 1, registered(y[0], y[1]))[0])
    assert [function(random(2, n))[:, 0].tolist() for n in (3, 5)] == [[1, 2]] * 2
    assert counter.frame_count == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_in_16_bits_neither_overflow_nor_stall(dtype):
    def assert_close(function, stock, *tensors):
        found = []
        for own, kind in (function, dtype), (stock, torch.float64):
            leaves = [x.to(dtype).to(kind).requires_grad_() for x in tensors]
            found.append(torch.autograd.grad((256 * own(*leaves).double()).sum(), leaves))
        for own, expected in zip(*found, strict=True):
            assert (own - expected).norm() <= 0.01 * expected.norm() + 1e-6

    same = torch.zeros(200, dtype=torch.int64)
    assert_close(
        lambda x: register(library.gather)(x, 0, same) / 3, lambda x: x[same] / 3, random(2)
    )
    batch = torch.tensor([300.0, -299.0]).view(2, 1, 1)
    assert_close(register(library.matmul), torch.matmul, batch, torch.ones(1, 1))
    assert_close(register(library.max), torch.amax, torch.zeros(70_000))
    stock, q = torch.nn.functional.scaled_dot_product_attention, random(8, 64, grad=False)
    k = random(9, 64, grad=False) / 16 + q[0] * 40
    assert_close(register(library.attention), stock, 40 * q, k, random(9, 3) / 16)


def test_a_norms_second_derivative_in_float16():
    def bend(norm, dtype):
        x = torch.tensor([300.0, -300, 100, -500], dtype=dtype, requires_grad=True)
        (slope,) = torch.autograd.grad(norm(x)[0] * 4096, x, create_graph=True)
        return torch.autograd.grad(slope[1] * 16, x)[0].double()

    expected = bend(lambda x: torch.layer_norm(x, [4]), torch.float64)
    found = bend(register(library.layer_norm), torch.float16)
    torch.testing.assert_close(found, expected, rtol=0.01, atol=1e-3)


def test_a_model_and_an_operator_without_tensors():
    kind = om.TensorType(om.float64, ["n"])
    model = om.InferenceSession(device="cpu").compile(om.Graph("g", lambda x: x * x, [kind]))
    model.backward(lambda grad, x: 2 * grad * x)
    assert_same_with_gradients(register(model), torch.square, random(5))

    @om.op
    def bits(seed: om.uint64):
        return om.full((), seed >> 60, om.int64)

    assert [register(bits)(seed).item() for seed in (2**64 - 1, 2**64 - 1, 0)] == [15, 15, 0]


def test_views_that_pytorch_applies_later_and_its_profiler():
    z = torch.complex(random(4, grad=False), random(5, grad=False)[:4])
    for x in (z, z, z.conj(), z.imag, z.conj().imag, z.real.bfloat16(), z.real.bfloat16()):
        torch.testing.assert_close(register(add_one)(x), x + 1)
    with torch.profiler.profile() as profile:
        register(add_one)(z)
    assert any(event.name.startswith("opsmith::add_one") for event in profile.events())


def test_it_runs_on_pytorchs_threads_and_after_a_fork(script, run, tmp_path):
    program = script(f"""
        import os, torch
        from opsmith import library
        from opsmith.torch import register
        gelu, x = register(library.gelu), torch.ones(1 << 22)
        gelu(x[:9])
        for count in 1, 2:
            torch.set_num_threads(count)
            with om.profile(output={str(tmp_path)!r}, aic_metrics="BasicInfo") as profile:
                gelu(x)
            print(profile.launches[0]["operator"]["threads"])
        tasks = os.listdir("/proc/self/task")
        print(any("opsmith" in open(f"/proc/self/task/{{task}}/comm").read() for task in tasks))
        if not os.fork():
            os._exit(0 if 0.84 < gelu(x).numpy().min() < 0.85 else 1)
        print(os.wait()[1])
    """)
    assert run(program, OPSMITH_NUM_THREADS=2).split() == ["1", "2", "False", "0"]


def test_ctrl_c_while_only_another_of_pytorchs_threads_has_work(script, interrupt):
    program = script("""
        import signal, threading, torch

        @om.op
        def endless(x: om.Tensor, last: int):
            for i in om.foreach(x.size):
                while om.sin(x[i]) < (i == last):
                    pass

        signal.signal(signal.SIGINT, signal.default_int_handler)
        torch.set_num_threads(2)
        x = torch.zeros(1 << 22)
        endless(x, -1)
        threading.Timer(0.2, print, ["running"], {"flush": True}).start()
        try:
            endless(x, 1 << 21)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert interrupt(program) == "interrupted\n"


@pytest.mark.gpu("cuda")
def test_on_each_gpu_whichever_is_current():
    if not torch.cuda.device_count():
        pytest.skip("PyTorch has no GPU")
    for index in range(torch.cuda.device_count()):
        x, weight = (random(*shape).to(f"cuda:{index}") for shape in [(3, 4), (4,)])
        assert_same_with_gradients(scaled_square, lambda x, w: x * x * w, x, weight)


def test_the_transformers_loss_follows_the_stock_models(request):
    example = runpy.run_path(request.config.rootpath / "examples/frameworks/transformer.py")
    stock, own = (example["trainer"](choice) for choice in (False, True))
    expected, found = np.transpose([(stock(), own()) for _ in range(12)])
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert found[-1] < found[0] / 2
