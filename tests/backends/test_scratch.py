"""Tensors that a loop allocates."""

import numpy as np
import pytest
from support.operators import assert_equal

import opsmith as om


@om.op
def reversed_sums(x: om.Tensor, lengths: om.Tensor):
    """Each row's prefix is reversed in scratch, and weighted by its positions."""
    out = om.empty(lengths.size, x.dtype)
    for i in om.foreach(lengths.size):
        row = om.zeros(lengths[i] + 1, x.dtype)
        for k in om.foreach(lengths[i]):
            row[lengths[i] - 1 - k] = x[k]
        out[i] = om.sum(row[k] * k for k in range(row.size))
    return out


@pytest.mark.cpu
def test_sizes_may_come_from_data(everywhere):
    x, lengths = np.arange(300.0), np.array([0, 3, 40, 2, 300, 17, 0, 299])
    assert_equal(reversed_sums(x, lengths), np.array([x[:n][::-1] @ x[:n] for n in lengths]))
    with pytest.raises(ValueError, match="negative size"):
        reversed_sums(x, np.array([3, -2]))
    with pytest.raises(MemoryError):
        reversed_sums(x, np.array([3, 1 << 47]))


@pytest.mark.cpu
def test_threads_have_their_own_and_other_sizes_need_no_compilation():
    x, lengths = np.ones(5000), np.random.default_rng(0).integers(0, 5000, 3000)
    reversed_sums._variants.clear()
    for own in lengths, lengths[:7]:
        assert_equal(reversed_sums(x, own), own * (own - 1) / 2)
    assert len(reversed_sums._variants) == 1


@pytest.mark.cpu
def test_each_branch_may_allocate_and_threads_may_share_a_steps_scratch(everywhere):
    @om.op
    def steps(x: om.MutableTensor):
        for step in range(3):
            other = om.zeros(x.size + step, x.dtype) if step % 2 else om.full(x.size, 1, x.dtype)
            for i in om.foreach(x.size):
                other[i] += x[x.size - 1 - i]
            for i in om.foreach(x.size):
                x[i] = other[i]

    steps(x := np.arange(100.0))
    assert_equal(x, np.arange(100.0)[::-1] + 2)


def test_a_fixed_size_works_on_every_device(portable):
    @om.op
    def doubled(x: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.shape[0]):
            row = om.empty(om.static(x.shape[1]), x.dtype)
            for k in range(row.size):
                row[k] = 2 * x[i, k]
            for k in range(row.size):
                out[i, k] = row[row.size - 1 - k]
        return out

    x = np.arange(60, dtype=np.float32).reshape(12, 5)
    assert_equal(doubled(x), 2 * x[:, ::-1])
    with pytest.raises(om.CompileError, match="on a GPU, an array that a foreach makes"):
        reversed_sums.source(x[0], np.zeros(3, int), stage="cuda")
