"""Products and convolutions, written the obvious way: plain loops, no om.simd, no tuning."""

import opsmith as om


@om.op
def matmul(a: om.Tensor, b: om.Tensor):
    m, k = a.shape
    n = b.shape[1]
    out = om.empty((m, n), a.dtype)
    for i, j in om.foreach((m, n)):
        acc = 0.0
        for p in range(k):
            acc += a[i, p] * b[p, j]
        out[i, j] = acc
    return out


@om.op
def matmul_sum(a: om.Tensor, b: om.Tensor):
    m, k = a.shape
    n = b.shape[1]
    out = om.empty((m, n), a.dtype)
    for i, j in om.foreach((m, n)):
        out[i, j] = om.sum(a[i, p] * b[p, j] for p in om.foreach(k))
    return out


@om.op
def linear(x: om.Tensor, w: om.Tensor):
    """x @ w.T, with the running sum in a range loop."""
    m, k = x.shape
    n = w.shape[0]
    out = om.empty((m, n), x.dtype)
    for i, j in om.foreach((m, n)):
        acc = 0.0
        for p in range(k):
            acc += x[i, p] * w[j, p]
        out[i, j] = acc
    return out


@om.op
def linear_sum(x: om.Tensor, w: om.Tensor):
    m, k = x.shape
    n = w.shape[0]
    out = om.empty((m, n), x.dtype)
    for i, j in om.foreach((m, n)):
        out[i, j] = om.sum(x[i, p] * w[j, p] for p in om.foreach(k))
    return out


@om.op
def gemv(w: om.Tensor, x: om.Tensor):
    n, k = w.shape
    out = om.empty(n, x.dtype)
    for i in om.foreach(n):
        out[i] = om.sum(w[i, p] * x[p] for p in om.foreach(k))
    return out


@om.op
def int8_linear(x: om.Tensor, w: om.Tensor):
    m, k = x.shape
    n = w.shape[0]
    out = om.empty((m, n), om.int32)
    for i, j in om.foreach((m, n)):
        out[i, j] = om.sum(x[i, p] * w[j, p] for p in om.foreach(k))
    return out


@om.op
def int4_gemv(packed: om.Tensor, scales: om.Tensor, x: om.Tensor, group: om.Const[int] = 128):
    """Two weights a byte, low nibble first, offset by 8, with one scale a group."""
    n = packed.shape[0]
    out = om.empty(n, x.dtype)
    for i in om.foreach(n):
        out[i] = om.sum(
            (((packed[i, p // 2] >> (4 * (p % 2))) & 15) - 8) * scales[i, p // group] * x[p]
            for p in om.foreach(x.size)
        )
    return out


@om.op
def conv2d_nchw(x: om.Tensor, w: om.Tensor, bias: om.Tensor, stride: int = 1, pad: int = 1):
    batch, cin, h, wd = x.shape
    cout, _, kh, kw = w.shape
    oh, ow = (h + 2 * pad - kh) // stride + 1, (wd + 2 * pad - kw) // stride + 1
    out = om.empty((batch, cout, oh, ow), x.dtype)
    for n, o, i, j in om.foreach(out.shape):
        acc = bias[o]
        for c in range(cin):
            for r in range(kh):
                for s in range(kw):
                    y, z = i * stride + r - pad, j * stride + s - pad
                    if 0 <= y < h and 0 <= z < wd:
                        acc += x[n, c, y, z] * w[o, c, r, s]
        out[n, o, i, j] = acc
    return out


@om.op
def conv2d_nhwc(x: om.Tensor, w: om.Tensor, bias: om.Tensor, stride: int = 1, pad: int = 1):
    """The weights are (kh, kw, cin, cout)."""
    batch, h, wd, cin = x.shape
    kh, kw, _, cout = w.shape
    oh, ow = (h + 2 * pad - kh) // stride + 1, (wd + 2 * pad - kw) // stride + 1
    out = om.empty((batch, oh, ow, cout), x.dtype)
    for n, i, j, o in om.foreach(out.shape):
        acc = bias[o]
        for r in range(kh):
            for s in range(kw):
                y, z = i * stride + r - pad, j * stride + s - pad
                if 0 <= y < h and 0 <= z < wd:
                    for c in range(cin):
                        acc += x[n, y, z, c] * w[r, s, c, o]
        out[n, i, j, o] = acc
    return out


@om.op
def depthwise_nchw(x: om.Tensor, w: om.Tensor):
    _, _, h, wd = x.shape
    out = om.empty_like(x)
    for n, c, i, j in om.foreach(x.shape):
        acc = 0.0
        for r in range(3):
            for s in range(3):
                y, z = i + r - 1, j + s - 1
                if 0 <= y < h and 0 <= z < wd:
                    acc += x[n, c, y, z] * w[c, r, s]
        out[n, c, i, j] = acc
    return out


@om.op
def cdist(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[0]), a.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = om.sqrt(om.sum((a[i, d] - b[j, d]) ** 2 for d in om.foreach(a.shape[1])))
    return out


@om.op
def attention(q: om.Tensor, k: om.Tensor, v: om.Tensor, causal: om.Const[bool]):
    heads, length, depth = q.shape
    out = om.empty_like(q)
    for h, i in om.foreach((heads, length)):
        keys, weights = i + 1 if causal else length, om.local(2048, q.dtype)
        for j in om.foreach(keys):
            weights[j] = om.sum(q[h, i, d] * k[h, j, d] for d in range(depth)) * depth**-0.5
        top = om.max(weights[j] for j in range(keys))
        for j in om.foreach(keys):
            weights[j] = om.exp(weights[j] - top)
        total = om.sum(weights[j] for j in range(keys))
        for d in om.foreach(depth):
            out[h, i, d] = om.sum(weights[j] * v[h, j, d] for j in range(keys)) / total
    return out


@om.op
def syrk(a: om.Tensor):
    n, m = a.shape
    c = om.empty((n, n), a.dtype)
    for i in om.foreach(n):
        for j in om.foreach(i + 1):
            c[i, j] = c[j, i] = om.sum(a[i, k] * a[j, k] for k in om.foreach(m))
    return c
