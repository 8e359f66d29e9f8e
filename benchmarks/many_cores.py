"""What the simulator predicts for products on many cores. As a program, it launches each once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import plain_products as plain
from benchmarks.comparison import Call
from benchmarks.page import Row, duration
from benchmarks.predictions import launch_each, predicted
from opsmith import library


def _calls() -> dict[str, Call]:
    def ones(*shape: int) -> np.ndarray:
        return np.ones(shape, np.float32)

    images = ones(1, 64, 56, 56), ones(64, 64, 3, 3), ones(64)
    return {
        "matmul, 1024 cubed": partial(plain.matmul, ones(1024, 1024), ones(1024, 1024)),
        "matmul_sum, 16 x 65536 x 16": partial(plain.matmul_sum, ones(16, 65536), ones(65536, 16)),
        "conv2d NCHW, 56 x 56, 64 to 64": partial(plain.conv2d_nchw, *images),
        "sums of columns, 4096 x 4096": partial(library.sum, ones(4096, 4096), 0),
    }


def speed_ups() -> Iterator[Row]:
    runs = (predicted(__name__, "--soc-version=zen3", "--core-id=0", cores=n) for n in (1, 64))
    for title, *launches in zip(_calls(), *runs, strict=True):
        one, all_ = (launch["figures"]["predicted_duration"]["value"] / 1e6 for launch in launches)
        busy = launches[1]["figures"]["simulated_cores"]["value"]
        yield title, duration(one), duration(all_), str(busy), f"{one / all_:.0f}"


if __name__ == "__main__":
    launch_each(_calls().values())
