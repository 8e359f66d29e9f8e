"""The inputs, and the tables. Each case gives our call, the peer's, and a relative tolerance.

The peer is PyTorch, but for NMS, where it is the usual greedy loop in Numba.
"""

import functools
from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import torch
from torch.nn import functional

import opsmith.torch
from benchmarks.comparison import Comparison, timed
from benchmarks.learning import operators as ops


def seeded():
    generator = torch.Generator().manual_seed(0)
    return generator, lambda *shape: torch.randn(*shape, generator=generator)


registered = functools.cache(opsmith.torch.register)


def depthwise_nhwc(op=ops.depthwise_nhwc):
    _, randn = seeded()
    x, w = randn(4, 56, 56, 144), randn(3, 3, 144)
    theirs = w.permute(2, 0, 1)[:, None].contiguous()
    return (
        lambda: op(x, w),
        lambda: functional.conv2d(x.permute(0, 3, 1, 2), theirs, padding=1, groups=144).permute(
            0, 2, 3, 1
        ),
        1e-5,
    )


def max_pool(op=ops.max_pool, layout=torch.contiguous_format):
    _, randn = seeded()
    x = randn(4, 64, 112, 112).contiguous(memory_format=layout)
    return lambda: op(x), lambda: functional.max_pool2d(x, 3, 2, 1), 0


def training(ours, peer, leaves, others, backward, compiled, rtol=1e-5):
    """The forward pass alone, or with the gradients of `leaves`."""
    peer = torch.compile(peer) if compiled else peer
    if not backward:
        return lambda: ours(*leaves, *others), lambda: peer(*leaves, *others), rtol
    grad = torch.randn(ours(*leaves, *others).shape, generator=torch.Generator().manual_seed(1)).to(
        leaves[0].dtype
    )
    leaves = [leaf.requires_grad_() for leaf in leaves]

    def step(function):
        out = function(*leaves, *others)
        return out.detach(), *torch.autograd.grad(out, leaves, grad)

    return partial(step, ours), partial(step, peer), rtol


def cross_entropy(backward=False, compiled=False, op=ops.cross_entropy):
    g, randn = seeded()
    logits, target = randn(256, 32000), torch.randint(0, 32000, (256,), generator=g)
    target[::17] = -100
    op = registered(op)
    return training(
        lambda x, t: op(x, t)[0],
        lambda x, t: functional.cross_entropy(x, t, reduction="none"),
        [logits],
        [target],
        backward,
        compiled,
    )


def rope_inputs():
    _, randn = seeded()
    angles = torch.arange(512.0)[:, None] * 10000 ** (-torch.arange(64.0) / 64)
    return randn(2, 32, 512, 128), angles.cos(), angles.sin()


def rope(backward=False, compiled=False, op=ops.rope):
    def peer(x, cos, sin):
        lo, hi = x.chunk(2, -1)
        return torch.cat([lo * cos - hi * sin, hi * cos + lo * sin], -1)

    x, cos, sin = rope_inputs()
    return training(registered(op), peer, [x], [cos, sin], backward, compiled)


def swiglu(backward=False, compiled=False, op=ops.swiglu):
    _, randn = seeded()
    return training(
        registered(op),
        lambda g, u: functional.silu(g) * u,
        [randn(512, 11008), randn(512, 11008)],
        [],
        backward,
        compiled,
    )


def swiglu_channels_last():
    _, randn = seeded()
    gate, up = (randn(8, 256, 56, 56).contiguous(memory_format=torch.channels_last) for _ in "gu")
    return lambda: ops.swiglu_in_any_layout(gate, up), lambda: functional.silu(gate) * up, 1e-5


def rms_norm(backward=False, compiled=False, op=ops.rms_norm):
    _, randn = seeded()
    op = registered(op)
    return training(
        lambda x, w: op(x, w)[0],
        lambda x, w: functional.rms_norm(x, (4096,), w, 1e-6),
        [randn(1024, 4096), randn(4096)],
        [],
        backward,
        compiled,
    )


def scan_reference(u, delta, a, b, c, skip):
    h, ys = u.new_zeros(u.shape[0], *a.shape), []
    for ut, dt, bt, ct in zip(u.unbind(1), delta.unbind(1), b.unbind(1), c.unbind(1), strict=True):
        h = torch.exp(dt[..., None] * a) * h + (dt * ut)[..., None] * bt[:, None]
        ys.append((h @ ct[..., None])[..., 0])
    return torch.stack(ys, 1) + skip * u


def selective_scan(backward=False, op=ops.selective_scan):
    _, randn = seeded()
    batch, length, dim, state = 2, 256, 1536, 16
    leaves = [
        randn(batch, length, dim),
        functional.softplus(randn(batch, length, dim) - 3),
        -randn(dim, state).exp(),
    ]
    leaves += [randn(batch, length, state), randn(batch, length, state), randn(dim)]
    return training(registered(op), scan_reference, leaves, [], backward, False)


def cumsum(rows, n, op=ops.cumsum):
    _, randn = seeded()
    x = randn(rows, n)
    return lambda: op(x), lambda: x.cumsum(1), 1e-4


