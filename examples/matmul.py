"""The matrix product, as the plain loops of its definition."""

import numpy as np

import opsmith as om


@om.op
def matmul(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
    return out


def reference(a, b):
    return a @ b


def large_arguments():
    """Small whole numbers, whose sums are exact in any order."""
    return tuple(np.random.default_rng(0).integers(-8, 9, (2, 1024, 1024)).astype(np.float32))


def main():
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3), np.eye(3, 2, dtype=np.float32) + 1
    result = matmul(a, b)
    np.testing.assert_array_equal(result, reference(a, b))
    print(result)


if __name__ == "__main__":
    main()
