"""Derivatives of each kind of loop, branch and store."""

import math

import numpy as np
import pytest
from support.differences import assert_derivatives

import opsmith as om

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
CASES = {}


def case(*args):
    """A tuple stands for floats of that shape."""

    def add(function):
        values = [random.normal(size=x) if isinstance(x, tuple) else x for x in args]
        CASES[function.__name__] = om.op(function), values
        return CASES[function.__name__][0]

    return add


@case((3, 20), (3, 20), 0.5)
def elementwise(x, y, scale):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i] * om.sigmoid(x[i]) * y[i] * scale + om.tanh(x[i] / (2 + y[i] ** 2))
    return out


@case((5, 40), (40,))
def normalised(x, w):
    out, scales = om.empty_like(x), om.empty(x.shape[0], x.dtype)
    for r in om.foreach(x.shape[0]):
        scales[r] = om.rsqrt(om.sum(x[r, k] ** 2 for k in om.foreach(x.shape[1])) + 1e-3)
        for k in om.foreach(x.shape[1]):
            out[r, k] = x[r, k] * scales[r] * w[k]
    return out, scales


@case((4, 50), np.array([3, -100, 49, 0]))
def cross_entropy(logits, target):
    loss = om.empty(logits.shape[0], logits.dtype)
    for r in om.foreach(loss.size):
        top = om.max(logits[r, k] for k in om.foreach(logits.shape[1]))
        total = om.sum(om.exp(logits[r, k] - top) for k in om.foreach(logits.shape[1]))
        loss[r] = 0.0 if target[r] == -100 else top + om.log(total) - logits[r, target[r]]
    return loss


@case((30, 40), (40, 50))
def product(a, b):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in om.foreach(out.shape):
        total = 0.0
        for p in range(a.shape[1]):
            total += a[i, p] * b[p, j]
        out[i, j] = om.tanh(total / 8)
    return out


def convolution(x, w, bias, stride, pad):
    (batch, channels, h, width), (filters, _, kh, kw) = x.shape, w.shape
    sizes = (h + 2 * pad - kh) // stride + 1, (width + 2 * pad - kw) // stride + 1
    out = om.empty((batch, filters, *sizes), x.dtype)
    for n, o, i, j in om.foreach(out.shape):
        total = bias[o]
        for c in range(channels):
            for r in range(kh):
                for s in range(kw):
                    y, z = i * stride + r - pad, j * stride + s - pad
                    if 0 <= y < h and 0 <= z < width:
                        total += x[n, c, y, z] * w[o, c, r, s]
        out[n, o, i, j] = total
    return out


convolution = case((2, 9, 11, 12), (10, 9, 3, 2), (10,), 2, 1)(convolution)


@case((9, 11))
def stencil(u):
    out = om.zeros_like(u)
    for i, j in om.foreach((range(1, u.shape[0] - 1), range(1, u.shape[1] - 1))):
        out[i, j] = u[i - 1, j] * u[i + 1, j] + om.sin(u[i, j - 1]) - u[i, j + 1] * u[i, j]
    return out


@case((2, 70, 5), (5, 3), (2, 70, 3))
def local_state(u, a, b):
    state, out = om.static(a.shape[1]), om.empty_like(u)
    for n, d in om.foreach((u.shape[0], u.shape[2])):
        h = om.local(state, om.float64)
        for t in range(u.shape[1]):
            y = u[n, t, d]
            for s in range(state):
                h[s] = om.exp(-abs(u[n, t, d] * a[d, s])) * h[s] + b[n, t, s] * u[n, t, d]
                y += h[s] * b[n, t, s]
            out[n, t, d] = y
    return out


@case((20, 100), 0.3)
def carried(x, rate):
    out = om.empty_like(x)
    for r in om.foreach(x.shape[0]):
        a, b = x[r, 0], 1.0
        for k in range(x.shape[1]):
            a, b = om.sin(b) * rate + x[r, k], a * 0.5
            out[r, k] = a * b
    return out


@case((20,))
def newton(x):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        target, root = abs(x[i]) + 1, 1.0
        while abs(root * root - target) > 1e-3:
            root = (root + target / root) / 2
        out[i] = root
    return out


@case((6, 9))
def jumps(x):
    out = om.zeros(x.shape[0], x.dtype)
    for r in om.foreach(x.shape[0]):
        if x[r, 0] > 1:
            continue
        total = x[r, 0]
        for k in range(1, x.shape[1]):
            if x[r, k] < -1:
                total *= x[r, k]
                break
            if x[r, k] < 0:
                continue
            total = om.sin(total) + x[r, k]
        else:
            total = total**2
        out[r] = total
    return out


