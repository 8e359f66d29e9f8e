"""The costs of C++ operators, aclnn operators and streams."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi.cpp

import opsmith as om
from benchmarks.comparison import Comparison, timed
from benchmarks.costs import resident_bytes
from opsmith import library
from opsmith.runtime.timing import Sample

HERE = Path(__file__).parent
ARG_MIN = HERE.parent / "examples" / "aclnn" / "arg_min.cpp"
ADD = """aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor *self, const aclTensor *other,
    const aclScalar *alpha, aclTensor *out, uint64_t *workspaceSize, aclOpExecutor **executor);"""

_LAUNCHES, _LAUNCH_SECONDS = 1000, 100e-6


def _operators() -> tuple[Any, Any, om.Operator]:
    return (
        om.CustomOpBuilder("benchmark", HERE / "operators.cpp").load(),
        om.CustomOpBuilder("benchmark_aclnn", ARG_MIN).load(),
        om.aclnn.bind(ADD, outputs={"out": lambda self: self}),
    )


def _seconds(function: Callable[[], Any]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def builds() -> Iterator[Comparison]:
    def one_round() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            ours = om.CustomOpBuilder("cold", ARG_MIN, build_dir=folder).load
            source = str(HERE / "tvm_arg_min.cpp")
            theirs = partial(tvm_ffi.cpp.load, "cold", sources=source, build_directory=folder)
            return [_seconds(function) for function in (ours, theirs, ours, theirs)]

    cold, their_cold, warm, their_warm = map(
        statistics.median, zip(*(one_round() for _ in range(5)), strict=True)
    )
    yield Comparison("building arg_min.cpp", Sample(cold), Sample(their_cold), 1)
    yield Comparison("loading it again", Sample(warm), Sample(their_warm), 1)


def small_calls() -> Iterator[Comparison]:
    cpp, aclnn, add = _operators()
    x = np.ones(16, np.float32)
    for title, ours, target in [
        ("C++ add_one", partial(cpp.add_one, x), 2),
        ("aclnnArgMin from arg_min.cpp, on a cache hit", partial(aclnn.arg_min, x, 0, False), 4),
        ("aclnnAdd from `bind`, on a cache hit", partial(add, x, x, 1), 4),
    ]:
        yield Comparison(title, *timed(ours, partial(np.add, x, x), seconds=1), target)


@om.op
def _iterate(x: om.Tensor, steps: int):
    out, value = om.empty((), x.dtype), x[0]
    for _ in range(steps):
        value = 1 + 1 / value
    out[()] = value
    return out


def _python_work(steps: int) -> None:
    total = 0
    for k in range(steps):
        total += k


def _size_for_a_launch(work: Callable[[int], Callable[[], Any]], size: int) -> int:
    for _ in range(3):
        size = round(size * _LAUNCH_SECONDS / om.testing.benchmark(work(size), seconds=0.1).median)
    return size


def _pipeline(title: str, call: Callable[[int], partial[Any]], size: int) -> Comparison:
    launch, stream = call(_size_for_a_launch(call, size)), om.Stream()
    steps = _size_for_a_launch(lambda n: partial(_python_work, n), 3000)

    def run(**keywords: Any) -> None:
        for _ in range(_LAUNCHES):
            launch(**keywords)
            _python_work(steps)
        stream.synchronize()

    return Comparison(title, *timed(partial(run, stream=stream), run, seconds=4), 0.65)


def pipelines() -> Iterator[Comparison]:
    x, iterate = om.tensor(np.ones(1, np.float32)), _operators()[0].iterate
    yield _pipeline("a C++ operator on one thread", lambda n: partial(iterate, x, n), 20_000)
    yield _pipeline("a Python operator on one thread", lambda n: partial(_iterate, x, n), 20_000)
    yield _pipeline(
        "library.gelu, on every core",
        lambda n: partial(library.gelu, om.tensor(np.ones(n, np.float32))),
        100_000,
    )


def memory() -> Iterator[tuple[str, str]]:
    cpp, aclnn, add = _operators()
    arrays = [np.ones(size, np.float32) for size in range(1, 2001)]  # more than the caches hold
    tensors, stream = list(map(om.tensor, arrays)), om.Stream()
    calls: dict[str, Callable[[int], Any]] = {
        "C++ add_one": lambda k: cpp.add_one(arrays[k]),
        "aclnnArgMin from arg_min.cpp": lambda k: aclnn.arg_min(arrays[k], 0),
        "aclnnAdd from `bind`": lambda k: add(arrays[k], arrays[k], 1),
        "aclnnArgMin on a stream": lambda k: aclnn.arg_min(tensors[k], 0, stream=stream),
    }
    for title, call in calls.items():
        for count in (50_000, 1_000_000):
            before = resident_bytes()
            for k in range(count):
                call(k % len(arrays))
            stream.synchronize()
        yield title, f"{(resident_bytes() - before) // 1024} KiB"
