"""The peer: the obvious Numba loops, parallel and fastmath, without bounds checks.

Each takes its inputs and then an output that already exists.
"""

import os

import numpy as np
from llvmlite import binding
from numba import config, njit, prange

from benchmarks.workloads import C0, C1, ITERATIONS, SX, SY, X0, Y0, F


def _use_the_native_vector_width() -> None:
    """LLVM holds Intel's AVX-512 CPUs to 256 bits unless it is told otherwise."""
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        os.environ["NUMBA_CPU_FEATURES"] = f"{features.flatten()},-prefer-256-bit"
        config.reload_config()


_use_the_native_vector_width()
parallel = njit(parallel=True, fastmath=True, error_model="numpy")


@parallel
def add_one(x, o):
    for i in prange(x.size):
        o[i] = x[i] + F(1)


@parallel
def mandelbrot(o):
    for r in prange(o.shape[0]):
        cy = Y0 + F(r) * SY
        for c in range(o.shape[1]):
            cx = X0 + F(c) * SX
            a = F(0)
            b = F(0)
            n = 0
            while n < ITERATIONS and a * a + b * b <= F(4):
                a, b = a * a - b * b + cx, F(2) * a * b + cy
                n += 1
            o[r, c] = n


@parallel
def gelu(x, o):
    for i in prange(x.size):
        v = x[i]
        o[i] = F(0.5) * v * (F(1) + np.tanh(C0 * (v + C1 * v * v * v)))


@parallel
def softmax(x, o):
    for r in prange(x.shape[0]):
        m = x[r, 0]
        s = F(0)
        for c in range(x.shape[1]):
            m = max(m, x[r, c])
        for c in range(x.shape[1]):
            e = np.exp(x[r, c] - m)
            o[r, c] = e
            s += e
        k = F(1) / s
        for c in range(x.shape[1]):
            o[r, c] *= k


@parallel
def argmin_axis0(x, o):
    for c in prange(x.shape[1]):
        o[c] = np.argmin(x[:, c])


@parallel
def argmin_axis1(x, o):
    for r in prange(x.shape[0]):
        o[r] = np.argmin(x[r])


@parallel
def stencil(x, o):
    for i in prange(o.shape[0]):
        for j in range(o.shape[1]):
            around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
            o[i, j] = F(0.2) * (x[i + 1, j + 1] + around)
