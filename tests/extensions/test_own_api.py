"""Operators written with opsmith/extension.h."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import opsmith as om

GRID = np.arange(24.0).reshape(4, 6)
VIEWS = {
    "contiguous": lambda a: a,
    "columns": lambda a: a[:, 2:],
    "reversed": lambda a: a[::-1, ::-2],
    "transposed": lambda a: a.T,
    "empty": lambda a: a[:0],
    "rank 0": lambda a: a[1, 2, ...],
}
views = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@pytest.fixture(scope="module")
def ops(builder):
    return builder("own").load()


def test_functions_are_operators_with_signatures(ops):
    assert isinstance(ops.axpy, om.Operator)
    assert (ops.__doc__, ops.axpy.__doc__) == ("For the tests.", "a * x + y")
    assert str(inspect.signature(ops.axpy)) == "(x, y=None, *, a=2.0)"
    assert str(inspect.signature(ops.add_to)) == "(arg0, arg1)"
    assert ops.sorted_squares.infer(om.TensorType(om.float64, (1 << 20, 1 << 20))) == [
        om.TensorType(om.float64, (1 << 40,)),
        om.TensorType(om.float64, ()),
    ]
    with pytest.raises(TypeError, match="not written in Python"):
        ops.axpy.explain(GRID)
    assert pickle.loads(pickle.dumps(ops.axpy))(GRID, GRID).tolist() == (3 * GRID).tolist()


def test_awkward_shapes_strides_and_values(ops):
    om.testing.check_op(ops.axpy, lambda x, y: 2 * x + y, GRID, GRID + 1)


def test_optional_tensors_defaults_and_keywords(ops):
    assert_array_equal(ops.axpy(GRID), 2 * GRID)
    assert_array_equal(ops.axpy(a=3, y=GRID, x=GRID), 4 * GRID)
    assert_array_equal(ops.axpy(GRID, None, a=np.float32(0.5)), GRID / 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_as_numpy_does(ops, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        expected = (every.astype(np.float32) * 0.75).astype(dtype).astype(np.float32)
        assert_array_equal(ops.axpy(every, a=0.75).astype(np.float32), expected)


def test_results_are_of_the_first_tensors_kind(ops):
    assert torch.equal(ops.axpy(torch.ones(3), np.ones(3, np.float32)), torch.full((3,), 3.0))
    assert ops.axpy(om.tensor([1.0])).numpy().tolist() == [2.0]


def test_numbers(ops):
    given = True, -128, 65535, -(2**53), 0.1, 0.1, 1
    assert ops.numbers(*given).tolist() == [1, -128, 65535, -(2**53), np.float32(0.1), 0.1, 1]
    numpy_given = np.True_, np.int64(3), np.uint8(4), np.int32(5), 6, np.float16(7), 0
    assert ops.numbers(*numpy_given).tolist() == [1, 3, 4, 5, 6, 7, 0]
    scalars = [ops.scalar(s).tolist() for s in (True, 3, 2.5, 1 + 2j, np.float32(4))]
    assert scalars == [[0, 1, 0], [4, 3, 0], [12, 2.5, 0], [14, 1, 2], [12, 4, 0]]


def test_strings_and_lists(ops):
    def texts(*args, **keywords):
        return bytes(ops.bytes(*args, **keywords).astype(np.uint8)).decode()

    assert texts() == "a|default|"
    assert texts(lambda_=("", "12345678", "é\0x")) == "|12345678|é\0x|"
    assert ops.flatten([[1, None], [], range(2), np.array([7])]).tolist() == [1, -1, 0, 1, 7]


@pytest.mark.parametrize("dtype", [om.int16, np.int16, np.dtype("i2"), torch.int16, "int16"])
def test_dtypes(ops, dtype):
    assert_array_equal(ops.zeros([2, 3], dtype), np.zeros((2, 3), np.int16), strict=True)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda o: o.axpy(), TypeError, "missing a required argument: 'x'"),
        (lambda o: o.axpy(GRID, GRID, 2), TypeError, "too many positional"),
        (lambda o: o.axpy(GRID, x=GRID), TypeError, "multiple values for argument 'x'"),
        (lambda o: o.axpy(GRID, b=1), TypeError, "unexpected keyword argument 'b'"),
        (lambda o: o.axpy(None), TypeError, "axpy: `x` must be a tensor"),
        (lambda o: o.axpy(GRID, a="2"), TypeError, "`a` must be a float"),
        (lambda o: o.axpy(GRID, GRID.T), ValueError, r"axpy: y is \(6, 4\)"),
        (lambda o: o.axpy(GRID.astype(int)), TypeError, "int64"),
        (lambda o: o.axpy(GRID, device="ascend"), ValueError, "runs on cpu"),
        (lambda o: o.numbers(True, 128, 0, 0, 0, 0, 0), ValueError, "`arg1`.*int8"),
        (lambda o: o.numbers(True, 0, -1, 0, 0, 0, 0), ValueError, "`arg2`.*uint16"),
        (lambda o: o.numbers(True, 0, 0, 1.5, 0, 0, 0), TypeError, "`arg3` must be an int"),
        (lambda o: o.bytes("text"), TypeError, "a list of strs"),
        (lambda o: o.bytes(["\ud800"]), ValueError, "not valid text"),
        (lambda o: o.flatten([[1], [2, "3"]]), TypeError, r"`arg0\[1\]\[1\]`"),
        (lambda o: o.zeros([1], "float7"), TypeError, "a dtype"),
        (lambda o: o.zeros([1] * 17, "int8"), ValueError, "up to 16 axes"),
        (lambda o: o.zeros([1 << 47], "int8"), MemoryError, None),
        (lambda o: o.reshape(GRID, [5, -1]), ValueError, r"cannot reshape \(4, 6\) to \(5, -1\)"),
    ],
)
def test_bad_arguments(ops, call, kind, message):
    with pytest.raises(kind, match=message):
        call(ops)


@views
def test_several_runners_and_workspace(ops, view):
    x = view(GRID - 7)
    squares, total = ops.sorted_squares(x)
    assert_array_equal(squares, np.sort(x * x, axis=None), strict=True)
    assert total == (x * x).sum()


def test_runners_of_both_kinds_in_one_function(ops):
    x = GRID[:, ::2] / 10
    assert_allclose(ops.softmax_of_reversed(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-14)


@views
def test_strides_are_seen_only_if_asked_for(ops, view):
    x = view(GRID)
    address, *strides = ops.address_and_strides(x, True)
    assert address == x.ctypes.data
    if x.size:
        assert strides == [stride // 8 for stride in x.strides]
    address, *strides = ops.address_and_strides(x, False)
    assert (address == x.ctypes.data) == x.flags.c_contiguous
    if x.size:
        assert strides == [stride // 8 for stride in x.copy().strides]


@views
def test_an_updated_argument_is_the_callers_own(ops, view):
    memory, expected = GRID.copy(), GRID.copy()
    total = view(memory)
    view(expected)[...] += np.flip(view(GRID))
    assert ops.add_to(total, view(GRID)) is total
    assert_array_equal(memory, expected)
    view(expected)[...] = 0
    assert ops.clear(total) is None
    assert_array_equal(memory, expected)


@views
def test_out_with_any_strides(ops, view):
    memory, expected = np.zeros((4, 6)), np.zeros((4, 6))
    out = view(memory)
    view(expected)[...] = np.flip(view(GRID))
    assert ops.reversed(view(GRID), out=out) is out
    assert_array_equal(memory, expected)


def test_overlap_is_as_if_there_were_none(ops):
    x = np.arange(5.0)
    ops.reversed(x, out=x)
    assert x.tolist() == [4, 3, 2, 1, 0]
    ops.reversed(x[:-1], out=x[1:])
    assert x.tolist() == [4, 1, 2, 3, 4]
    assert ops.add_to(x, x).tolist() == [8, 4, 4, 4, 8]
    stored = om.tensor(np.arange(4.0))
    assert ops.add_to(stored, stored, stream=om.Stream()).numpy().tolist() == [3] * 4


def test_misaligned_memory_is_updated(ops):
    x = np.zeros(33, np.uint8)[1:].view(np.float64)
    assert ops.add_to(x, np.arange(4.0)) is x
    assert x.tolist() == [3, 2, 1, 0]


def test_what_cannot_be_written_is_left_alone(ops):
    x = np.ones(4)
    x.flags.writeable = False
    for call in (lambda: ops.add_to(x, x), lambda: ops.clear(x), lambda: ops.axpy(x, out=x)):
        with pytest.raises(ValueError, match="must be writable"):
            call()
    assert x.tolist() == [1] * 4
    with pytest.raises(ValueError, match="overlaps itself"):
        ops.add_to(np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,)), x)
    with pytest.raises(ValueError, match=r"out= must have shape \(4,\), got \(3,\)"):
        ops.reversed(x, out=np.ones(3))
    with pytest.raises(TypeError, match="out= must have dtype float64"):
        ops.reversed(x, out=np.ones(4, np.float32))
    with pytest.raises(ValueError, match="out= needs 2 tensors"):
        ops.sorted_squares(x, out=np.ones(4))


@views
def test_results_never_share_memory(ops, view):
    x = view(GRID)
    results = *ops.twice(x), ops.reshape(x, [x.size])
    for got, expected in zip(results, [np.flip(x), np.flip(x), x, x.ravel()], strict=True):
        assert_array_equal(got, expected, strict=True)
        assert not any(np.shares_memory(got, other) for other in (x, *results) if other is not got)


@pytest.mark.parametrize("count", [0, 1, 70])
def test_a_list_of_tensors_gives_a_tuple(ops, count):
    results = ops.reverse_each([np.arange(float(k)) for k in range(count)])
    assert type(results) is tuple
    assert [r.tolist() for r in results] == [list(range(k))[::-1] for k in range(count)]


@pytest.mark.parametrize(("count", "grain"), [(0, 1), (5, 10), (1000, 7), (100_000, 1), (9, -3)])
def test_parallel_for_covers_its_range(ops, count, grain):
    starts = ops.ranges(count, grain)
    firsts, lengths = np.unique(starts, return_counts=True)
    assert_array_equal(firsts, np.cumsum(lengths) - lengths)
    assert len(firsts) <= 1024
    assert (lengths[:-1] >= grain).all()


def test_many_threads_call_at_once(ops):
    def work(k):
        x = np.full(k * 997 % 30_000, float(k))
        return (ops.axpy(x, x) == 3 * k).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(300)))


THROWN = {
    "type": (TypeError, "by type"),
    "argument": (ValueError, "by argument"),
    "range": (IndexError, "by range"),
    "memory": (MemoryError, "out of memory"),
    "runtime": (RuntimeError, "by runtime . é"),
    "other": (RuntimeError, "it threw something"),
}


@pytest.mark.parametrize("stage", ["plan", "launch", "worker"])
@pytest.mark.parametrize("thrown", THROWN)
def test_that_very_call_raises(ops, stage, thrown):
    kind, message = THROWN[thrown]
    with pytest.raises(kind, match=f"^fails: {message}"):
        ops.fails(GRID, stage, thrown)
    assert_array_equal(ops.axpy(GRID), 2 * GRID)


def test_a_stream_raises_at_its_next_wait(ops):
    stream, x = om.Stream(), om.tensor(GRID)
    with pytest.raises(IndexError, match="by range"):
        ops.fails(x, "plan", "range", stream=stream)
    ops.fails(x, "worker", "range", stream=stream)
    line = inspect.currentframe().f_lineno - 1
    later = ops.axpy(x, stream=stream)
    with pytest.raises(IndexError, match=rf"by range\n  in fails, called at {__file__}:{line}$"):
        stream.synchronize()
    assert_array_equal(later.numpy(), 2 * GRID)


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("data in plan", RuntimeError, "no data until launch"),
        ("unwritten", RuntimeError, "no runner writes"),
        ("only read", RuntimeError, "no runner writes"),
        ("undefined", ValueError, "undefined"),
        ("negative size", ValueError, r"got shape \(2, -1\)"),
        ("axis", IndexError, r"axis 5 is out of range for shape \(4, 6\)"),
        ("by reference", RuntimeError, "capture its tensors by value"),
        ("kept", RuntimeError, "kept from another call"),
        ("write an input", RuntimeError, "not among its runner's outputs"),
        ("unlisted", RuntimeError, "not among its runner's tensors"),
        ("dtype", TypeError, "expected a tensor of int8, got float64"),
        ("allocate in launch", RuntimeError, "not in launch"),
    ],
)
def test_mistakes_in_the_source_are_errors(ops, how, kind, message):
    ops.misuse(GRID, "keep")
    with pytest.raises(kind, match=message):
        ops.misuse(GRID, how)


def test_a_runner_that_only_checks_leaves_its_input_sound(ops):
    stream, x = om.Stream(), om.tensor(GRID)
    ops.check(x, stream=stream)
    with pytest.raises(IndexError, match="by range"):
        stream.synchronize()
    assert_array_equal(x.numpy(), GRID)


def test_an_empty_output_is_not_launched(ops):
    assert ops.fails(np.ones((3, 0)), "launch", "range").shape == (3, 0)


def test_ctrl_c_and_fork(ops, script, interrupt):
    program = script(f"""
        import os, signal, threading
        from opsmith.extensions.builder import load_module

        signal.signal(signal.SIGINT, signal.default_int_handler)
        ops, x = load_module("own", {ops.__file__!r}, "cpu"), np.ones(1 << 20)
        threading.Timer(0.2, print, ["running"], {{"flush": True}}).start()
        try:
            ops.endless(x)
        except KeyboardInterrupt:
            if os.fork() == 0:
                print(ops.axpy(x).sum())
            else:
                os.wait()
    """)
    assert interrupt(program) == "2097152.0\n"
