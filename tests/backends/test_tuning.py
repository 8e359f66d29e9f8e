"""Each tuning shows in `explain`, and gives the right answer at the sizes that use it."""

import numpy as np
import pytest
from support.guarded import guarded
from support.operators import add_one, assert_equal, copy, reduced

import opsmith as om
from opsmith.backends.cpu import memory
from opsmith.compiler import driver
from opsmith.tuning import Tuning

pytestmark = pytest.mark.usefixtures("level")


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-50, 50, shape).astype(dtype)


@pytest.mark.parametrize("name", ["sum", "min", "argmax", "any"])
@pytest.mark.parametrize(
    ("shape", "axis", "remark"),
    [
        ((2, 67, 8300), 1, "sweeps whole rows"),
        ((70_001, 9), 0, "splits its"),
        ((3, 2, 70_001), 2, "splits its"),
    ],
)
def test_large_reductions(name, shape, axis, remark):
    x = integers(*shape)
    x.flat[[5, x.size // 2, -1]] = np.nan
    expected = getattr(np, name)(x, axis)
    arguments = getattr(om, name), expected.dtype, guarded(x), axis
    assert remark in reduced.explain(*arguments, device="cpu")
    assert_equal(reduced(*arguments), expected)


def test_swept_sums_stay_accurate():
    tenths = np.full((1 << 16, 256), 0.1, np.float32)
    np.testing.assert_allclose(
        reduced(om.sum, om.float32, tenths, 0), float(tenths[0, 0]) * len(tenths), 1e-6
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex64, np.complex128])
def test_loops_that_disagree_on_the_contiguous_axis_are_tiled(dtype):
    x = guarded(integers(2, 131, 197, dtype=dtype)).swapaxes(1, 2)
    assert "cut into tiles" in copy.explain(x)
    assert_equal(copy(x), x)
    assert_equal(copy(x[:, ::-1]), x[:, ::-1])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_small_constant_strides_use_shuffles(dtype, channels):
    @om.op
    def last_minus_first(pixels: om.Tensor):
        assert pixels.shape[1] == channels
        out = om.empty(pixels.shape[0], pixels.dtype)
        for i in om.foreach(out.size):
            out[i] = pixels[i, -1] - pixels[i, 0]
        return out

    for size in (5, 64, 131):
        x = guarded(integers(size, channels, dtype=dtype))
        assert_equal(last_minus_first(x), x[:, -1] - x[:, 0])
    assert f"whole vectors and shuffles, as its stride is {channels}" in last_minus_first.explain(
        x, device="cpu"
    )


def past_the_threshold():
    """It stays large enough to be streamed when a few elements are cut off."""
    return np.arange(Tuning().streamed_bytes // 4 + 4, dtype=np.float32)


@pytest.mark.cpu
def test_large_outputs_bypass_the_cache_at_any_alignment(level):
    x = past_the_threshold()
    assert ("bypasses the cache" in add_one.explain(x)) == level.is_x86
    assert ("movntps" in add_one.source(x, stage="asm")) == level.is_x86
    for skip in (0, 1, 4):
        assert_equal(add_one(x[skip:], out=np.empty_like(x)[skip:]), x[skip:] + 1)


@pytest.mark.cpu
def test_streaming_stores_are_taken_from_the_threshold_up(level, monkeypatch):
    """With those stores left out, the elements that they would write keep their old values."""
    monkeypatch.setattr(memory.Access, "streamed", lambda self, pointer: [])
    monkeypatch.setattr(driver, "cached", lambda key, name, compile: compile())
    x = past_the_threshold()

    def share_streamed(count):
        return np.mean(add_one(x[:count], out=np.zeros(count, np.float32)) == 0)

    assert share_streamed(x.size) == pytest.approx(1 if level.is_x86 else 0, abs=0.01)
    assert share_streamed(Tuning().streamed_bytes // 4 - 1) == 0


@pytest.mark.cpu
def test_explain_tells_of_accumulators_uneven_work_and_races():
    @om.op
    def triangle(x: om.Tensor, total: om.MutableTensor):
        out = om.empty(x.shape[0], x.dtype)
        for r in om.foreach(out.size):
            out[r] = om.sum(om.exp(x[r, c]) for c in om.foreach(r))
        for r in om.foreach(out.size):
            total[0] = out[r] - total[0]
        return out

    text = triangle.explain(integers(9, 9), integers(1))
    for phrase in (
        "4 vectors of accumulators",
        "take others' chunks",
        "prefetches the next row of x",
        "RACE",
    ):
        assert phrase in text
