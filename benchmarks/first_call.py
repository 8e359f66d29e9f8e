"""Prints the seconds of one first call in this new process: `first_call TOOL NAME`."""

import sys
import time
from functools import partial

import numpy as np

import opsmith as om
from benchmarks import plain_products
from benchmarks.workloads import WORKLOADS
from examples.mandelbrot import arguments, mandelbrot
from opsmith import library


def library_call(name: str) -> partial:
    x, index = np.ones((64, 64), np.float32), np.zeros((64, 64), np.int64)
    given = {
        **dict.fromkeys(["add", "subtract", "multiply", "divide", "matmul"], (x, x)),
        **dict.fromkeys(["sum", "mean", "max", "min", "argmax", "argmin", "cumsum"], (x, 0)),
        **dict.fromkeys(["where", "attention"], (x, x, x)),
        "layer_norm": (x, x[0], x[0]),
        "cdist": (x, x),
        "conv1d": (x[None], np.ones((8, 64, 3), np.float32), None, 1, 1),
        "conv2d": (x.reshape(1, 4, 32, 32), np.ones((8, 4, 3, 3), np.float32), None, 1, 1),
        **dict.fromkeys(["max_pool2d", "avg_pool2d"], (x[None, None], 3, 2, 1)),
        "cast": (x, om.float16),
        "reshape": (x, (-1,)),
        "take": (x, index[0]),
        "topk": (x, 3),
        "nms": (x[:, :4].copy(), x[0], 0.5),
        "sample": (x, x[0] / 2),
        "concatenate": ([x, x],),
        "gather": (x, 1, index),
        "scatter_add": (x, 1, index, x),
    }
    return partial(getattr(library, name), *given.get(name, (x,)))


def product_call(name: str) -> partial:
    x, images = np.ones((64, 64), np.float32), np.ones((8,) * 4, np.float32)
    given = {
        **dict.fromkeys(["conv2d_nchw", "conv2d_nhwc"], (images, images, x[0])),
        "int8_linear": (x.astype(np.int8),) * 2,
        "syrk": (x,),
    }
    return partial(getattr(plain_products, name), *given.get(name, (x, x)))


def workload_call(tool: str, name: str) -> partial:
    workload = WORKLOADS[name]
    inputs = [] if workload.shape is None else [np.ones([8] * len(workload.shape), np.float32)]
    if tool == "opsmith":
        return partial(workload.ours, *inputs) if inputs else partial(mandelbrot, *arguments(8, 8))
    from benchmarks import numba_plain

    out = workload.reference(*inputs) if inputs else np.empty((8, 8), np.int32)
    kernel = getattr(numba_plain, name)
    kernel.enable_caching()
    return partial(kernel, *inputs, out)


def main(tool: str, name: str) -> None:
    kinds = {"library": library_call, "product": product_call}
    call = kinds[tool](name) if tool in kinds else workload_call(tool, name)
    started = time.perf_counter()
    call()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
