"""om.tensor and om.Stream. Nothing is timed: a gate holds a stream until the test opens it."""

import gc
import inspect
import pickle
import subprocess
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
import torch
from support.operators import ADD_ONE, DTYPES, add_one, assert_equal, copy

import opsmith as om
from opsmith import library


@om.op
def wait_for(flag: om.MutableTensor):
    while om.atomic_add(flag, 0, 0) == 0:
        pass


@contextmanager
def held(stream, seconds=0.0):
    """Nothing that is queued inside this runs until that long after its end."""
    flag = om.tensor(np.zeros(1, np.int32))
    memory = flag.numpy()
    wait_for(flag, stream=stream)
    try:
        yield stream
    finally:
        threading.Timer(seconds, memory.fill, [1]).start()


def failing(stream, index):
    return library.gather(om.tensor([1.0]), 0, om.tensor([index]), stream=stream)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_tensor_is_a_contiguous_copy(dtype):
    source = np.arange(6).astype(dtype).reshape(2, 3).T[::-1]
    x = om.tensor(source)
    assert isinstance(x, om.Tensor)
    assert (x.shape, x.ndim, x.size, x.dtype, x.device) == ((3, 2), 2, 6, dtype, "cpu")
    assert not np.shares_memory(x.numpy(), source)
    for same in x, copy(x), om.tensor(x), pickle.loads(pickle.dumps(x)):
        assert_equal(same.numpy(), source)
    assert x.to("CPU") is x
    assert om.tensor(source[0, 0]) and not om.tensor(source[-1, 0])


