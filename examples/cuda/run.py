"""Builds axpy.cu with nvcc, and checks it against NumPy. It needs an NVIDIA GPU."""

from pathlib import Path

import numpy as np

import opsmith as om

ops = om.CustomOpBuilder("axpy", Path(__file__).with_name("axpy.cu"), backend="CUDA").load()
x, y = np.random.default_rng(0).random((2, 1000, 37), np.float32)
np.testing.assert_allclose(ops.axpy(2, x, y), 2 * x + y, rtol=1e-6)
np.testing.assert_allclose(ops.axpy(2, om.tensor(x, "cuda"), y).numpy(), 2 * x + y, rtol=1e-6)
print("axpy agrees with NumPy.")
