"""What main.c calls."""

import opsmith as om


@om.op
def softmax(x: om.Tensor, temperature: om.float32):
    assert temperature > 0, f"the temperature must be positive, got {temperature}"
    rows, n = x.shape
    out = om.empty_like(x)
    for r in om.foreach(rows):
        top = om.max(x[r, k] for k in om.foreach(n))
        for k in om.foreach(n):
            out[r, k] = om.exp((x[r, k] - top) / temperature)
        scale = 1 / om.sum(out[r, k] for k in om.foreach(n))
        for k in om.foreach(n):
            out[r, k] *= scale
    return out