def test_dlpack_shares_memory_and_outlives_the_tensor():
    x = om.tensor(np.ones(3, ml_dtypes.bfloat16))
    shared = torch.from_dlpack(x)
    add_one(x, out=x)
    del x
    gc.collect()
    om.tensor(np.zeros(3, np.int16))
    assert torch.equal(shared, torch.full((3,), 2, dtype=torch.bfloat16))
    assert om.tensor(torch.arange(3)).numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: om.tensor(0) == 0, TypeError, "cannot be compared"),
        (lambda: om.tensor(["a"]), TypeError, "om.tensor: the array"),
        (lambda: om.tensor([1], "tpu"), ValueError, "om.tensor: device= must be"),
        (lambda: om.Stream("cpu:1"), ValueError, "om.Stream: the device must be"),
        (lambda: add_one(om.tensor([1]), stream=1), TypeError, "stream= must be an om.Stream"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_call_returns_before_its_launch_runs_and_keeps_its_tensors():
    x = om.tensor(np.arange(1000))
    memory = x.numpy()
    with held(om.Stream()) as stream:
        add_one(x, out=x, stream=stream)
        y = add_one(add_one(om.tensor(np.arange(1000)), stream=stream), stream=stream)
        assert (y.shape, memory[0]) == ((1000,), 0)
        del stream
        gc.collect()
        for _ in range(4):
            om.tensor(np.full(1000, -1))
    assert_equal(y.numpy(), np.arange(2, 1002))
    assert memory[0] == 1


READERS = {
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "DLPack": np.from_dlpack,
    "om.tensor": lambda x: om.tensor(x).numpy(),
    "a call with no stream": lambda x: copy(x).numpy(),
    "a call with an array": lambda x: library.add(np.zeros(3, np.int64), x),
    "another stream": lambda x: copy(x, stream=om.Stream()).numpy(),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_reading_waits_for_the_write(read):
    x = om.tensor([1, 2, 3])
    read(x)
    with held(om.Stream(), 0.05) as stream:
        add_one(x, out=x, stream=stream)
    assert read(x).tolist() == [2, 3, 4]


WRITERS = {
    "numpy": lambda x: x.numpy().fill(7),
    "no stream": lambda x: copy(om.tensor([7]), out=x),
    "an array": lambda x: copy(np.array([7]), out=x),
    "another stream": lambda x: copy(om.tensor([7]), out=x, stream=om.Stream()),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_writing_waits_for_reads_and_writes(write):
    write(om.tensor([1]))
    read, written = om.tensor([1]), om.tensor([1])
    for x in read, written:
        with held(om.Stream(), 0.05) as stream:
            result = add_one(x, out=x if x is written else None, stream=stream)
        write(x)
        assert x.numpy() == 7
        assert result.numpy() == (7 if x is written else 2)


@pytest.mark.parametrize("seed", range(3))
def test_any_mixture_of_streams_gives_what_running_in_order_does(seed):
    chance = np.random.default_rng(seed)
    streams = [None, om.Stream(), om.Stream(), om.Stream()]
    expected = list(chance.integers(100, size=(6, 20_000)))
    tensors = list(map(om.tensor, expected))
    for a, b, to, way in chance.integers(6, size=(1500, 4)):
        stream = streams[chance.integers(way > 0, 4)]
        out = tensors[to] if way % 2 else None
        tensors[to] = library.add(tensors[a], tensors[b], out=out, stream=stream)
        expected[to] = expected[a] + expected[b]
    assert_equal(np.array(tensors), expected)


def test_an_input_that_is_also_written_is_seen_as_it_was():
    x, order = om.tensor([1, 2, 3]), om.tensor([2, 1, 0])
    with held(om.Stream()) as stream:
        add_one(x, out=x, stream=stream)
        library.gather(x, 0, order, out=x, stream=stream)
    assert x.numpy().tolist() == [4, 3, 2]


def test_the_queue_is_bounded():
    x, stream, queued = om.tensor([0]), om.Stream(), []

    def produce():
        for _ in range(3000):
            queued.append(add_one(x, out=x, stream=stream))

    with held(stream):
        (producer := threading.Thread(target=produce)).start()
        while len(queued) < 1023:
            producer.join(0.01)
        producer.join(0.05)
        assert len(queued) == 1023
    producer.join()
    assert x.numpy() == 3000


def test_threads_share_a_stream():
    stream = om.Stream()

    def count(start):
        x = om.tensor([start])
        for _ in range(2000):
            x = add_one(x, stream=stream)
        return x.numpy()[0] - start

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [2000] * 4


def test_arrays_and_the_interpreter_are_synchronous(monkeypatch):
    with held(om.Stream()) as stream:
        assert add_one(np.ones(1), stream=stream).tolist() == [2]
        monkeypatch.setenv("OPSMITH_INTERPRET", "1")
        assert add_one(om.tensor([1]), stream=stream).numpy().tolist() == [2]


def test_a_call_with_no_tensors():
    @om.op
    def sevens(n: int):
        return om.full(n, 7, om.int8)

    with held(om.Stream()) as stream:
        result = sevens(2, stream=stream)
    assert result.numpy().tolist() == [7, 7]


def test_an_error_names_its_call_and_spoils_only_what_depends_on_it():
    stream, other = om.Stream(), om.Stream()
    bad = library.gather(om.tensor([1.0]), 0, om.tensor([9]), stream=stream)
    where = f"in gather, called at {__file__}:{inspect.currentframe().f_lineno - 1}"
    worse, fine = add_one(bad, stream=other), add_one(om.tensor([1.0]), stream=stream)
    assert fine.numpy() == 2
    with pytest.raises(IndexError, match=where):
        stream.synchronize()
    for read in READERS.values():
        with pytest.raises(IndexError, match=where):
            read(worse)
    stream.synchronize()
    other.synchronize()


@pytest.mark.parametrize("write", [*WRITERS][1:])
def test_overwriting_mends_a_failed_result(write):
    bad = library.gather(om.tensor([1]), 0, om.tensor([9]), stream=om.Stream())
    with pytest.raises(IndexError):
        bad.numpy()
    WRITERS[write](bad)
    assert bad.numpy() == 7


def test_several_errors_are_all_told():
    stream = om.Stream()
    for index in range(5, 8):
        failing(stream, index)
    with pytest.raises(IndexError, match="index 5") as raised:
        stream.synchronize()
    assert ["index 6" in raised.value.__notes__[0], len(raised.value.__notes__)] == [True, 2]


def test_exit_waits_and_prints_what_nothing_raised(script):
    program = script("""
        from opsmith import library
        x = om.tensor(np.ones((500, 500)))
        for _ in range(5):
            x = library.matmul(x, x, stream=om.Stream())
        library.gather(x, 0, om.tensor([[999]]), stream=om.Stream())
    """)
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "nothing waited for it" in done.stderr
    assert "IndexError: index 999" in done.stderr


def test_a_forked_child_goes_on_using_a_stream(script, run):
    body = """
        import os
        x, stream = om.tensor(np.zeros(1 << 18)), om.Stream()
        for _ in range(500):
            x = add_one(x, stream=stream)
        child = os.fork()
        if child:
            os.wait()
        print(add_one(x, stream=stream).numpy().min())
    """
    assert run(script(ADD_ONE + textwrap.dedent(body))) == "501.0\n501.0"


def test_ctrl_c_cancels_what_is_waited_for(script, interrupt):
    body = """
        import threading
        flag, stream, other = om.tensor([0]), om.Stream(), om.Stream()
        wait_for(flag, stream=other)
        result = add_one(flag, stream=stream)
        threading.Timer(0.2, print, ["running"], {"flush": True}).start()
        try:
            stream.synchronize()
        except KeyboardInterrupt:
            print(add_one(om.tensor([1]), stream=stream).numpy())
        try:
            result.numpy()
        except RuntimeError as error:
            print("cancelled" in str(error))
    """
    program = script(ADD_ONE + inspect.getsource(wait_for.__wrapped__) + textwrap.dedent(body))
    assert interrupt(program) == "[2]\nTrue\n"
