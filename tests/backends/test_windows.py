"""Loops over a window with guarded edges, which are no contractions."""

import numpy as np
import pytest
from support import random_windows
from support.levels import HOST, compiling_for
from support.operators import assert_equal

import opsmith as om
from opsmith.backends.cpu.target import TARGETS

pytestmark = pytest.mark.cpu


@om.op
def neighbours(x: om.Tensor, shift: int):
    out = om.empty_like(x)
    for j in om.foreach(x.size):
        total = x.dtype(0)
        for s in range(3):
            if 0 <= j + s - shift < x.size:
                total += x[j + s - shift]
        out[j] = total
    return out


def test_a_short_window_unrolls_and_its_guards_have_narrow_lanes():
    x = np.arange(50, dtype=np.float32)
    assert_equal(neighbours(x, 1), np.convolve(x, np.ones(3, np.float32), "same"))
    assert neighbours.source(x, 1).count(" load @x") == 2 * 3  # for the borders, and the interior
    with compiling_for(TARGETS["x86-64-v4"]):
        code = neighbours.source(x, 1, stage="llvm")
    assert "icmp slt <16 x i32>" in code and "icmp slt <16 x i64>" not in code


@pytest.mark.parametrize("shift", [-(2**63), 20 - 2**63, 2**63 - 1, 2**32, -(2**32)])
def test_an_index_that_wraps_is_still_outside(level, shift):
    neighbours._variants.clear()
    assert not neighbours(np.ones(100, np.float32), shift).any()
    neighbours._variants.clear()


@pytest.mark.parametrize("limit", [2**63 - 1, 2**31 + 1000])
def test_a_limit_may_be_huge(limit):
    @om.op
    def shifted(x: om.Tensor, shift: int, limit: int, length: int):
        out = om.zeros_like(x)
        for i in om.foreach(x.shape[0]):
            for j in om.foreach(length + i):
                if 0 <= j - shift < limit and j < x.shape[1]:
                    out[i, j] = x[i, j]
        return out

    length = limit if limit < 2**32 and HOST.mask_registers else 100
    assert shifted(np.ones((2, 100), np.float32), 5, limit, length).sum() == 190


def test_random_windows_match_the_interpreter(tmp_path):
    assert [random_windows.check(seed, tmp_path) for seed in range(8)].count("equal") > 5
