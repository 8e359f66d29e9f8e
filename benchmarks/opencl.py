"""Our OpenCL against peers.cl, on the first OpenCL device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

import opsmith as om
from benchmarks import operators, workloads
from benchmarks.comparison import Comparison, timed
from benchmarks.workloads import WORKLOADS, is_right
from examples import add_one, mandelbrot
from opsmith.runtime.opencl import find_devices

_TARGET, _GROUP = 1.15, 64
_ROWS, _N = 4096, np.int32(4096)
_PICTURE = workloads.X0, workloads.Y0, workloads.SX, workloads.SY, np.int32(workloads.ITERATIONS)

# Ours, and each peer with its global size and its last arguments.
_CASES: dict[str, tuple[Callable[..., Any], dict[str, tuple[Any, ...]]]] = {
    "add_one": (add_one.add_one, {"add_one": ([1 << 24],), "add_one_by_fours": ([1 << 22],)}),
    "mandelbrot": (
        partial(mandelbrot.mandelbrot, workloads.HEIGHT, workloads.WIDTH, *_PICTURE),
        {"mandelbrot": ([workloads.WIDTH, workloads.HEIGHT], *_PICTURE)},
    ),
    "softmax": (
        operators.softmax,
        {
            "softmax": ([_ROWS], np.int32(1024)),
            "softmax_by_fours": ([_ROWS], np.int32(1024)),
            "softmax_by_groups": ([_ROWS * _GROUP], np.int32(1024)),
        },
    ),
    "argmin_axis0": (
        partial(operators.arg_min, dim=0),
        {"argmin": ([_ROWS], _N, np.int32(1), _N), "argmin_of_four_columns": ([_ROWS // 4], _N)},
    ),
    "argmin_axis1": (
        partial(operators.arg_min, dim=1),
        {"argmin": ([_ROWS], _N, _N, np.int32(1)), "argmin_by_groups": ([_ROWS * _GROUP], _N)},
    ),
}


def against_hand_written() -> Iterator[Comparison]:
    context = cl.Context([find_devices()[0]._device])
    program = cl.Program(context, Path(__file__).with_name("peers.cl").read_text()).build()
    for name in _CASES:
        yield _compare(name, program, cl.CommandQueue(context))


def _compare(name: str, program: Any, queue: Any) -> Comparison:
    (operator, forms), workload, stream = _CASES[name], WORKLOADS[name], om.Stream("opencl")
    inputs = workload.inputs()
    expected, tensors = workload.reference(*inputs), [om.tensor(x, "opencl") for x in inputs]
    copied = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, copied, hostbuf=x) for x in [expected, *inputs]]

    def ours() -> Any:
        result = operator(*tensors, stream=stream)
        stream.synchronize()
        return result

    def theirs(kernel: Any, size: list[int], group: int | None) -> None:
        local = group and [group, 1][: len(size)]
        cl.enqueue_nd_range_kernel(queue, kernel, size, local).wait()

    peers = {}
    for form, (size, *rest) in forms.items():
        kernel, got = cl.Kernel(program, form), np.empty_like(expected)
        kernel.set_args(*buffers, *rest)
        for group in [_GROUP] if "groups" in form else [None, 8, _GROUP]:
            cl.enqueue_copy(queue, buffers[0], np.zeros_like(expected))
            theirs(kernel, size, group)
            cl.enqueue_copy(queue, got, buffers[0])
            assert is_right(name, got, expected), form
            peers[form, group] = partial(theirs, kernel, size, group)
    assert is_right(name, ours().numpy(), expected), name
    best = min(peers, key=lambda key: om.testing.benchmark(peers[key], seconds=0.05).median)
    times = timed(ours, peers[best], seconds=1)
    return Comparison(workload.title, *times, _TARGET, (f"`{best[0]}`",))
