"""What NVRTC makes of our CUDA, and what is refused for a device. None of this needs a GPU."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from runpy import run_path
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import fuzz, random_rows
from support.operators import add_one
from support.random_operators import RandomOperator
from support.records import RECORDS, realised

import opsmith as om
from opsmith import library
from opsmith.backends.gpu import launches
from opsmith.backends.gpu.target import CUDA, OPENCL
from opsmith.compiler import nvrtc
from opsmith.runtime import arguments

X = np.ones((64, 256), np.float32)
EXAMPLES = Path(__file__).parents[2] / "examples"
# Its running sum is float64 by design.
WIDE = {"sample", "cumsum"}


def kernels_of(ptx):
    return ptx.split(".entry")[1:]


def assert_lean(output):
    spills = re.findall(r"(\d+) bytes spill stores", output.log)
    assert output.cubin.startswith(b"\x7fELF") and set(spills) == {"0"}, output.log


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", RECORDS)
def test_the_library_compiles_without_spills_or_float64(name):
    args = realised(list(RECORDS[name].samples[0]), om.float32, np.random.default_rng(0))
    text = getattr(library, name).source(*args, stage="cuda")
    for architecture in "sm_80", "sm_90":
        output = nvrtc.run(text, architecture)
        assert_lean(output)
        takes_float64 = any(t.dtype == om.float64 for t in getattr(library, name).infer(*args))
        assert (b".f64" in output.ptx) == (name in WIDE or takes_float64)


@pytest.mark.parametrize("seed", range(6))
def test_random_operators_compile(seed, tmp_path):
    case = RandomOperator(seed)
    text = fuzz.load(case, tmp_path, seed).source(*case.arguments(), stage="cuda")
    assert nvrtc.run(text, ["sm_80", "sm_90"][seed % 2]).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", [om.float32, om.bfloat16, om.float64])
def test_add_one_moves_16_bytes_at_a_time(dtype):
    (kernel,) = kernels_of(add_one.source(om.TensorType(dtype, (64, 256)), stage="ptx"))
    for verb in "ld", "st":
        widths = re.findall(rf"{verb}\.global\.v(\d)\.[a-z](\d+)", kernel)
        assert {int(count) * int(bits) for count, bits in widths} == {128}
    assert "div." not in kernel and ".local" not in kernel
    assert "uncoalesced" not in add_one.explain(X, device="cuda")


@pytest.mark.parametrize("op", [library.softmax, library.rms_norm], ids=lambda op: op.name)
def test_rows_go_to_blocks_that_shuffle(op):
    in_registers, by_blocks, *_ = kernels_of(op.source(X, stage="ptx"))
    assert "shfl.sync.bfly" in in_registers and "ld.global.v4" in in_registers
    assert "shfl.sync.down" in by_blocks and "ld.global.v4" in by_blocks
    explanation = op.explain(X, device="cuda")
    assert "gives its iterations to blocks" in explanation and "uncoalesced" not in explanation


def test_columns_go_to_adjacent_threads():
    explanation = library.argmin.explain(X, 0, device="cuda")
    assert "gives its iterations to threads" in explanation and "uncoalesced" not in explanation


def test_mandelbrot_has_no_float64():
    example = run_path(str(EXAMPLES / "mandelbrot.py"))
    output = nvrtc.run(
        example["mandelbrot"].source(*example["arguments"](9, 9), stage="cuda"), "sm_90"
    )
    assert_lean(output)
    assert b"fma.rn.f32" in output.ptx and b".f64" not in output.ptx


def test_narrow_floats_need_no_arithmetic_of_their_own():
    ptx = library.gelu.source(om.TensorType(om.float16, (99,)), stage="ptx")
    assert set(re.findall(r"(\w+)\.[\w.]*f16", ptx)) == {"cvt"}


def test_the_dialects_differ_only_in_their_headers(monkeypatch):
    monkeypatch.setattr(arguments, "gpu_target", lambda name: CUDA if "cuda" in name else OPENCL)
    cuda, opencl = (
        library.gelu.source(X, stage=s).partition("\nKERNEL")[2] for s in ("cuda", "opencl")
    )
    assert cuda == opencl != ""


def test_what_a_device_lacks_is_named(monkeypatch):
    poor = replace(OPENCL, has_float64=False, has_wide_atomics=False)
    monkeypatch.setattr(arguments, "gpu_target", lambda _: poor)

    @om.op
    def count(total: om.MutableTensor, many: list[om.Tensor], eps: float = 0.5):
        for i in om.foreach(total.size):
            om.atomic_add(total, i // 2, total.dtype(sum([x[i] for x in many]) + eps / 3))

    whole = np.ones(99, np.int32)
    assert "f64 " not in count.source(whole, [whole], stage="opencl").partition("\nKERNEL")[2]
    for args, message in [
        ((whole, [np.ones(99)]), "float64, which this device lacks"),
        ((whole.astype(int), [whole]), "no atomics on int64"),
        ((whole, [whole] * 70), "this device gives a kernel 1024"),
    ]:
        with pytest.raises(om.CompileError, match=rf"test_gpu_code.py:\d+: .*{message}"):
            count.source(*args, stage="opencl")


def test_names_stay_names():
    odd = om.op(name='é */ "\\ 1')(add_one.__wrapped__)
    assert ".entry opsmith_1_0" in odd.source(X, stage="ptx")


def test_no_llvmlite_and_no_driver(run):
    program = """if True:
        import sys
        sys.modules["llvmlite"] = None
        import numpy as np, opsmith as om
        from opsmith import library
        print(library.sum(np.ones(99, np.float32), device="opencl"))
        sys.modules["cuda"] = None
        try:
            library.relu.source(np.ones(1), stage="ptx")
        except RuntimeError as error:
            print(error)
    """
    assert re.fullmatch(r"99.0\n.*install .cuda-bindings.*", run([sys.executable, "-c", program]))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(5))
def test_random_rows(seed, tmp_path, device):
    random_rows.check(seed, tmp_path, device)


@pytest.mark.gpu
def test_a_row_that_is_looked_up_or_stored_twice(device):
    @om.op
    def one_hot(x: om.Tensor):
        out, (rows, n) = om.empty_like(x), x.shape
        for i in om.foreach(rows):
            top = om.argmax(x[i, k] for k in om.foreach(n))
            for k in om.foreach(n):
                out[i, k] = 0
            out[i, min(max(top, 0), n - 1)] = 1
        return out

    @om.op
    def shares(x: om.Tensor, table: om.Tensor):
        assert table.size == 256
        out, (rows, n) = om.empty(x.shape, table.dtype), x.shape
        for i in om.foreach(rows):
            total = om.sum(table[x[i, k]] for k in om.foreach(n))
            for k in om.foreach(n):
                out[i, k] = table[x[i, k]] / total
        return out

    x = np.random.default_rng(0).random((3, 256), np.float32)
    np.testing.assert_array_equal(one_hot(x, device=device), x == x.max(1, keepdims=True))
    found = x[0][keys := (x * 256).astype(np.uint8)]
    np.testing.assert_allclose(
        shares(keys, x[0], device=device), found / found.sum(1)[:, None], 1e-5
    )


@pytest.mark.gpu("double")
@pytest.mark.parametrize("n", [64, 2056])
def test_softmax_keeps_a_row_in_registers(n):
    x = np.random.default_rng(0).normal(size=(3, n)).astype(bfloat16)
    x[1, 5], x[2, 7] = -np.inf, np.nan
    weights = np.exp(np.float64(x))
    with mock.patch.object(launches, "_by_blocks"):  # No other kernel can then give the result.
        got = om.op(library.softmax.__wrapped__, name=f"only_{n}")(x, device="cuda")
    np.testing.assert_allclose(np.float64(got), weights / weights.sum(1, keepdims=True), 2**-8)


def test_only_16_bit_results_get_the_hardwares_exponential():
    for dtype, has_it in (om.bfloat16, True), (om.float32, False):
        ptx = library.softmax.source(om.TensorType(dtype, (8, 64)), stage="ptx")
        assert ("ex2.approx" in ptx) == ("cvt.rn.bf16x2" in ptx) == has_it
