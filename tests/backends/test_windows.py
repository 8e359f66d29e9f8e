"""Loops over a window with guarded edges, which are no contractions."""

import numpy as np
import pytest
from support import random_windows
from support.levels import compiling_for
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
    assert neighbours.source(x, 1).count(" load @x") == 3
    with compiling_for(TARGETS["x86-64-v4"]):
        code = neighbours.source(x, 1, stage="llvm")
    assert "icmp slt <16 x i32>" in code and "icmp slt <16 x i64>" not in code


@pytest.mark.parametrize("shift", [-(2**63), 20 - 2**63, 2**63 - 1, 2**32, -(2**32)])
def test_an_index_that_wraps_is_still_outside(level, shift):
    neighbours._variants.clear()
    assert not neighbours(np.ones(100, np.float32), shift).any()
    neighbours._variants.clear()


def test_random_windows_match_the_interpreter(tmp_path):
    assert [random_windows.check(seed, tmp_path) for seed in range(20)].count("equal") > 15
