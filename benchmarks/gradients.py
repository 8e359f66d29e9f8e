"""Derived gradients, against hand-written rules, PyTorch and JAX. Each time is of both passes."""

import os
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

import opsmith as om
from benchmarks import plain_products
from benchmarks.comparison import Comparison, timed
from benchmarks.learning import cases
from benchmarks.learning import operators as ops
from benchmarks.learning.cases import checked_row, registered, seeded, training
from opsmith.compiler import driver


@cache
def without_rule(op: Any) -> Any:
    return om.op(op.__wrapped__)


def against_rules() -> Iterator[Comparison]:
    for build in cases.WITH_GRADIENTS:
        derived = build(True, op=without_rule(getattr(ops, build.__name__)))[0]
        yield checked_row(build.__name__, (derived, build(True)[0], 1e-5), 1.3)


def _matmul() -> Any:
    _, randn = seeded()
    leaves = [randn(512, 1024), randn(1024, 1024)]
    return training(registered(plain_products.matmul), torch.matmul, leaves, [], True, False)


def _dense_layer() -> Any:
    _, randn = seeded()
    leaves = [randn(1024, 256), randn(256, 512) / 16, randn(512)]
    ours = registered(om.jit(lambda x, weights, bias: np.tanh(x @ weights + bias)))
    return training(ours, lambda x, w, b: torch.addmm(b, x, w).tanh(), leaves, [], True, False)


def _convolution(stride: int) -> Any:
    _, randn = seeded()
    leaves = [randn(4, 64, 56, 56), randn(64 * stride, 64, 3, 3), randn(64 * stride)]
    ours = registered(plain_products.conv2d_nchw)
    return training(ours, functional.conv2d, leaves, [stride, 1], True, False, 1e-4)


def _grid_sample() -> Any:
    _, randn = seeded()
    x, turns = randn(4, 32, 128, 128), torch.eye(2, 3) + 0.1 * randn(4, 2, 3)
    grid = functional.affine_grid(turns, x.shape, align_corners=False).contiguous()
    grid = ((grid * 64).floor() + 0.25) / 64  # Its gradient jumps where a point meets a pixel.
    peer = partial(functional.grid_sample, align_corners=False)
    return training(registered(ops.grid_sample), peer, [x, grid], [], True, False, 1e-4)


def _embedding_bag() -> Any:
    generator, randn = seeded()
    offsets = functional.pad(torch.randint(1, 80, (2048,), generator=generator).cumsum(0), (1, 0))
    ids = torch.randint(0, 500_000, (int(offsets[-1]),), generator=generator)

    def peer(table: Any, ids: Any, offsets: Any) -> Any:
        return functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)

    ours = registered(ops.embedding_bag)
    return training(ours, peer, [randn(500_000, 128)], [ids, offsets], True, False)


def _compiled(build: Any) -> Any:
    return build(True, compiled=True, op=without_rule(getattr(ops, build.__name__)))


AGAINST_PYTORCH = {
    **{
        f"{b.__name__} (`torch.compile`)": (partial(_compiled, b), 1.1)
        for b in cases.WITH_GRADIENTS
    },
    "matmul, 512 x 1024 x 1024": (_matmul, 1.3),
    "`np.tanh(x @ w + b)`, 1024 x 256 x 512": (_dense_layer, 1.3),
    "conv2d, 3 x 3, 64 channels": (partial(_convolution, 1), 1.3),
    "conv2d, stride 2": (partial(_convolution, 2), 1.3),
    "selective scan": (lambda: cases.selective_scan(True, without_rule(ops.selective_scan)), 0.35),
    "grid_sample": (_grid_sample, 1.0),
    "embedding_bag": (_embedding_bag, 1.0),
}


def against_pytorch() -> Iterator[Comparison]:
    for title, (build, target) in AGAINST_PYTORCH.items():
        yield checked_row(title, build(), target)


def wave(speed: Any, start: Any, steps: int) -> Any:
    before, now = start.copy(), start.copy()
    for _ in range(steps):
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        pull = 0.1 * speed[1:-1, 1:-1] ** 2 * (around - 4 * now[1:-1, 1:-1])
        before[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + pull
        before, now = now, before
    return np.sum(now**2)


def _wave_in_jax(steps: int) -> Any:
    import jax

    def energy(speed: Any, start: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            before, now = state
            around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
            pull = 0.1 * speed[1:-1, 1:-1] ** 2 * (around - 4 * now[1:-1, 1:-1])
            inside = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + pull
            return (now, before.at[1:-1, 1:-1].set(inside)), None

        return (jax.lax.scan(step, (start, start), length=steps)[0][1] ** 2).sum()

    return jax.jit(jax.grad(energy))


def simulation() -> Iterator[Comparison]:
    import jax

    y, x = np.mgrid[-1:1:256j, -1:1:256j].astype(np.float32)
    speed, start, steps = 1 + x * y / 4, np.exp(-30 * (x * x + y * y)), 500
    forward, theirs, placed = om.jit(wave), _wave_in_jax(steps), jax.device_put((speed, start))
    ours, expected = partial(om.grad(forward), speed, start, steps), theirs(*placed)
    assert abs(ours() - expected).max() <= 1e-3 * abs(expected).max()
    title = "a wave on 256 x 256 points, 500 steps"
    yield Comparison(
        f"{title} (its forward run)", *timed(ours, partial(forward, speed, start, steps)), 5
    )
    yield Comparison(
        f"{title} (JAX)", *timed(ours, lambda: theirs(*placed).block_until_ready()), 0.5
    )


def _first_call(call: Any) -> float:
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, OPSMITH_CACHE_DIR=empty),
    ):
        driver._recent.clear()
        started = time.perf_counter()
        call()
        return time.perf_counter() - started


def compile_times() -> Iterator[tuple[str, ...]]:
    def floats(*shapes: tuple[int, ...]) -> list[Any]:
        return [np.full(shape, 0.5, np.float32) for shape in shapes]

    calls = [
        (ops.swiglu, floats((4, 8), (4, 8))),
        (ops.cross_entropy, [*floats((4, 8)), np.arange(4)]),
        (ops.rope, floats((1, 2, 4, 8), (4, 4), (4, 4))),
        (ops.rms_norm, floats((4, 8), (8,))),
        (plain_products.matmul, floats((4, 8), (8, 4))),
        (plain_products.conv2d_nchw, floats((1, 2, 5, 5), (2, 2, 3, 3), (2,))),
        (ops.selective_scan, floats(*[(1, 4, 8)] * 2, (8, 16), *[(1, 4, 16)] * 2, (8,))),
        (ops.grid_sample, floats((1, 2, 4, 4), (1, 3, 3, 2))),
    ]
    om.vjp(om.jit(lambda x: x * x), np.ones(2))[1](np.ones(2))  # This imports the compiler.
    for op, args in calls:
        fresh = om.op(op.__wrapped__)
        own = _first_call(partial(fresh, *args))
        result, pullback = om.vjp(fresh, *args)
        derivative = _first_call(partial(pullback, result))
        yield op.name, f"{own:.2f} s", f"{derivative:.2f} s", f"{derivative / own:.1f}"
