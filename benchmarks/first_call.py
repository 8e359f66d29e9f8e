"""Prints the seconds of one first call in this new process: `first_call opsmith|numba WORKLOAD`."""

import sys
import time

import numpy as np

from benchmarks.workloads import WORKLOADS
from examples.mandelbrot import arguments, mandelbrot


def main(tool: str, name: str) -> None:
    workload = WORKLOADS[name]
    inputs = [] if workload.shape is None else [np.ones([8] * len(workload.shape), np.float32)]
    if tool == "numba":
        from benchmarks import numba_plain

        out = workload.reference(*inputs) if inputs else np.empty((8, 8), np.int32)
        function, inputs = getattr(numba_plain, name), [*inputs, out]
    elif inputs:
        function = workload.ours
    else:
        function, inputs = mandelbrot, list(arguments(8, 8))
    started = time.perf_counter()
    function(*inputs)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
