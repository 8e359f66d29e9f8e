"""Operators of many shapes, as users write them, for the tests of graphs."""

import opsmith as om


@om.op
def leaky(x: om.Tensor, slope: float = 0.25):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        if x[i] > 0:
            out[i] = x[i]
        else:
            out[i] = x.dtype(x[i] * slope)
    return out


@om.op
def clipped(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        if x[i] > 3:
            out[i] = 3
            continue
        out[i] = max(x[i], -3)
    return out


@om.op
def twice_stored(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i]
        if x[i] < -1:
            out[i] = 1
    return out


@om.op
def flat_ramp(x: om.Tensor):
    out = om.empty_like(x)
    source, target = om.reshape(x, x.size), om.reshape(out, x.size)
    for i in om.foreach(x.size):
        target[i] = source[i] + i % 3
    return out


@om.op
def checkered(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape[0]):
        first = x[i, 0] if x.shape[1] else 0
        for j in om.foreach(x.shape[1]):
            out[i, j] = x[i, j] + (first if (i + j) % 2 else 0)
    return out


@om.op
def blur(x: om.Tensor):
    rows = x.shape[0]
    out = om.empty_like(x)
    for i, j in om.foreach(x.shape):
        out[i, j] = x[i, max(j - 1, 0)] + x[min(i + 1, rows - 1), j] - x[i, j]
    return out


@om.op
def inner_difference(x: om.Tensor):
    rows, n = x.shape
    out = om.empty((max(rows - 1, 0), max(n - 2, 0)), x.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = x[i + 1, j + 2] - x[i, j]
    return out


@om.op
def bordered(x: om.Tensor):
    out = om.zeros_like(x)
    for i, j in om.foreach((x.shape[0] - 1, x.shape[1] - 1)):
        out[i + 1, j] = x[i, j + 1]
    return out


@om.op
def mirrored(x: om.Tensor):
    out = om.empty_like(x)
    for i, j in om.foreach(x.shape):
        out[i, j] = x[x.shape[0] - 1 - i, x.shape[1] - 1 - j]
    return out


@om.op
def scattered_transpose(x: om.Tensor):
    out = om.empty(x.shape[::-1], x.dtype)
    for i, j in om.foreach(x.shape):
        out[j, i] = x[i, j]
    return out


@om.op
def every_other(x: om.Tensor):
    return x[::-1, 1::2]


@om.op
def first_column(x: om.Tensor):
    return x[:, :1]


@om.op
def centred(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape[0]):
        top = om.sum(x[i, k] for k in om.foreach(x.shape[1]))
        for k in om.foreach(x.shape[1]):
            out[i, k] = x[i, k]
        for k in om.foreach(x.shape[1]):
            out[i, k] = x.dtype(out[i, k] - top)
    return out


@om.op
def less_next_row(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape[0]):
        total = om.sum(x[i, k] for k in om.foreach(x.shape[1]))
        for k in om.foreach(x.shape[1]):
            out[i, k] = x.dtype(x[(i + 1) % x.shape[0], k] - total)
    return out


@om.op
def less_total(x: om.Tensor):
    total = om.sum(x[i] for i in om.foreach(x.shape))
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x.dtype(x[i] - total % 5)
    return out


@om.op
def smeared(x: om.Tensor):
    """Each step of the loop also rewrites the element before."""
    out = om.empty_like(x)
    for i in om.foreach(x.shape[0]):
        for k in range(x.shape[1]):
            if k:
                out[i, k - 1] = x[i, k]
            out[i, k] = -x[i, k]
    return out


@om.op
def halves(x: om.Tensor):
    low, high = om.empty_like(x), om.empty_like(x)
    for i in om.foreach(x.shape):
        low[i], high[i] = min(x[i], 0), max(x[i], 0)
    return low, high


@om.op
def self_indexed(x: om.Tensor):
    out = om.empty_like(x)
    for i, j in om.foreach(x.shape):
        out[i, j] = x[i, int(x[i, j]) % x.shape[1]]
    return out


@om.op
def below(x: om.Tensor, limit: int):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        assert x[i] < limit, "too large"
        out[i] = x[i]
    return out


@om.op
def add_into(total: om.MutableTensor, x: om.Tensor):
    source = om.broadcast_to(x, total.shape)
    for i in om.foreach(total.shape):
        total[i] = total.dtype(total[i] + source[i])


@om.op
def fill_mirrored(target: om.MutableTensor, x: om.Tensor):
    assert target.shape == x.shape
    for i, j in om.foreach(x.shape):
        target[i, j] = target.dtype(x[i, x.shape[1] - 1 - j])


@om.op
def padded(x: om.Tensor):
    out = om.empty((x.shape[0], x.shape[1] + 1), x.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = x[i, j - 1] if j else 0
    return out


@om.op
def cropped(x: om.Tensor):
    out = om.empty((x.shape[0], x.shape[1] - 1), x.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = x[i, j + (x[i, j] > 0)]
    return out
