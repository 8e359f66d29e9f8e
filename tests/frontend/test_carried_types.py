"""The types that loops carry settle, however far they have to travel."""

import runpy

import numpy as np
import pytest
from support.operators import assert_equal

import opsmith as om


@om.op
def moving_sum(x: om.Tensor, length: om.Const[int]):
    out, taps = om.empty_like(x), (0.0,) * length
    for i in range(x.size):
        taps = (x[i], *taps[:-1])
        out[i] = sum(taps)
    return out


@pytest.mark.parametrize("length", [8, 200])
def test_a_delay_line(length):
    x = np.arange(300, dtype=np.float32)
    assert_equal(moving_sum(x, length), np.convolve(x, np.ones(length, np.float32))[:300])


def test_a_chain_that_computes_and_keeps_its_other_numbers_weak(everywhere):
    @om.op
    def decaying(x: om.Tensor):
        state = (0.0,) * 13
        for value in x:
            state = (value, *(tap / 2 for tap in state[:11]), state[12] + 0.1)
        assert state[11].dtype == x.dtype
        return om.full((), state[11], x.dtype), om.full((), state[12], om.float64)

    oldest, clock = decaying(np.arange(1, 14, dtype=np.float32))
    assert (oldest, clock) == (2 / 2**11, np.cumsum([0.1] * 13)[-1])


@pytest.mark.parametrize("start", ["0.0", "s{outer} * 0"])
def test_deeply_nested_accumulators(tmp_path, start):
    depth, lines = 14, ["import opsmith as om", "@om.op", "def f(x: om.Tensor):"]
    for k in range(depth):
        first = start.format(outer=k - 1) if k else "0.0"
        lines += [f"{' ' * k} s{k} = {first}", f"{' ' * k} for _{k} in range(x.size):"]
    lines.append(f"{' ' * depth} s{depth} = x[0]")
    lines += [f"{' ' * k}  s{k} += s{k + 1}" for k in reversed(range(depth))]
    (tmp_path / "deep.py").write_text("\n".join([*lines, " return om.full((), s0, s0.dtype)"]))
    result = runpy.run_path(str(tmp_path / "deep.py"))["f"](np.ones(2, np.float32))
    assert_equal(result, np.float32(2**depth))


def test_a_local_array_cannot_be_carried():
    @om.op
    def carrying(x: om.Tensor):
        kept = om.local(1, x.dtype)
        for _ in range(x.size):
            kept = om.local(1, x.dtype)
        return om.full((), kept[0], x.dtype)

    with pytest.raises(om.CompileError, match="types in this loop never settle"):
        carrying(np.ones(2))


def test_a_reshaped_view_may_be_carried(everywhere):
    @om.op
    def tails(x: om.Tensor):
        rest, total = om.reshape(x, (-1,)), 0
        while rest.size:
            rest, total = rest[2:], total + rest[0]
        return om.full((), total, x.dtype)

    x = np.arange(12).reshape(3, 4).T
    assert tails(x) == x.ravel()[::2].sum()
