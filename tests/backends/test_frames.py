"""The stack frames of generated functions, and the large arrays that are kept out of them."""

import re

import numpy as np
import pytest
from support.operators import assert_equal

import opsmith as om
from opsmith import library
from opsmith.backends.cpu import function
from opsmith.compiler import driver


@om.op
def repeated_total(x: om.Tensor, n: int):
    view = om.broadcast_to(x, (n, 2, 3, 8))
    return om.full((), om.sum(view[i] for i in om.foreach(view.shape)), om.int64)


@pytest.mark.cpu
@pytest.mark.parametrize("stack_bytes", [function._STACK_ARRAY_BYTES, 1 << 20])
def test_a_stack_probe_overwrites_no_size(level, monkeypatch, stack_bytes):
    """With the larger allowance, the frame holds the reduction's partial results, and is probed."""
    monkeypatch.setattr(function, "_STACK_ARRAY_BYTES", stack_bytes)
    monkeypatch.setattr(driver, "cached", lambda _key, _name, compile: compile())
    x = np.asfortranarray(np.arange(48, dtype=np.int32).reshape(2, 3, 8))
    if level.is_x86:
        launch = repeated_total.source(x, 2, stage="asm").partition("opsmith_launch:")[2]
        before_branching = re.split(r"\n\s+j[a-z]+\s", launch)[0]
        assert re.search(r"subq\s+\$\d+, %rsp", before_branching)
    assert repeated_total(x, 2) == 2 * x.sum()


def test_a_fused_reduction_of_a_flipped_input():
    types = [om.TensorType(om.float32, [3, "m", 5]), om.TensorType(om.float32, ["p", "q", 5])]
    graph = om.Graph("largest", lambda a, b: library.max(a * b), types)
    a, b = np.random.default_rng(0).random((2, 3, 5, 5), np.float32)
    assert om.InferenceSession("cpu").compile(graph)(a, b[:, ::-1]) == (a * b[:, ::-1]).max()


LARGE_LOCALS = """
import signal, threading

@om.op
def rotated_sums(x: om.Tensor, rounds: int):
    kept = om.local(32768, om.int64)
    for k in range(x.size):
        kept[32767 - k] = x[k]
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        own = om.local(32768, om.int64)
        for k in range(rounds):
            own[(x[i] + k) % 32768] += kept[32767 - i]
        out[i] = om.sum(own[k] for k in range(32768))
    return out, om.full((), om.sum(kept[k] for k in om.foreach(32768)), om.int64)

def is_right(x, rounds):
    each, total = rotated_sums(x, rounds)
    return np.array_equal(each, rounds * x) and total == x.sum()

x = np.arange(100)
is_right(x, 1)
"""


def test_large_local_arrays_need_no_large_stack(script, run):
    on_a_small_stack = """
threading.stack_size(128 << 10)
threading.Thread(target=lambda: print(is_right(x, 3))).start()
"""
    assert run(script(LARGE_LOCALS + on_a_small_stack)) == "True"


def test_a_call_from_a_signal_handler_has_local_arrays_of_its_own(script, run):
    interrupted = """
inner = []
signal.signal(signal.SIGALRM, lambda *_: inner.append(is_right(x[::-1] + 7, 2)))
is_right(x[::-1] + 7, 2)
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
outer = is_right(x, 4_000_000)
signal.setitimer(signal.ITIMER_REAL, 0)
print(outer, all(inner))
"""
    assert run(script(LARGE_LOCALS + interrupted), OPSMITH_NUM_THREADS=1) == "True True"


@om.op
def reversed_rows(x: om.Tensor):
    out = om.empty_like(x)
    for r in om.foreach(x.shape[0]):
        first, second = om.local(3000, x.dtype), om.local(5000, x.dtype)
        for k in range(x.shape[1]):
            first[k], second[k] = x[r, k], 2 * x[r, k]
        for k in range(x.shape[1]):
            out[r, k] = first[x.shape[1] - 1 - k] + second[k] + second[4999]
    return out


@pytest.mark.cpu
def test_arrays_off_the_stack_are_zeroed_and_apart(level):
    x = np.arange(70 * 3000, dtype=np.int32).reshape(70, 3000)
    for _ in range(2):
        assert_equal(reversed_rows(x), x[:, ::-1] + 2 * x)
