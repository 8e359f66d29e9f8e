"""A pytest plugin for the programs that `make test` cannot install without root.

A test that lacks one is skipped, unless REQUIRE_PROGRAMS is set, as it is in CI.
It is imported before pytest takes it as a plugin, so it is marked PYTEST_DONT_REWRITE.
"""

import os
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from opsmith.profiler.simulation import mca
from opsmith.runtime import opencl

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
# Debian's Chromium leaves its trace viewer out, and Go's sources have a copy.
TRACE_VIEWER = Path("/usr/share/go/src/cmd/trace/static")


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def _has_llvm_mca():
    """Earlier releases lack some of the CPUs that the tests simulate."""
    try:
        return mca._version(mca.program()) >= mca._PREFERRED
    except RuntimeError:
        return False


@cache
def _opencl_error():
    try:
        opencl.find_devices()
    except RuntimeError as error:
        return str(error)
    return None


# Each has a test of whether it is here, and the Debian package that brings it.
_PROGRAMS = {
    "chromium": (chromium, "chromium"),
    "llvm-mca": (_has_llvm_mca, "llvm-19"),
    "oclgrind": (OCLGRIND.exists, "oclgrind"),
    "an OpenCL driver": (lambda: not _opencl_error(), "pocl-opencl-icd"),
    "the trace viewer": (TRACE_VIEWER.exists, "golang-src"),
    "valgrind": (lambda: shutil.which("valgrind"), "valgrind"),
}


def need(name):
    is_here, package = _PROGRAMS[name]
    if not is_here():
        reason = f"needs {name}, from Debian's {package}"
        if os.environ.get("REQUIRE_PROGRAMS"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            need(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Any test may ask for OpenCL. Opsmith's own error for a missing driver then skips it."""
    try:
        return (yield)
    except Exception as error:
        said = f"{error} {getattr(error, 'stderr', '')}"
        if _opencl_error() and _opencl_error() in said:
            need("an OpenCL driver")
        raise


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in sorted(reasons.items()):
        terminalreporter.line(f"{count} skipped: {reason.removeprefix('Skipped: ')}", yellow=True)
