import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.operators import ADD_ONE, add_one, reduced

import opsmith as om

THREADS = """
import os
def workers():
    names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
    return names.count("opsmith\\n")
"""


def test_small_work_stays_on_the_calling_thread(script, run):
    program = script(
        ADD_ONE
        + THREADS
        + "for size in (1000, 1 << 20):\n    add_one(np.ones(size))\n    print(workers())"
    )
    assert run(program, OPSMITH_NUM_THREADS=5).split() == ["0", "4"]


@pytest.mark.parametrize(
    ("settings", "workers"),
    [
        ({"OMP_NUM_THREADS": 1}, "0"),
        ({"OMP_NUM_THREADS": "3,2"}, "2"),
        ({"OMP_NUM_THREADS": 1, "OPSMITH_NUM_THREADS": 4}, "3"),
    ],
)
def test_openmps_setting_serves_where_ours_is_unset(script, run, settings, workers):
    program = script(ADD_ONE + THREADS + "add_one(np.ones(1 << 20))\nprint(workers())")
    assert run(program, **settings) == workers


@pytest.mark.parametrize("module", ["opsmith.passes", "llvmlite", "ml_dtypes"])
def test_a_child_forked_during_the_first_compilation_can_compile(script, run, tmp_path, module):
    body = f"""
        import os, signal, sys, threading, time

        @om.op
        def halves(x: om.Tensor):
            return om.full(x.shape, 0.5, om.bfloat16)

        thread = threading.Thread(target=halves, args=(np.ones(1),))
        thread.start()
        while thread.is_alive() and {module!r} not in sys.modules:
            time.sleep(0.0002)
        if not os.fork():
            signal.alarm(60)
            os._exit(int(halves(np.ones((1, 1), np.int8))[0, 0] != 0.5))
        print(os.wait()[1])
    """
    assert run(script(body), OPSMITH_CACHE_DIR=tmp_path) == "0"


def test_the_default_thread_count_follows_affinity(script, run):
    pinned = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert (
        run(script(ADD_ONE + THREADS + pinned + "add_one(np.ones(1 << 20))\nprint(workers())"))
        == "0"
    )


@pytest.mark.parametrize("name", ["OPSMITH_NUM_THREADS", "OPSMITH_INTERPRET", "OPSMITH_DEBUG"])
def test_a_bad_setting_is_an_error(monkeypatch, name):
    monkeypatch.setenv(name, "many")
    with pytest.raises(ValueError, match=f"{name} must be a number .* got 'many'"):
        om.op(add_one.__wrapped__)(np.ones(1))


def test_a_forked_child_can_run_and_compile(script, run):
    body = """
        import multiprocessing, threading
        x = np.ones(1 << 21)

        def keep_busy():
            while True:
                add_one(x)

        def child(size):
            return add_one(x).sum(), add_one(np.ones(size, np.int16)).sum(), workers()

        add_one(x)
        threading.Thread(target=keep_busy, daemon=True).start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(pool.map(child, range(8), 1) == [(2 * x.size, 2 * k, 2) for k in range(8)])
    """
    assert run(script(ADD_ONE + THREADS + textwrap.dedent(body)), OPSMITH_NUM_THREADS=3) == "True"


def test_many_threads_call_and_compile_at_once():
    fresh = om.op(reduced.__wrapped__)

    def work(number):
        x = np.full((number * 997 % 3000 + 1, 200), number, [np.int32, np.int64][number % 2])
        return (fresh(om.sum, om.int64, x, 0) == number * len(x)).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200)))


def test_long_work_releases_the_gil():
    @om.op
    def wait_for(flags: om.MutableTensor):
        om.atomic_add(flags, 0, 1)
        while om.atomic_add(flags, 1, 0) == 0:
            pass

    flags = np.zeros(2, np.int64)
    waiter = threading.Thread(target=wait_for, args=(flags,), daemon=True)
    waiter.start()
    while not flags[0]:
        assert waiter.is_alive()
    flags[1] = 1
    waiter.join()
    assert flags.tolist() == [1, 1]


ENDLESS = {
    "one lane": "for i in om.foreach(x.size):\n    while x[i] < (i == 4999):\n        pass",
    "a sequential loop": "for k in range(n):\n    x[0] = x[0] * 0.5 + k",
    "a reduction": "x[0] = om.sum(om.sin(k) for k in om.foreach(n))",
    "short loops": "for a in range(60 if n > 1 else 1):\n"
    + "".join(f"{' ' * depth}for _ in range(60 if n > 1 else 1):\n" for depth in range(1, 7))
    + "       x[0] += 1",
    "short launches": "for k in range(n):\n    for i in om.foreach(x.size):\n        x[i] += k",
    "plan": "m = 1\nwhile m != n:\n    m = m * 3 % 1000\nreturn om.empty(m, x.dtype)",
}


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_interrupts_and_the_next_call_works(script, interrupt, body):
    program = script(
        "@om.op\ndef endless(x: om.MutableTensor, n: int):\n"
        + textwrap.indent(body, "    ")
        + ADD_ONE
        + textwrap.dedent("""
            import threading
            endless(np.ones(5000), 1)
            threading.Timer(0.2, print, ["running"], {"flush": True}).start()
            try:
                endless(np.zeros(5000), 1 << 62)
            except KeyboardInterrupt:
                print(add_one(np.ones(1 << 20)).sum())
        """)
    )
    assert interrupt(program) == "2097152.0\n"


def test_a_signal_handler_that_returns_does_not_cancel(script, run):
    program = script("""
        import signal

        @om.op
        def wait_for(flag: om.MutableTensor):
            while om.atomic_add(flag, 0, 0) == 0:
                pass
            return om.full((), 7, om.int32)

        flag = np.zeros(1, np.int32)
        wait_for(flag + 1)
        signal.signal(signal.SIGALRM, lambda *_: flag.fill(1))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        print(wait_for(flag))
    """)
    assert run(program) == "7"


def test_importing_loads_no_heavy_library(run):
    check = (
        "import sys, opsmith; print({'llvmlite', 'ml_dtypes', 'torch', 'rich'} & set(sys.modules))"
    )
    assert run([sys.executable, "-c", check]) == "set()"
