"""Our time over each peer's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import opsmith as om
from benchmarks import halide_tuned, numba_plain, numba_tuned, roofline
from benchmarks.library_cases import CASES, SHAPES, make_inputs
from benchmarks.workloads import WORKLOADS, is_right
from examples.add_one import add_one
from opsmith import library

_FLOPS_IN_A_MANDELBROT_STEP = 8


class Comparison(NamedTuple):
    title: str
    ours: float
    theirs: float
    target: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def timed(
    ours: Callable[[], Any], theirs: Callable[[], Any], seconds: float = 0.3
) -> tuple[float, float]:
    timing = om.testing.benchmark(ours, reference=theirs, seconds=seconds)
    return timing.median, timing.reference.median


def _workload(name: str, peers: dict[str, Any], target: float) -> Comparison:
    """Against whichever of the peers does best."""
    workload, results = WORKLOADS[name], []
    inputs = workload.inputs()
    expected, ours = workload.reference(*inputs), partial(workload.ours, *inputs)
    for label, kernel in peers.items():
        out = np.zeros(expected.shape, np.int32 if expected.dtype.kind == "i" else np.float32)
        kernel(*inputs, out)
        assert is_right(name, ours(), expected) and is_right(name, out, expected), (name, label)
        results.append((*timed(ours, partial(kernel, *inputs, out)), label))
    seconds, theirs, label = max(results, key=lambda result: result[0] / result[1])
    share = roofline.share_of_bandwidth(sum(x.nbytes for x in [*inputs, expected]), seconds)
    if name == "mandelbrot":
        share = roofline.share_of_peak(_FLOPS_IN_A_MANDELBROT_STEP * expected.sum(), seconds)
    title = f"{workload.title}, {' x '.join(map(str, workload.shape or expected.shape))}"
    return Comparison(title + f" ({label})" * (len(peers) > 1), seconds, theirs, target, share)


def against_plain_numba() -> Iterator[Comparison]:
    for name, workload in WORKLOADS.items():
        yield _workload(name, {"Numba": getattr(numba_plain, name)}, workload.target)


def against_tuned_code() -> Iterator[Comparison]:
    numba, halide = numba_tuned.kernels(), halide_tuned.kernels()
    for name in halide:
        yield _workload(name, {"Numba": numba[name], "Halide": halide[name]}, 1.05)


def small_call() -> Iterator[Comparison]:
    x = np.ones(16, np.float32)
    for ours in (partial(add_one, x), partial(library.add, x, x)):
        times = timed(ours, partial(np.add, x, x))
        yield Comparison(f"{ours.func.name} on 16 elements, allocating", *times, 1)


def products() -> Iterator[Comparison]:
    random = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    for (m, k, n), target in [((1024, 1024, 1024), 1.15), ((1001, 997, 1003), 1.25)]:
        a, b = random((m, k)), random((k, n))
        np.testing.assert_allclose(library.matmul(a, b), a.astype(float) @ b, atol=2e-4)
        times = timed(partial(library.matmul, a, b), partial(np.matmul, a, b), 1)
        yield Comparison(
            f"matmul, {m} x {k} x {n} (OpenBLAS)",
            *times,
            target,
            roofline.share_of_peak(2 * m * k * n, times[0]),
        )
    tensors = random((3, 1, 8, 2048, 64))
    for causal in (False, True):
        ours = partial(library.attention, *tensors, causal)
        theirs = partial(
            torch.nn.functional.scaled_dot_product_attention,
            *torch.from_numpy(tensors),
            is_causal=causal,
        )
        np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
        times, flops = timed(ours, theirs), 4 * 8 * 2048 * 2048 * 64 / (1 + causal)
        title = f"{'causal ' * causal}attention, 8 x 2048 x 64 (PyTorch)"
        yield Comparison(title, *times, 1.25, roofline.share_of_peak(flops, times[0]))


def against_pytorch(size: str) -> Iterator[Comparison]:
    inputs = make_inputs(SHAPES[size])
    for title, case in CASES.items():
        arrays = [inputs[name] for name in case.inputs.split()]
        ours, theirs = (
            partial(case.ours, *arrays),
            partial(case.theirs, *map(torch.from_numpy, arrays)),
        )
        result, expected = ours(), theirs().numpy()
        typical = np.median(np.abs(expected.astype(float)))
        np.testing.assert_allclose(
            result, expected, *((1e-4, 1e-4 * typical) if result.dtype.kind == "f" else (0, 0))
        )
        times, moved = timed(ours, theirs, 0.1), sum(x.nbytes for x in [*arrays, result])
        yield Comparison(title, *times, 1.25, roofline.share_of_bandwidth(moved, times[0]))