def sampling(op=ops.sample_top_k_top_p):
    g, randn = seeded()
    logits, uniform = 3 * randn(8, 128256), torch.rand(8, generator=g)

    def peer():
        values, ids = logits.topk(50)
        probabilities = values.softmax(-1)
        sums = (probabilities * (probabilities.cumsum(-1) - probabilities < 0.9)).cumsum(-1)
        return ids.gather(1, torch.searchsorted(sums, uniform[:, None] * sums[:, -1:]))[:, 0]

    return lambda: op(logits, uniform, 50, 0.9), peer, 0


def grid_sample(op=ops.grid_sample):
    _, randn = seeded()
    x = randn(4, 32, 128, 128)
    grid = functional.affine_grid(
        torch.eye(2, 3) + 0.1 * randn(4, 2, 3), x.shape, align_corners=False
    ).contiguous()
    return lambda: op(x, grid), lambda: functional.grid_sample(x, grid, align_corners=False), 1e-4


@functools.cache
def numba_nms():
    @numba.njit
    def run(x0, y0, x1, y1, order, threshold):
        areas, dead = (x1 - x0) * (y1 - y0), np.zeros(order.size, np.bool_)
        keep, count, zero = np.empty(order.size, np.int64), 0, np.float32(0)
        for at, i in enumerate(order):
            if dead[i]:
                continue
            keep[count] = i
            count += 1
            for j in order[at + 1 :]:
                if not dead[j]:
                    inter = max(zero, min(x1[i], x1[j]) - max(x0[i], x0[j])) * max(
                        zero, min(y1[i], y1[j]) - max(y0[i], y0[j])
                    )
                    if inter / (areas[i] + areas[j] - inter) > threshold:
                        dead[j] = True
        return keep[:count]

    return run


def nms(op=ops.nms):
    g, _ = seeded()
    corners = 600 * torch.rand(4000, 2, generator=g)
    boxes = torch.cat([corners, corners + 30 + 150 * torch.rand(4000, 2, generator=g)], 1)
    scores = torch.rand(4000, generator=g)

    def ours():
        keep, count = op(boxes, scores, 0.5)
        return keep[:count]

    def peer():
        order = scores.argsort(descending=True, stable=True)
        return torch.from_numpy(numba_nms()(*boxes.T.contiguous().numpy(), order.numpy(), 0.5))

    return ours, peer, 0


def embedding_bag(op=ops.embedding_bag):
    g, randn = seeded()
    table = randn(500_000, 128)
    offsets = functional.pad(torch.randint(1, 80, (2048,), generator=g).cumsum(0), (1, 0))
    ids = torch.randint(0, 500_000, (int(offsets[-1]),), generator=g)
    return (
        lambda: op(table, ids, offsets),
        lambda: functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True),
        1e-5,
    )


def resize_normalise(op=ops.resize_normalise):
    g, _ = seeded()
    image = torch.randint(0, 256, (8, 480, 640, 3), generator=g, dtype=torch.uint8)
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

    def peer():  # resizes in uint8, as torchvision does, so it rounds
        small = functional.interpolate(image.permute(0, 3, 1, 2), (224, 224), mode="bilinear")
        return (
            small.contiguous()
            .float()
            .sub_(255 * mean[:, None, None])
            .div_(255 * std[:, None, None])
        )

    return lambda: op(image, mean, std, 224, 224), peer, 1e-2


def transpose(m, n, op=ops.transpose):
    _, randn = seeded()
    x = randn(m, n)
    return lambda: op(x), x.T.contiguous, 0


WITH_GRADIENTS = cross_entropy, rope, swiglu, rms_norm
FORWARD = {
    "depthwise convolution, NHWC": depthwise_nhwc,
    **{build.__name__: build for build in WITH_GRADIENTS},
    "swiglu, channels last": swiglu_channels_last,
    "selective scan": selective_scan,
    "max pool": max_pool,
    "max pool, channels last": partial(max_pool, layout=torch.channels_last),
    "grid_sample": grid_sample,
    "NMS (Numba)": nms,
    "embedding_bag": embedding_bag,
    "top-k and top-p sampling": sampling,
    "cumsum, 1,024 rows": partial(cumsum, 1024, 4096),
    "cumsum, one row": partial(cumsum, 1, 1 << 22),
    "resize and normalise": resize_normalise,
    "transpose, 4096 x 4096": partial(transpose, 4096, 4096),
    "transpose, 3000 x 1000": partial(transpose, 3000, 1000),
}


def checked_row(title, case, target) -> Comparison:
    ours, peer, tolerance = case
    results = (x if isinstance(x, tuple) else (x,) for x in (ours(), peer()))
    for found, expected in zip(*results, strict=True):
        assert (found - expected).abs().max() <= tolerance * expected.abs().max(), title
    return Comparison(title, *timed(ours, peer), target)


def against_eager() -> Iterator[Comparison]:
    for title, build in FORWARD.items():
        yield checked_row(title, build(), 1.25)


def against_compiled() -> Iterator[Comparison]:
    for build in WITH_GRADIENTS:
        for backward, suffix in (False, ""), (True, ", with its gradient"):
            yield checked_row(build.__name__ + suffix, build(backward, compiled=True), 1.05)
