"""Our plain loops against Numba and Halide, and our library against PyTorch and NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import halide_tuned, numba_plain, numba_tuned, roofline
from benchmarks.comparison import Comparison, against_fastest, aligned, timed
from benchmarks.library_cases import CASES, SHAPES, Case, make_inputs
from benchmarks.page import peak_cell
from benchmarks.workloads import WORKLOADS, is_right
from examples.add_one import add_one
from opsmith import library

_FLOPS_IN_A_MANDELBROT_STEP = 8


def _workload(name: str, kernels: dict[str, Callable[..., Any]], target: float) -> Comparison:
    """Compares with whichever of the kernels does best."""
    workload = WORKLOADS[name]
    inputs = workload.inputs()
    expected, ours = workload.reference(*inputs), partial(workload.ours, *inputs)
    out = aligned(expected.astype(np.int32 if expected.dtype.kind == "i" else np.float32))
    peers = {label: partial(kernel, *inputs, out) for label, kernel in kernels.items()}
    assert is_right(name, ours(), expected), name
    for label, peer in peers.items():
        out.fill(0)
        peer()
        assert is_right(name, out, expected), (name, label)
    own, theirs, label = against_fastest(ours, peers)
    if name == "mandelbrot":
        flops = _FLOPS_IN_A_MANDELBROT_STEP * expected.sum()
        share = peak_cell(roofline.share_of_peak(flops, own.seconds))
    else:
        share = roofline.share_of_bandwidth(sum(x.nbytes for x in [*inputs, expected]), own.seconds)
    title = f"{workload.title}, {' x '.join(map(str, workload.shape or expected.shape))}"
    if len(peers) > 1:
        title += f" ({label})"
    return Comparison(title, own, theirs, target, (share,))


def against_plain_numba() -> Iterator[Comparison]:
    for name, workload in WORKLOADS.items():
        yield _workload(name, {"Numba": getattr(numba_plain, name)}, workload.target)


def against_tuned_code() -> Iterator[Comparison]:
    """Halide is tried at half its native width too, which some CPUs run faster."""
    peers = {"Numba": numba_tuned.kernels()}
    for lanes in halide_tuned.NATIVE_LANES, halide_tuned.NATIVE_LANES // 2:
        peers[f"Halide, {lanes} lanes"] = halide_tuned.kernels(lanes)
    for name in WORKLOADS:
        yield _workload(name, {label: kernels[name] for label, kernels in peers.items()}, 1.05)


def small_call() -> Iterator[Comparison]:
    x = np.ones(16, np.float32)
    for ours in (partial(add_one, x), partial(library.add, x, x)):
        times = timed(ours, partial(np.add, x, x))
        yield Comparison(f"{ours.func.name} on 16 elements, allocating", *times, 1)


@torch.inference_mode()
def _library_case(title: str, case: Case, inputs: dict[str, Any]) -> Comparison:
    tensors = [torch.from_numpy(inputs[name]) for name in case.inputs.split()]
    ours = partial(case.ours, *tensors)
    peers = [partial(form, *tensors) for form in (case.theirs, *case.other_forms)]
    result = ours().numpy()
    for peer in peers:
        expected = peer().numpy()
        typical = np.median(np.abs(expected.astype(float)))
        tolerances = (1e-4, 1e-4 * typical) if result.dtype.kind == "f" else (0, 0)
        np.testing.assert_allclose(result, expected, *tolerances)
    own, *theirs = timed(ours, *peers, seconds=0.1)
    share = roofline.share_of_bandwidth(sum(x.nbytes for x in [*tensors, result]), own.seconds)
    return Comparison(title, own, min(theirs), 1.25, (share,))


def against_pytorch(size: str) -> Iterator[Comparison]:
    inputs = make_inputs(SHAPES[size])
    for title, case in CASES.items():
        yield _library_case(title, case, inputs)
