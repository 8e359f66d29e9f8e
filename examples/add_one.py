"""Adds 1 to every element of a tensor of any rank, dtype and strides."""

import numpy as np

import opsmith as om


@om.op
def add_one(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(out.shape):  # any rank: i is a tuple
        out[i] = x[i] + 1
    return out


def reference(x):
    return x + 1


def large_arguments():
    return (np.random.default_rng(0).random((4096, 4096), np.float32),)


def main():
    x = np.random.default_rng(0).random((5, 10), np.float32)
    result = add_one(x)
    np.testing.assert_array_equal(result, reference(x))
    print("x[0]     ", x[0].round(2))
    print("result[0]", result[0].round(2))


if __name__ == "__main__":
    main()
