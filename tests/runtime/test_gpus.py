"""Tensors, streams and errors on a GPU."""

import inspect
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.operators import DTYPES, add_one, assert_equal, copy

import opsmith as om
from opsmith import library

gpu, needs_opencl = pytest.mark.gpu, pytest.mark.needs("an OpenCL driver")


@om.op
def take(x: om.Tensor, at: om.Tensor):
    out = om.empty_like(at, x.dtype)
    for i in om.foreach(at.size):
        out[i] = x[at[i]]
    return out


@needs_opencl
def test_devices_and_auto():
    assert om.devices()[0] == "cpu" and "opencl:0" in om.devices()
    assert add_one(np.ones(1), device="AUTO") == 2
    with pytest.raises(ValueError, match="the number of OpenCL devices is"):
        om.tensor([1], "opencl:99")


def test_what_is_missing_is_named(script, run):
    program = script("""
        import sys
        from opsmith.runtime import cuda
        cuda.SharedLibrary = lambda _: open("/no/such/library")
        if len(sys.argv) > 1:
            sys.modules["pyopencl"] = None
        for name in "cuda", "opencl":
            try:
                om.tensor([1], name)
            except RuntimeError as error:
                print(error)
        print(om.devices(), om.tensor([1], "auto").device)
    """)
    cuda, opencl, found = run([*program, "without pyopencl"]).splitlines()
    assert "NVIDIA GPU and its driver" in cuda and "pip install 'pyopencl>=" in opencl
    assert found == "['cpu'] cpu"
    assert run(program).endswith("cpu")  # an OpenCL device that is the CPU is no GPU


@needs_opencl
def test_binaries_are_cached(script, tmp_path):
    program = script("""
        from opsmith import library
        from opsmith.runtime import opencl
        opencl.find_devices()[0].caches_itself = False
        print(library.relu(np.array([-1, 2]), device="opencl"))
    """)
    settings = os.environ | {"OPSMITH_DEBUG": "1", "OPSMITH_CACHE_DIR": str(tmp_path)}
    for action in "compiled", "found in the cache":
        done = subprocess.run(program, env=settings, capture_output=True, text=True, check=True)
        assert done.stdout == "[0 2]\n" and done.stderr.count(action) == 2


@needs_opencl
def test_the_commands(run):
    command = [sys.executable, "-m", "opsmith"]
    assert "opencl:0" in run([*command, "info"])
    table = run([*command, "demo", "--device", "opencl"], COLUMNS=100)
    assert table.count(" ms ") == 12 and "WRONG" not in table and "launches a kernel" in table


@gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_go_there_and_back(device, dtype):
    source = np.arange(6).astype(dtype).reshape(2, 3).T
    x = om.tensor(source, device)
    assert (x.device, x.shape, x.dtype) == (device, (3, 2), dtype)
    for same in x, x.to("cpu").to(device), pickle.loads(pickle.dumps(x)):
        assert_equal(same.numpy(), source)


@gpu
def test_results_live_where_the_first_tensor_does(device):
    host = np.arange(5.0)
    there = om.tensor(host, device)
    assert library.add(there, host).device == om.tensor(there).device == device
    assert_equal(library.add(host, there), 2 * host)
    assert library.add(om.tensor(host), there).device == "cpu"
    assert add_one(om.tensor(host[:0], device)).numpy().size == 0
    assert add_one.infer(there) == [om.TensorType(om.float64, (5,))]
    with pytest.raises(ValueError, match=f"device= is cpu, but `x` is on {device}"):
        add_one(there, device="cpu")
    with pytest.raises(MemoryError, match="cannot allocate"):
        om.op(lambda: om.empty(1 << 46, om.int8))(device=device)


