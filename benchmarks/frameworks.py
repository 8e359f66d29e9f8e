"""What an operator costs inside each framework. As a program, it prints one function's rows."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

import opsmith as om
from benchmarks import environment
from benchmarks.comparison import Comparison, timed
from examples.add_one import add_one
from opsmith import library
from opsmith.runtime.timing import Sample, median_sample, take_sample

_MINDSPORE = Path(__file__).parent.parent / "build/mindspore/bin/python"
_CALLS, _REPEATS = 20, 64
_OPERATORS = library.softmax, library.gelu
_DATA = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)


def _shared(tensor: Any) -> Any:
    """The direct call reads the framework's memory too, which has smaller pages than NumPy's."""
    return tensor.asnumpy() if hasattr(tensor, "asnumpy") else np.from_dlpack(tensor)


@om.op
def _scaled(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i] * 1.5
    return out


def _call_by_call(name: str, register: Any, array: Any, wait: Any) -> Iterator[Comparison]:
    """Each call reads what has just been written on its own threads, so the caches are alike."""

    def after_their_own(registered: Any, x: Any) -> Sample:
        written = wait(x * 1.5)
        return take_sample(lambda: wait(registered(written)))

    def after_our_own(operator: Any, x: Any) -> Sample:
        return take_sample(partial(operator, _scaled(x)))

    for operator in _OPERATORS:
        registered, x, ours, direct = register(operator), array(_DATA), [], []
        np.testing.assert_array_equal(wait(registered(x)), operator(_DATA))
        shared = _shared(x * 1.5)
        for _ in range(7):  # in the first half of a turn, the others' threads go to sleep
            ours += [after_their_own(registered, x) for _ in range(2 * _CALLS)][_CALLS:]
            direct += [after_our_own(operator, shared) for _ in range(2 * _CALLS)][_CALLS:]
        yield Comparison(f"{operator.name} in {name}", *map(median_sample, (ours, direct)), 1.15)


def _one_by_one(step: Any) -> Any:
    return lambda x: reduce(lambda x, _: step(x), range(_REPEATS), x)


def _in_a_chain(
    name: str, register: Any, array: Any, wait: Any, repeated: Any = _one_by_one
) -> Iterator[Comparison]:
    """Each call reads the result of the one before, so both sides find the same in the caches."""
    x = array(_DATA)
    for operator in _OPERATORS:
        chain, direct = repeated(register(operator)), partial(_one_by_one(operator), _shared(x))
        np.testing.assert_array_equal(_shared(wait(chain(x))), direct())
        times = timed(lambda chain=chain: wait(chain(x)), direct, seconds=1)
        own, theirs = (Sample(t.seconds / _REPEATS, t.faults / _REPEATS) for t in times)
        yield Comparison(f"a chain of {operator.name} in {name}", own, theirs, 1.15)


def _inside_a_graph(
    name: str, register: Any, array: Any, wait: Any, repeated: Any
) -> Iterator[Comparison]:
    """A chain that alternates the framework's operator with ours, less that chain without ours.

    The direct calls form the same chains, so each also reads what has just been written.
    """

    def own(x: Any) -> Any:
        return x * 1.5

    def chain(step: Any) -> Any:
        compiled = repeated(step)
        return lambda: wait(compiled(x))

    def followed_by(ours: Any) -> Any:
        def both(x: Any) -> Any:
            return ours(own(x))

        return both

    def directly(*operators: Any) -> Any:
        return lambda: reduce(lambda x, operator: operator(x), operators * _REPEATS, shared)

    def added(longer: Sample, shorter: Sample) -> Sample:
        return Sample((longer.seconds - shorter.seconds) / _REPEATS, longer.faults / _REPEATS)

    x = array(_DATA)
    shared = _shared(x * 1.5)
    for operator in _OPERATORS:
        rivals = chain(followed_by(register(operator))), chain(own)
        expected = reduce(lambda x, _, ours=operator: ours(own(x)), range(_REPEATS), _DATA)
        np.testing.assert_array_equal(_shared(rivals[0]()), expected)
        times = timed(*rivals, directly(_scaled, operator), directly(_scaled), seconds=2)
        yield Comparison(f"{operator.name} in {name}", added(*times[:2]), added(*times[2:]), 1.15)


def in_pytorch() -> Iterator[Comparison]:
    import torch

    from examples.frameworks.transformer import trainer
    from opsmith.torch import register

    peer = torch.library.custom_op(
        "peer::add_one", partial(add_one), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    x, ours = torch.ones(16), register(add_one)
    assert ours(x).tolist() == peer(x).tolist() == [2] * 16
    times = timed(partial(ours, x), partial(peer, x))
    yield Comparison("add_one on 16 elements, against the same behind `custom_op`", *times, 0.3)
    yield from _in_a_chain("PyTorch", register, torch.from_numpy, lambda x: x)
    yield from _call_by_call("PyTorch", register, torch.from_numpy, lambda x: x)
    steps = trainer(ours=True), trainer(ours=False)
    turns = [list(map(take_sample, steps)) for _ in range(300)]
    times = map(median_sample, zip(*turns, strict=True))
    yield Comparison("the transformer's training step, against the stock model's", *times, 0.9)


def in_jax() -> Iterator[Comparison]:
    import jax

    from opsmith.jax import register

    def repeated(step: Any) -> Any:  # in a loop, or the chain without ours would be fused
        return jax.jit(lambda x: jax.lax.fori_loop(0, _REPEATS, lambda _, y: step(y), x))

    tools = jax.numpy.asarray, jax.block_until_ready
    yield from _in_a_chain("JAX, inside a jit", register, *tools, lambda f: jax.jit(_one_by_one(f)))
    yield from _in_a_chain("JAX, as a jit each", lambda op: jax.jit(register(op)), *tools)
    yield from _inside_a_graph("JAX, inside a jit", register, *tools, repeated)
    yield from _call_by_call("JAX, as a jit of its own", lambda op: jax.jit(register(op)), *tools)


def in_mindspore() -> Iterator[Comparison]:
    import mindspore as ms

    from opsmith.mindspore import register

    def wait(x: Any) -> Any:
        x.asnumpy()  # which shares the memory
        return x

    def repeated(step: Any) -> Any:
        def function(x: Any) -> Any:
            for _ in range(_REPEATS):
                x = step(x)
            return x

        return ms.jit(function)

    yield from _in_a_chain("MindSpore's graph mode", register, ms.Tensor, wait, repeated)
    yield from _in_a_chain("MindSpore's PyNative mode", register, ms.Tensor, wait)
    yield from _inside_a_graph("MindSpore's graph mode", register, ms.Tensor, wait, repeated)
    yield from _call_by_call("MindSpore's PyNative mode", register, ms.Tensor, wait)


def across_ranks() -> Iterator[Comparison]:
    import torch
    import torch.distributed as dist

    from opsmith.distributed import matmul_all_reduce

    def in_turn(product: Any) -> Any:
        dist.all_reduce(out := product(a, b))
        return out

    def together(function: Callable[[], Any]) -> Sample:
        dist.barrier()
        return take_sample(function)

    dist.init_process_group("gloo")
    for m, k, n in (4096, 256, 1024), (2048, 2048, 2048):
        a, b = torch.randn(m, k), torch.randn(k, n)
        rivals = [partial(matmul_all_reduce, a, b)]
        rivals += [partial(in_turn, product) for product in (library.matmul, torch.matmul)]
        torch.testing.assert_close(rivals[0](), rivals[2](), atol=1e-3, rtol=1e-4)
        turns = [list(map(together, rivals)) for _ in range(21)]  # as many on every rank
        ours, *theirs = map(median_sample, zip(*turns, strict=True))
        with tempfile.TemporaryDirectory() as folder:
            with om.profile(output=folder, launch_count=7) as profile:
                for _ in range(7):
                    together(rivals[0])
        hidden = statistics.median(p["figures"]["hidden_share"]["value"] for p in profile.launches)
        title = f"matmul_all_reduce, {m} x {k} x {n}"
        yield Comparison(title, ours, min(theirs), 1.05, (f"{hidden:.0f}%",))
    dist.destroy_process_group()


def _apart(function: Callable[[], Any], *launcher: Any, **settings: str) -> list[Comparison]:
    """In a process of its own, as each framework brings threads."""
    command = [*(launcher or [sys.executable]), "-m", __name__, function.__name__]
    printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    return [
        Comparison(title, Sample(*ours), Sample(*theirs), target, tuple(notes))
        for title, ours, theirs, target, notes in json.loads(printed.splitlines()[-1])
    ]


def in_each() -> list[Comparison]:
    return [*_apart(in_pytorch), *_apart(in_jax), *_apart(in_mindspore, _MINDSPORE)]


def on_two_ranks() -> list[Comparison]:
    flags = "--standalone --local-addr=127.0.0.1 --nproc-per-node=2".split()
    threads = str(max(len(os.sched_getaffinity(0)) // 2, 1))
    launcher = sys.executable, "-m", "torch.distributed.run", *flags
    return _apart(across_ranks, *launcher, OMP_NUM_THREADS=threads, GLOO_SOCKET_IFNAME="lo")


if __name__ == "__main__":
    environment.warm_the_heap(512 << 20)
    rows = list(globals()[sys.argv[1]]())
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(rows))
