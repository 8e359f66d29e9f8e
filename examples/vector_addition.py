"""Adds two vectors of the same length, with a kernel of its own on a GPU."""

import numpy as np

import opsmith as om


@om.kernel
def add_elements(out: om.MutableTensor, lhs: om.Tensor, rhs: om.Tensor):
    i = om.block_idx.x * om.block_dim.x + om.thread_idx.x
    if i < out.size:
        out[i] = lhs[i] + rhs[i]


@om.op
def vector_addition(lhs: om.Tensor, rhs: om.Tensor):
    assert lhs.shape == rhs.shape, f"the shapes {lhs.shape} and {rhs.shape} differ"
    out = om.empty_like(lhs)
    if om.target == "gpu":
        add_elements[om.ceildiv(out.size, 256), 256](out, lhs, rhs)
    else:
        for i in om.foreach(out.size):
            out[i] = lhs[i] + rhs[i]
    return out


def reference(lhs, rhs):
    return lhs + rhs


def large_arguments():
    return tuple(np.random.default_rng(0).random((2, 1 << 24), np.float32))


def main():
    lhs, rhs = np.random.default_rng(0).random((2, 10), np.float32)
    result = vector_addition(lhs, rhs)
    np.testing.assert_array_equal(result, reference(lhs, rhs))
    print("lhs   ", lhs.round(2))
    print("rhs   ", rhs.round(2))
    print("result", result.round(2))


if __name__ == "__main__":
    main()