@gpu
def test_out_and_overlap(device):
    x, order = np.arange(4), np.arange(3, -1, -1)
    copy(x[:-1], out=x[1:], device=device)
    assert x.tolist() == [0, 0, 1, 2]
    there = om.tensor(np.arange(3000), device)
    assert take(there, om.tensor(np.arange(3000)[::-1], device), out=there) is there
    assert_equal(add_one(there, out=there).numpy(), np.arange(3000, 0, -1))
    take(x, order, out=(there := om.tensor(x, device)))
    assert there.numpy().tolist() == [2, 1, 0, 0]


@gpu
def test_streams_and_threads(device):
    streams = [None, om.Stream(device), om.Stream(device)]

    def count(start):
        x = om.tensor(np.full(2000, start), device)
        for k in range(150):
            x = add_one(x, out=x if k % 4 else None, stream=streams[k // 3 % 3])
        return set(x.numpy() - start)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, range(3))) == [{150}] * 3


@gpu
def test_an_error_comes_with_both_its_lines_and_spoils_what_depends_on_it(device):
    stream, x = om.Stream(device), om.tensor(np.arange(50), device)
    bad = take(x, add_one(x, stream=stream), stream=stream)
    line = inspect.currentframe().f_lineno - 1
    worse, fine = add_one(bad, stream=stream), take(x, x, stream=stream)
    message = rf"(?s)index 50 .*x\[at\[i\]\].*in take, called at {__file__}:{line}"
    with pytest.raises(IndexError, match=message):
        worse.numpy()
    assert_equal(fine.numpy(), np.arange(50))


@gpu
def test_a_check_guards_the_kernels_after_it(device):
    @om.op
    def fill_first(x: om.MutableTensor, count: om.Tensor):
        n = count[()]
        assert 0 <= n <= x.size, f"{n} is too many"
        for i in om.foreach(n):
            x[i] = 1

    x = np.zeros(40)
    fill_first(x, np.array(30), device=device)
    assert x.sum() == 30
    with pytest.raises(AssertionError, match="1099511627776 is too many"):
        fill_first(x, np.array(1 << 40), device=device)


@gpu
def test_long_loops_of_launches(device):
    @om.op
    def diffuse(x: om.MutableTensor, steps: int):
        for step in range(steps):
            for i in om.foreach(x.size):
                x[i] += step

    x = np.zeros(64, np.int64)
    diffuse(x, 2500, device=device)
    assert set(x) == {2500 * 2499 // 2}


@gpu
def test_large_local_arrays(device):
    @om.op
    def modes(x: om.Tensor):
        out = om.empty(x.shape[0], om.int64)
        for r in om.foreach(out.size):
            counts = om.local(50_000, om.int32)
            for k in range(x.shape[1]):
                counts[x[r, k]] += 1
            out[r] = om.argmax(counts[k] for k in om.foreach(counts.size))
        return out

    x = np.random.default_rng(0).integers(49_990, 50_000, (400, 9))
    assert_equal(modes(x, device=device), [np.bincount(row).argmax() for row in x])


@gpu
def test_the_interpreter_and_the_tools(device, monkeypatch):
    @om.op
    def add_to(total: om.MutableTensor, x: om.Tensor, by: om.Const[int] = 1):
        for i in om.foreach(x.shape):
            total[i] += x[i] * (om.target == "gpu") * by // by

    def reference(total, x):
        total += x

    om.testing.check_op(
        add_to, reference, np.arange(5), np.arange(5), device=device, vary_values=False
    )
    total, x = om.tensor([1, 2], device), om.tensor([10, 20], device)
    om.autotune(add_to, [{"by": 1}, {"by": 2}])(total, x)
    monkeypatch.setenv("OPSMITH_INTERPRET", "1")
    add_to(total, x)
    assert total.numpy().tolist() == [21, 42]
    assert add_one(x).device == device


@gpu
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_refused(device):
    add_one(np.ones(1), device=device)
    if not os.fork():
        try:
            add_one(np.ones(1), device=device)
        except RuntimeError as error:
            os._exit(7 * ("spawn" in str(error)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
