import re

import numpy as np
import pytest
from support.guarded import guarded
from support.levels import compiling_for
from support.operators import DTYPES, add_one, assert_equal, copy, mapped, reduced

import opsmith as om
from opsmith.backends.cpu.linker import link
from opsmith.backends.cpu.target import TARGETS

SIZES = [*range(20), 31, 32, 33, 63, 64, 65, 127, 130]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_no_tail_access_leaves_the_tensor(level, dtype):
    for size in SIZES:
        values = (np.arange(size) % 7).astype(dtype)
        for at_end in (True, False):
            for x in (values, values[::-1], np.repeat(values, 3)[::3]):
                out = guarded(np.zeros_like(values)[:: -1 if x.strides[0] < 0 else 1], at_end)
                assert_equal(copy(guarded(x, at_end), out=out), x)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_no_masked_access_leaves_the_tensor(level, dtype):
    @om.op
    def neighbours(x: om.Tensor, jumps: om.Tensor, result: om.MutableTensor):
        for i in om.foreach(range(-40, x.size + 40)):
            if 0 <= i < x.size:
                left = x[i - 1] if i > 0 else 0
                far = x[jumps[i]] if jumps[i] < x.size else 0
                result[i] = left + x[min(i + 1, x.size - 1)] + far

    for size in SIZES[1:]:
        x, jumps = np.arange(size).astype(dtype), np.where(np.arange(size) % 3, 1 << 40, size - 1)
        expected = np.pad(x, (1, 0))[:-1] + np.append(x[1:], x[-1]) + x[-1] * (jumps < size)
        for at_end in (True, False):
            result = guarded(np.zeros_like(x), at_end)
            neighbours(guarded(x, at_end), guarded(jumps, at_end), result)
            assert_equal(result, expected)


def test_a_masked_store_leaves_other_lanes_alone(level):
    @om.op
    def halves(x: om.MutableTensor, parity: int):
        for i in om.foreach(x.size):
            if i % 2 == parity:
                x[i] += 1

    for dtype in (np.uint8, np.float32):
        x = np.zeros(1 << 18 | 5, dtype)
        halves(x[:-1], 1)
        assert x[1:-1:2].all() and not x[::2].any()


def test_16_bit_floats_convert_exactly(level):
    for dtype in (om.float16, om.bfloat16):
        everything = np.arange(1 << 16).astype(np.uint16).view(dtype.dtype)
        with np.errstate(all="ignore"):
            wide = everything.astype(np.float32)
            assert_equal(mapped(om.float32, om.float32, everything), wide)
            ties = wide[:-1] / 2 + wide[1:] / 2
            x = np.concatenate(
                [wide, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2), [65520, 3e38]],
                dtype="f",
            )
            assert_equal(mapped(dtype, dtype, x), x.astype(dtype))


@pytest.mark.parametrize("shape", [(1000, 300, 3), (3, 5, 70001), (70001, 2, 1), (257, 1, 1031)])
def test_threads_share_any_shape_and_strides(level, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    for view in (x, x[1:], x[:, ::-1], x[..., :-1], x.T, x[::2, :, 1:]):
        assert_equal(add_one(view), view + 1)
    assert_equal(reduced(om.max, om.float32, x, 0), x.max(0))


def test_offsets_are_64_bit():
    @om.op
    def fill(x: om.MutableTensor):
        for i, j in om.foreach(x.shape):
            x[i, j] = 1 + (i == 32768)

    x = np.zeros((32769, 65536), np.uint8)
    fill(x)
    assert x[:-1].min() == x[:-1].max() == 1 and set(x[-1]) == {2}


def test_atomics_from_many_threads(level):
    @om.op
    def histogram(x: om.Tensor):
        counts = om.zeros(5, om.int32)
        for i in om.foreach(x.size):
            om.atomic_add(counts, x[i], 1)
        return counts

    x = np.random.default_rng(0).integers(5, size=1 << 19)
    assert histogram(x).tolist() == np.bincount(x).tolist()


@om.op
def matrix_by_vector(a: om.Tensor, x: om.Tensor):
    out = om.empty(a.shape[0], a.dtype)
    for i in om.foreach(out.size):
        out[i] = om.sum(a[i, k] * x[k] for k in om.foreach(x.size))
    return out


@pytest.mark.cpu
def test_the_lanes_go_to_the_loop_with_unit_stride(level):
    a = np.random.default_rng(0).integers(9, size=(37, 37)).astype(np.float32)
    for matrix, loop in [(a.T, "foreach"), (a, "om.sum")]:
        text = matrix_by_vector.explain(matrix, a[0])
        assert re.findall(r"(\S+) gets .*the lanes", text) == [loop] and "gather" not in text
        assert_equal(matrix_by_vector(matrix, a[0]), matrix @ a[0])
    column_major = np.asfortranarray(a)
    assert "gather" not in copy.explain(column_major, out=np.empty_like(column_major))


def test_explain_names_the_lines_that_cost():
    @om.op
    def lookup(table: om.Tensor, keys: om.Tensor):
        out = om.empty_like(keys, table.dtype)
        for i in om.foreach(keys.size):
            key = keys[i]
            out[i] = table[key]
        return out

    lines = lookup.explain(np.ones(3), np.zeros(9, int)).splitlines()
    start = next(k for k, line in enumerate(lines) if line.endswith(": out[i] = table[key]"))
    assert lines[start].startswith(
        f"test_vectoriser.py:{lookup.__wrapped__.__code__.co_firstlineno + 5}:"
    )
    assert (
        "keeps a bounds check" in lines[start + 1]
        and "reads table with a gather" in lines[start + 2]
    )
    assert "    reads keys contiguously" in lines


def test_contiguous_axes_collapse():
    assert len(re.findall(r"foreach \(%\w+: int64\)", add_one.source(np.ones((2, 3, 4))))) == 1


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("x86-64", r"\taddps\t.*%xmm"),
        ("x86-64-v2", r"\taddps\t.*%xmm"),
        ("x86-64-v3", r"vaddps\t.*%ymm"),
        ("x86-64-v4", r"vaddps\t.*%zmm"),
        ("aarch64", r"fadd\tv\d+\.4s"),
    ],
)
def test_each_target_gets_its_own_vector_instructions(name, instruction):
    from opsmith.backends.cpu.machine_code import translate  # a GPU's machine may lack llvmlite

    x = np.ones(9, np.float32)
    with compiling_for(TARGETS[name]):
        assembly, llvm = (add_one.source(x, stage=stage) for stage in ("asm", "llvm"))
    assert len(re.findall(instruction, assembly)) >= 4 and "gather" not in assembly
    assert llvm.count("store <") >= 4  # full vectors are not masked
    assert {"opsmith_plan", "opsmith_launch"} == set(
        link(translate(llvm, TARGETS[name], "object")).exports
    )


def helper(value):
    return value * value


def test_debug_locations_go_through_inlining():
    @om.op
    def squares(x: om.MutableTensor):
        for i in om.foreach(x.shape):
            x[i] = helper(x[i])

    llvm = squares.source(np.ones(9), stage="llvm")
    metadata = dict(re.findall(r"^(!\d+) = (.*)", llvm, re.MULTILINE))
    inner = metadata[re.search(r"fmul <.*!dbg (!\d+)", llvm)[1]]
    scope, caller = (
        metadata[re.search(rf"{key}: (!\d+)", inner)[1]] for key in ("scope", "inlinedAt")
    )
    assert f"line: {helper.__code__.co_firstlineno + 1}," in inner and 'name: "helper"' in scope
    assert f"line: {squares.__wrapped__.__code__.co_firstlineno + 3}," in caller
