"""The operators that are timed beside those of examples/: plain loops, with bounds checks on."""

import opsmith as om


@om.op
def gelu(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(out.shape):
        v = x[i]
        out[i] = 0.5 * v * (1 + om.tanh(0.7978845608028654 * (v + 0.044715 * v * v * v)))
    return out


@om.op
def softmax(x: om.Tensor):
    rows, n = x.shape
    out = om.empty_like(x)
    for r in om.foreach(rows):
        top = om.max(x[r, k] for k in om.foreach(n))
        for k in om.foreach(n):
            out[r, k] = om.exp(x[r, k] - top)
        scale = 1 / om.sum(out[r, k] for k in om.foreach(n))
        for k in om.foreach(n):
            out[r, k] *= scale
    return out


@om.op
def arg_min(x: om.Tensor, dim: om.Const[int], keep_dim: om.Const[bool] = False):
    lines = om.moveaxis(x, dim, -1)
    out = om.empty(lines.shape[:-1], om.int64)
    for i in om.foreach(out.shape):
        out[i] = om.argmin(lines[*i, k] for k in om.foreach(lines.shape[-1]))
    return om.expand_dims(out, dim) if keep_dim else out


@om.op
def stencil(x: om.Tensor):
    h, w = x.shape
    out = om.empty((h - 2, w - 2), x.dtype)
    for i, j in om.foreach(out.shape):
        around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
        out[i, j] = 0.2 * (x[i + 1, j + 1] + around)
    return out
