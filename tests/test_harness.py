"""What keeps the tests themselves from hanging, and from failing for want of a program."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def tested(tmp_path):
    """Runs a file of tests in the background of a shell, where Ctrl-C is ignored."""

    def tested(text, *flags, **settings):
        (tmp_path / "test_it.py").write_text(text)
        plugins = "-ptimeout", "-psupport.programs", "-psupport.time_limits"
        command = [sys.executable, "-m", "pytest", "-q", *plugins, *flags]
        settings |= {
            "PYTHONPATH": str(Path(__file__).parent),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        done = subprocess.run(
            ["/bin/sh", "-c", '"$@" & wait $!', "sh", *command],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        return done.returncode, done.stdout + done.stderr

    return tested


def test_children_get_ctrl_c_and_a_hang_in_native_code_ends(tested):
    text = """
import ctypes, pytest, subprocess

def test_ctrl_c():
    assert subprocess.run(["/bin/sh", "-c", "kill -INT $$"]).returncode == -2

@pytest.mark.timeout(0.1)
def test_deadlock_that_holds_the_gil():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""
    status, printed = tested(text)
    assert status and printed.startswith(".") and "in test_deadlock_that_holds_the_gil" in printed


@pytest.mark.parametrize(("required", "status"), [("", 0), ("1", 1)])
def test_a_missing_program_is_named(tested, required, status):
    text = "from support.programs import need\ndef test_it():\n    need('valgrind')"
    found, printed = tested(text, PATH="", REQUIRE_PROGRAMS=required)
    assert found == status and "needs valgrind" in printed
