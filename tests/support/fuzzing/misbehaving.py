"""A check that goes wrong in each way that a worker must report."""

import os
import signal
import threading


def check(seed, folder, device):
    if seed == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == 3:
        threading.Event().wait()
    assert seed != 1, "a wrong answer"
    return "equal"
