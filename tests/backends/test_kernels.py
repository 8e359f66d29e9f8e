"""`@om.kernel`, on a device and in the interpreter."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support import random_kernels
from support.operators import assert_equal

import opsmith as om
from opsmith import library
from opsmith.compiler import settings
from opsmith.language.kernels import CPU_LIMITS
from opsmith.runtime.devices import gpu_target

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), "cpu", "interpreted"])
def gpu(request, device, monkeypatch):
    """The name to give as `device=`. The interpreter needs no such device."""
    if request.param == "interpreted":
        monkeypatch.setenv("OPSMITH_INTERPRET", "1")
    return {"gpu": device, "cpu": "cpu", "interpreted": "cuda"}[request.param]


@pytest.fixture
def interpreting(monkeypatch):
    monkeypatch.setenv("OPSMITH_INTERPRET", "1")


def example(name, function=None):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[function or name]


@om.op
def launch(kernel: om.Const[object], x: om.MutableTensor, blocks: int, threads: int):
    kernel[blocks, threads](x)


def test_vector_addition(gpu):
    add = example("vector_addition")
    for size in 0, 1, 300:
        x = np.arange(size, dtype=np.float32)
        assert_equal(add(x, x[::-1], device=gpu), x + x[::-1])


@pytest.mark.parametrize("uses_the_block", [False, True])
def test_a_guard_around_a_place_in_the_grid(gpu, uses_the_block):
    @om.kernel
    def number(out: om.MutableTensor, least: int):
        column = om.block_idx.x * om.block_dim.x + om.thread_idx.x
        row = om.block_idx.y * om.block_dim.y + om.thread_idx.y
        if (row < out.shape[0]) & (column < out.shape[1]) & (column >= least):
            out[row, column] = 100 * row + column + (om.block_idx.x if uses_the_block else 0)

    @om.op
    def numbered(table: om.MutableTensor, across: int, least: int):
        number[(across, 2), (4, 3)](table, least)

    rows, columns = np.indices((5, 11))
    for across in 2, 3:
        numbered(out := np.zeros((5, 11), int), across, 1, device=gpu)
        expected = 100 * rows + columns + columns // 4 * uses_the_block
        assert_equal(out, expected * (columns >= 1) * (columns < 4 * across))


def test_the_examples_with_shared_memory(gpu):
    a = np.arange(17 * 18, dtype=np.float32).reshape(17, 18) % 7
    rows = a[:5] if settings.interpreting() else a  # one block takes it long enough
    assert_equal(example("tiled_matmul")(rows, a[:3].T, device=gpu), rows @ a[:3].T)
    assert example("block_reduction", "block_sum")(a.ravel(), device=gpu) == a.sum()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["tiled_matmul", "block_reduction"])
def test_the_examples_run(name, device, capsys):
    example(name, "main")(device)
    assert "agrees with NumPy" in capsys.readouterr().out


def test_three_dimensions(gpu):
    @om.kernel
    def locate(out: om.MutableTensor):
        b, t, blocks, threads = om.block_idx, om.thread_idx, om.grid_dim, om.block_dim
        sizes = blocks.x, blocks.y, blocks.z, threads.x, threads.y, threads.z
        for k, size in enumerate(sizes):
            out[b.x, b.y, b.z, t.x, t.y, t.z, k] = size

    @om.op
    def places(grid: om.Const[tuple], depth: int):
        out = om.zeros((*grid, 4, 1, depth, 6), om.int8)
        locate[grid, (4, 1, depth)](out)
        return out

    expected = np.broadcast_to(np.int8([2, 3, 5, 4, 1, 2]), (2, 3, 5, 4, 1, 2, 6))
    assert_equal(places((2, 3, 5), 2, device=gpu), expected)
    assert places((2, 0, 5), 2, device=gpu).size == 0


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_atomics_on_shared_and_global_memory(gpu, dtype):
    @om.kernel
    def summarise(out: om.MutableTensor, x: om.Tensor):
        own, thread = om.shared(3, x.dtype), om.thread_idx.x
        if thread < 3:
            own[thread] = 50
        om.barrier()
        value = x[om.block_idx.x, thread]
        om.atomic_add(own, 0, value), om.atomic_min(own, 1, value), om.atomic_max(own, 2, value)
        om.barrier()
        if thread == 0:
            om.atomic_add(out, 0, own[0]), om.atomic_min(out, 1, own[1])
            om.atomic_max(out, 2, own[2])

    @om.op
    def summary(x: om.Tensor):
        out = om.full(3, 50, x.dtype)
        summarise[x.shape[0], x.shape[1]](out, x)
        return out

    x = np.random.default_rng(0).integers(1, 99, (3, 40)).astype(dtype)
    assert summary(x, device=gpu).tolist() == [x.sum() + 200, x.min(), x.max()]


def test_launches_in_a_loop_that_data_ends(gpu):
    @om.kernel
    def halve(x: om.MutableTensor, by: om.int32):
        x[om.thread_idx.x] //= by

    @om.op
    def shrink(x: om.MutableTensor):
        rounds = 0
        while om.max(x[k] for k in om.foreach(x.size)) > 9:
            halve[1, x.size](x, 2 + (x[0] > 500))
            rounds += 1
        return om.full((), rounds, om.int32)

    x = np.arange(1000, 960, -1, dtype=np.int32)
    expected = x // 3 // 64
    assert shrink(x, device=gpu) == 7
    assert_equal(x, expected)


def test_a_thread_that_fails_does_not_strand_the_others(gpu):
    @om.kernel
    def chase(x: om.MutableTensor):
        thread, steps = om.thread_idx.x, om.shared(1, om.int64)
        for turn in range(3):
            value = x[x[thread]]
            if thread == 0:
                steps[0] = value
            om.barrier()
            for _ in range(steps[0]):  # which a thread that has failed could not know
                om.barrier()
            assert value != 5 or turn < 2, f"{value / 2} in turn {turn}"
            om.barrier()

    x = np.arange(8) % 4
    launch(chase, x, 2, 8, device=gpu)
    for at in 0, 7:
        with pytest.raises(IndexError, match=r"index 99 .*\n.*value = x\[x\[thread\]\]"):
            launch(chase, np.where(np.arange(8) == at, 99, x), 2, 8, device=gpu)
    with pytest.raises(AssertionError, match=r"2\.5 in turn 2"):
        launch(chase, np.arange(8), 1, 8, device=gpu)


def test_threads_may_leave_after_the_last_barrier(gpu):
    @om.kernel
    def rotate(x: om.MutableTensor):
        thread, old = om.thread_idx.x, om.shared(8, x.dtype)
        old[thread] = x[thread]
        om.barrier()
        if thread % 2:
            return
        x[thread] = old[x[thread]]

    x = np.array([7, 1, 0, 3, 2, 5, 4, 6])
    launch(rotate, x, 1, 8, device=gpu)
    assert x.tolist() == [6, 1, 7, 3, 0, 5, 2, 6]


@om.kernel
def fill(x: om.MutableTensor):
    x[om.thread_idx.x] = 1


def test_limits(gpu):
    limits = CPU_LIMITS if gpu == "cpu" else gpu_target(gpu).limits

    @om.op
    def sized(x: om.MutableTensor, gy: int, bx: int, by: int):
        fill[(1, gy), (bx, by)](x)

    side = int(limits.threads**0.5) + 1
    for sizes, message in [
        ((1, limits.threads + 1, 1), rf"passes this device's limit of \({limits.block[0]}, "),
        ((1, side, side), f"{side * side} threads passes this device's limit of {limits.threads}"),
        ((1 << 16, 1, 1), r"a grid of \(1, 65536\) passes .*65535"),
        ((1, 0, 1), r"a block of \(0, 1\) has a size under 1"),
        ((-1, 1, 1), "has a size under 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            sized(np.zeros(1), *sizes, device=gpu)

    @om.kernel
    def greedy(x: om.MutableTensor):
        om.shared(limits.shared_bytes, om.int8), om.shared(1, om.int8)

    with pytest.raises(om.CompileError, match=f"limit is {limits.shared_bytes}"):
        launch(greedy, np.zeros(1), 1, 1, device=gpu)


def test_the_interpreter_finds_races(interpreting):
    @om.kernel
    def hasty(x: om.MutableTensor):
        old = om.shared(4, x.dtype)
        old[om.thread_idx.x] = 1
        x[om.thread_idx.x] = old[0]

    with pytest.raises(
        om.RaceError, match=r"(?s)thread of a kernel writes .* old.*= 1.*= old\[0\]"
    ):
        launch(hasty, np.zeros(4), 1, 4, device="cuda")

    @om.kernel
    def across_blocks(x: om.MutableTensor):
        om.barrier()
        x[om.thread_idx.x] = 1

    launch(across_blocks, np.zeros(4), 1, 4, device="cuda")
    with pytest.raises(om.RaceError, match="writes an element of x"):
        launch(across_blocks, np.zeros(4), 2, 4, device="cuda")


def test_the_interpreter_finds_missed_barriers(interpreting):
    @om.kernel
    def uneven(x: om.MutableTensor):
        if om.thread_idx.x < 3:  # noqa: SIM114 - these are two barriers
            om.barrier()
        elif x[0]:
            om.barrier()

    for flag, instead in (0, "has ended without it"), (1, "waits at another"):
        with pytest.raises(om.RaceError, match=r"thread \(\d, 0, 0\) .* waits at a bar") as raised:
            launch(uneven, np.full(1, flag), 1, 4, device="cuda")
        assert instead in str(raised.value)


@om.kernel
def returns(x: om.MutableTensor):
    return x[0]


@om.kernel
def shares_late(x: om.MutableTensor):
    for _ in range(x.size):
        om.shared(1, x.dtype)


@om.kernel
def waits_in_foreach(x: om.MutableTensor):
    for _ in om.foreach(x.size):
        om.barrier()


@om.kernel
def hoards(x: om.MutableTensor):
    x[0] = om.local(2000, om.int32)[int(x[0])]


def in_foreach(x):
    for _ in om.foreach(2):
        fill[1, 1](x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda y: fill(x=y), r"only an operator runs(?s:.*)kernel\[grid, block\]"),
        (lambda y: fill[1](x=y), "needs a grid and a block"),
        (lambda y: fill[(1, 1, 1, 1), 1](x=y), "1 to 3 sizes"),
        (lambda x: fill[1, 1](3), "cannot take an int as `x`"),
        (lambda y: returns[1, 1](x=y), "returns a value"),
        (lambda y: shares_late[1, 1](x=y), "om.shared cannot be in a loop"),
        (lambda y: waits_in_foreach[1, 1](x=y), "a barrier cannot be in a foreach"),
        (lambda y: hoards[1, 1](x=y), "the limit is 4096"),
        (lambda x: x[om.thread_idx.x], "om.thread_idx exists only in a kernel"),
        (lambda x: om.barrier(), "om.barrier exists only in a kernel"),
        (in_foreach, "cannot be launched from a foreach"),
    ],
)
def test_mistakes(body, message):
    @om.op
    def caller(x: om.MutableTensor):
        body(x)

    with pytest.raises(om.CompileError, match=message):
        caller.source(np.zeros(1), stage="cuda")


def test_a_cpu_names_the_barrier_that_some_threads_miss():
    @om.kernel
    def uneven(x: om.MutableTensor):
        for _ in range(x[om.block_idx.x, om.thread_idx.x]):
            om.barrier()  # the first
        if x[om.block_idx.x, om.thread_idx.x] < 0:
            return
        om.barrier()  # the second

    x = np.full((3, 40), 2)
    launch(uneven, x, 3, 40)
    for count, said in (3, "only 1 of the 40 .* first"), (-1, "only 39 of the 40 .* second"):
        x[1] = max(count - 1, 0)
        x[1, 33] = count
        with pytest.raises(om.RaceError, match="(?s)" + said) as raised:
            launch(uneven, x, 3, 40)
        assert "block (1, 0, 0)" in str(raised.value)


def test_a_race_cannot_take_a_cpu_out_of_bounds():
    @om.kernel
    def racing(x: om.MutableTensor):
        at = om.shared(1, om.int64)
        at[0] = om.thread_idx.x * 10**9
        found = at[0]
        om.barrier()
        if found < x.size:
            om.barrier()
            x[found] = 1

    launch(racing, x := np.zeros(4), 1, 64)
    assert not x[1:].any()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seed", range(8))
def test_random_kernels(seed, tmp_path):
    random_kernels.check(seed, tmp_path)


def test_a_kernel_needs_an_operator():
    with pytest.raises(TypeError, match="only an operator runs"):
        fill[1, 1](np.zeros(1))


@pytest.mark.gpu
def test_float16_is_stored_between_barriers(device):
    @om.kernel
    def count_up(x: om.MutableTensor):
        for start in range(0, x.size, 8):
            om.barrier()
            x[start + om.thread_idx.x] += 1
            om.barrier()

    x = np.arange(16, dtype=np.float16)
    launch(count_up, x, 1, 8, device=device)
    assert x.tolist() == list(range(1, 17))


@pytest.mark.gpu("oclgrind")
def test_a_failed_check_stops_the_kernels_before_it_in_a_loop(device):
    @om.op(checked=False)
    def walk(x: om.MutableTensor, at: om.MutableTensor):
        for _ in range(10):
            for i in om.foreach(at.size):
                x[at[i]] = 7  # Oclgrind would see this leave the tensor
                at[i] += 512
            assert at[0] < x.size

    with pytest.raises(AssertionError, match=r"at\[0\] < x"):
        walk(np.zeros(1024), np.arange(32), device=device)


@pytest.mark.gpu
def test_check_op_keeps_the_device_from_the_reference(device):
    x = np.linspace(-1, 1, 5, dtype=np.float32)
    options = {"device": device, "vary_shapes": False}
    om.testing.check_op(library.relu, lambda a: np.maximum(a, 0), x, **options)
    with pytest.raises(AssertionError):
        om.testing.check_op(library.relu, np.abs, x, **options)
