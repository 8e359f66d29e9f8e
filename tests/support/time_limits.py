"""A pytest plugin that keeps a test from hanging for good."""

import faulthandler
import os
import signal
import sys

import pytest

_STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[_STDERR] = os.dup(sys.__stderr__.fileno())  # tests' output is captured later
    # A background job ignores Ctrl-C, and its children would too. A handler is not inherited.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_timeout_set_timer(item, settings):
    """pytest-timeout acts only when Python runs. If native code never lets it, the process ends."""
    stderr = item.config.stash[_STDERR]
    faulthandler.dump_traceback_later(1.1 * settings.timeout + 1, exit=True, file=stderr)


@pytest.hookimpl(tryfirst=True)
def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()
