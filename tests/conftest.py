import os
import signal
import subprocess
import sys
import textwrap
from itertools import count

import pytest
from support import operators
from support.levels import LEVELS, compiling_for

import opsmith as om


@pytest.fixture(autouse=True, scope="session")
def _clean_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("OPSMITH_", "ASCEND_"))]:
            patch.delenv(name)
        patch.setenv("OPSMITH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def _forget_compiled_code(module):
    for value in [*vars(module).values(), *vars(operators).values()]:
        if isinstance(value, om.Operator):
            value._variants.clear()


@pytest.fixture(params=LEVELS)
def level(request):
    """Runs a test once for each instruction set that this machine has."""
    _forget_compiled_code(request.module)
    with compiling_for(LEVELS[request.param]):
        yield LEVELS[request.param]
    _forget_compiled_code(request.module)


@pytest.fixture(params=[*LEVELS, "interpreter"])
def everywhere(request, monkeypatch):
    """The same, and once more in the interpreter."""
    if request.param == "interpreter":
        monkeypatch.setenv("OPSMITH_INTERPRET", "1")
        yield
        return
    _forget_compiled_code(request.module)
    with compiling_for(LEVELS[request.param]):
        yield
    _forget_compiled_code(request.module)


@pytest.fixture
def script(tmp_path):
    """Writes a program that has `np` and `om`, and gives the command that runs it."""
    numbers = count()

    def write(text):
        path = tmp_path / f"script_{next(numbers)}.py"
        path.write_text("import numpy as np\nimport opsmith as om\n" + textwrap.dedent(text))
        return [sys.executable, str(path)]

    return write


@pytest.fixture
def run():
    """Runs a command, or a script's, with some settings, and gives what it printed."""

    def run(command, *, input=None, cwd=None, **settings):
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        done = subprocess.run(
            command,
            check=False,
            env=environment,
            input=input,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def interrupt():
    """Sends Ctrl-C to a command once it has printed "running", and gives what else it prints."""

    def interrupt(command):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline() == "running\n"
                process.send_signal(signal.SIGINT)
                # No test is timed: these would otherwise run for hours.
                return process.communicate(timeout=60)[0]
            finally:
                process.kill()

    return interrupt