def first_large(x, scale):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            scale = scale * om.cos(x[i, j]) + 1
            if x[i, j] > 1.2:
                return scale * x[i, j]
    return scale


@case((5, 6))
def early_return(x):
    if x.size == 0:
        return 0.0
    return first_large(x, x[0, 0]) + first_large(x[:1, :2], 1.0)


@case((15,), 90)
def swapped(x, steps):
    a, b = x.copy(), om.zeros_like(x)
    for _ in range(steps):
        for i in om.foreach(range(1, x.size - 1)):
            b[i] = om.sin(a[i - 1] + a[i + 1]) * 0.4 + a[i] * 0.2 + x[i] * 0.1
        a, b = b, a
    return a, b


@case((12,), 3)
def in_place(x, sweeps):
    for _ in range(sweeps):
        for i in range(1, x.size - 1):
            x[i] = om.sin(x[i - 1]) * x[i] + x[i + 1] * 0.5
    return x


@case((6, 6))
def cholesky(x):
    a = x @ x.T + 6 * np.eye(len(x))
    for i in range(len(a)):
        for j in range(i):
            for k in range(j):
                a[i, j] -= a[i, k] * a[j, k]
            a[i, j] /= a[j, j]
        for k in range(i):
            a[i, i] -= a[i, k] * a[i, k]
        a[i, i] = math.sqrt(a[i, i])
    return a


@case((7, 20), np.array([1, 1, 6, 0, 3, 1]), np.array([0, 2, 2, 6]))
def bags(table, ids, offsets):
    out = om.empty((offsets.size - 1, table.shape[1]), table.dtype)
    for b, d in om.foreach(out.shape):
        out[b, d] = 1
        for p in range(offsets[b], offsets[b + 1]):
            out[b, d] *= table[ids[p], d]
    return out


@case((40,), random.integers(0, 5, 40))
def accumulated(x, bins):
    sums, tops, products = om.zeros(5, x.dtype), om.full(5, -9.0, x.dtype), om.full(5, 1, x.dtype)
    total, least = 0.0, 9.0
    for i in om.foreach(x.size):
        sums[bins[i]] += x[i] ** 2
        total += om.sin(x[i])
    for i in om.foreach(x.size):
        om.atomic_max(tops, bins[i], x[i] * 2)
        products[bins[i]] *= x[i]
        least = min(least, x[i])
    return sums * total, tops * least, products


@case(np.array([[2.0, 0, 3], [0, 0, 5], [1, 2, 4]]))
def product_with_zeros(x):
    out = om.empty(len(x), x.dtype)
    for i in om.foreach(len(x)):
        out[i] = om.prod(x[i, k] for k in om.foreach(x.shape[1]))
    return out


@case((4, 30), (6, 30))
def nearest(a, b):
    out = om.empty(len(a), a.dtype)
    for i in om.foreach(len(a)):
        out[i] = om.min(
            om.sum((a[i, d] - b[j, d]) ** 2 for d in om.foreach(a.shape[1]))
            for j in om.foreach(len(b))
        )
    return out


@case((9,))
def insertion_sort(x):
    out = x * 2
    for i in range(1, x.size):
        value, j = out[i], i
        while j > 0 and out[j - 1] > value:
            out[j] = out[j - 1]
            j -= 1
        out[j] = value * 1.001
    return out


@case((3, 8))
def stored_again_and_again(x):
    out = om.empty(len(x), x.dtype)
    for r in om.foreach(len(x)):
        for k in range(x.shape[1]):
            out[r] = x[r, k] * x[r, 0]
    return out


@case((21,))
def vectors(x):
    out = om.empty_like(x)
    for k in om.foreach(range(0, x.size, 4)):
        inside = k + om.simd.iota(4) < x.size
        v = om.simd.load(x, k, 4, inside)
        om.simd.store(out, k, v * om.simd.sum(v * v), inside)
    return out


@case((5, 40), (40,))
def nested(x, w):
    out, scales = normalised(x[::-1] * 2, w)
    return elementwise(out, x, 2.0) * scales[:, None]


@pytest.mark.parametrize("name", CASES)
def test_on_a_cpu(name):
    assert_derivatives(CASES[name][0], *CASES[name][1])


@pytest.mark.parametrize(("stride", "pad"), [(1, 1), (3, 0), (1, 3)])
def test_other_strides(stride, pad):
    assert_derivatives(convolution, *CASES["convolution"][1][:3], stride, pad)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", ["cross_entropy", "local_state", "swapped", "stencil", "jumps"])
def test_through_opencl(name):
    assert_derivatives(CASES[name][0], *CASES[name][1], device="opencl")
