"""Numba as an expert writes it: lane blocking, its own exp, two-pass argmin. Ignores NaN."""

import re

import numpy as np
from llvmlite import ir
from numba import get_num_threads, njit, prange, types
from numba.extending import intrinsic

from benchmarks import numba_plain
from benchmarks.workloads import C0, C1, ITERATIONS, SX, SY, X0, Y0, F

I32 = np.int32


def vector_bits() -> int:
    """Gives the width of the vectors that Numba compiles a simple loop to."""
    numba_plain.add_one(np.ones(8, F), np.empty(8, F))
    code = "".join(numba_plain.add_one.inspect_llvm().values())
    return 32 * max(map(int, re.findall(r"fadd[a-z ]*<(\d+) x float>", code)), default=1)


def kernels():
    threads = get_num_threads()
    par = njit(parallel=True, fastmath=True, error_model="numpy")
    ser = njit(fastmath=True, error_model="numpy")

    @intrinsic
    def as_f32(t, v):
        return types.float32(types.int32), lambda c, b, s, a: b.bitcast(a[0], ir.FloatType())

    @intrinsic
    def as_i32(t, v):
        return types.int32(types.float32), lambda c, b, s, a: b.bitcast(a[0], ir.IntType(32))

    @njit(fastmath={"contract"}, inline="never", error_model="numpy")
    def exp(v):
        # The pip wheel has no vector maths library, so: range reduction and Taylor to degree 6.
        v = min(max(v, F(-87)), F(87))
        k = np.floor(v * F(1.4426950408889634) + F(0.5))
        r = v - k * F(0.693359375) + k * F(2.12194440e-4)
        p = F(1) + r * (
            F(1)
            + r * (F(1 / 2) + r * (F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720)))))
        )
        return p * as_f32(I32((I32(k) + 127) << 23))

    @ser
    def key(v):  # order-preserving int32, since integer min/max reductions vectorize
        b = as_i32(v)
        return I32(b ^ ((b >> 31) & 0x7FFFFFFF))

    @ser
    def mandel_row(o, cy):
        lanes = 64
        a = np.empty(lanes, F)
        b = np.empty(lanes, F)
        cx = np.empty(lanes, F)
        n = np.empty(lanes, I32)
        for c0 in range(0, o.size, lanes):
            w = min(lanes, o.size - c0)
            for lane in range(w):
                a[lane] = 0
                b[lane] = 0
                n[lane] = 0
                cx[lane] = X0 + F(c0 + lane) * SX
            for _ in range(ITERATIONS // 4):
                live = I32(0)
                for lane in range(w):
                    p = a[lane]
                    q = b[lane]
                    k = n[lane]
                    ok = True
                    for _ in range(4):
                        ok = p * p + q * q <= F(4)
                        p2 = p * p - q * q + cx[lane]
                        q2 = F(2) * p * q + cy
                        p = p2 if ok else F(4)
                        q = q2 if ok else F(4)
                        k = I32(k + ok)
                    a[lane] = p
                    b[lane] = q
                    n[lane] = k
                    live = I32(live | ok)
                if live == 0:
                    break
            for lane in range(w):
                o[c0 + lane] = n[lane]

    @par
    def mandelbrot(o):
        for r in prange(o.shape[0]):
            mandel_row(o[r], Y0 + F(r) * SY)

    @par
    def gelu(x, o):
        for i in prange(x.size):
            v = x[i]
            o[i] = v / (F(1) + exp(F(-2) * C0 * (v + C1 * v * v * v)))

    @ser
    def softmax_row(x, o):
        b = I32(-(2**31))
        for c in range(x.size):
            b = max(b, key(x[c]))
        m = as_f32(I32(b ^ ((b >> 31) & 0x7FFFFFFF)))
        s = F(0)
        for c in range(x.size):
            e = exp(x[c] - m)
            o[c] = e
            s += e
        k = F(1) / s
        for c in range(x.size):
            o[c] *= k

    @par
    def softmax(x, o):
        for r in prange(x.shape[0]):
            softmax_row(x[r], o[r])

    @ser
    def argmin_cols(x, o, lo, hi):
        best = x[0, lo:hi].copy()
        idx = np.zeros(hi - lo, I32)
        for r in range(1, x.shape[0]):
            row = x[r, lo:hi]
            for c in range(row.size):
                v = row[c]
                m = best[c]
                idx[c] = max(idx[c], I32(I32(r) * (v < m)))
                best[c] = min(v, m)
        o[lo:hi] = idx

    @par
    def argmin0(x, o):
        n = x.shape[1]
        for t in prange(threads):
            argmin_cols(x, o, n * np.int64(t) // threads, n * (np.int64(t) + 1) // threads)

    @ser
    def argmin_row(x):
        b = I32(2**31 - 1)
        j = I32(2**31 - 1)
        for c in range(x.size):
            b = min(b, key(x[c]))
        m = as_f32(I32(b ^ ((b >> 31) & 0x7FFFFFFF)))
        for c in range(x.size):
            j = min(j, I32(c) if x[c] == m else I32(2**31 - 1))
        return j

    @par
    def argmin1(x, o):
        for r in prange(x.shape[0]):
            o[r] = argmin_row(x[r])

    @ser
    def stencil_row(above, left, middle, right, below, o):
        for c in range(o.size):
            o[c] = F(0.2) * (middle[c] + (above[c] + below[c] + left[c] + right[c]))

    @par
    def stencil(x, o):
        for r in prange(o.shape[0]):
            row = x[r + 1]
            stencil_row(x[r, 1:], row, row[1:], row[2:], x[r + 2, 1:], o[r])

    return dict(
        add_one=numba_plain.add_one,
        mandelbrot=mandelbrot,
        gelu=gelu,
        softmax=softmax,
        argmin_axis0=argmin0,
        argmin_axis1=argmin1,
        stencil=stencil,
    )
