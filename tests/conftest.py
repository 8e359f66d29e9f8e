import os
import signal
import subprocess
import sys
import textwrap
import zlib
from contextlib import nullcontext
from itertools import count

import pytest
from support import gpus, operators
from support.extensions import SOURCES
from support.levels import HOST, LEVELS, compiling_for

import opsmith as om

pytest_plugins = ["support.programs", "support.time_limits"]


def _shared_folder(factory, name):
    """All of pytest's workers get the same folder, so that each source is compiled once."""
    base = factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@pytest.fixture(autouse=True, scope="session")
def _clean_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith(("OPSMITH_", "ASCEND_", "OMP_"))
        ]:
            patch.delenv(name)
        patch.setenv("OPSMITH_CACHE_DIR", str(_shared_folder(tmp_path_factory, "cache")))
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        yield


def pytest_addoption(parser):
    parser.addoption("--device", help="run the tests of generated code there; see support/gpus.py")
    parser.addoption("--share", type=int, default=1, help="of those, run one in this many")
    parser.addoption("--all", action="store_true", help="every level, and every sampled case")


def _draw(name, sides):
    return zlib.crc32(name.encode()) % sides


def _levels(metafunc):
    """Unless all are wanted: this machine's own, and another that differs from test to test."""
    others = [name for name in LEVELS if name != HOST.name]
    if metafunc.config.getoption("all") or not others:
        return list(LEVELS)
    return [HOST.name, others[_draw(metafunc.definition.nodeid, len(others))]]


def pytest_generate_tests(metafunc):
    device = metafunc.config.getoption("device")
    for name, extra in ("level", []), ("everywhere", ["interpreter"]):
        if name in metafunc.fixturenames:
            places = [device] if device else [*_levels(metafunc), *extra]
            metafunc.parametrize(name, places, indirect=True)


def pytest_collection_modifyitems(config, items):
    """A test that is marked `gpu` runs only with `--device`, and one marked `cpu` only without."""
    device, share = config.getoption("device"), config.getoption("share")

    def is_wanted(item):
        sampled = item.get_closest_marker("sampled")
        if sampled and not config.getoption("all") and _draw(item.name, *sampled.args):
            return False
        if marker := item.get_closest_marker("gpu"):
            return bool(device) and marker.args in [(), (device.partition(":")[0],)]
        if not device:
            return True
        is_portable = {"level", "everywhere", "portable"} & set(item.fixturenames)
        is_drawn = _draw(item.nodeid, share) == 0
        return is_portable and is_drawn and not item.get_closest_marker("cpu")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, scope="session")
def device(request, _clean_settings, tmp_path_factory):
    name = request.config.getoption("device")
    return gpus.prepare(name, tmp_path_factory.mktemp("device")) if name else "cpu"


@pytest.fixture(autouse=True)
def _no_complaints(device):
    with gpus.without_complaints():
        yield


def _forget_compiled_code(module):
    for value in [*vars(module).values(), *vars(operators).values()]:
        if isinstance(value, om.Operator):
            value._variants.clear()


@pytest.fixture
def portable(device):
    """Runs a test as it is, or on the device that is asked for."""
    with nullcontext() if device == "cpu" else gpus.calling_on(device):
        yield


@pytest.fixture
def level(request, portable):
    """Runs a test once for each instruction set that this machine has, or on that device."""
    if request.param not in LEVELS:
        yield None
        return
    _forget_compiled_code(request.module)
    with compiling_for(LEVELS[request.param]):
        yield LEVELS[request.param]
    _forget_compiled_code(request.module)


@pytest.fixture
def everywhere(request, portable, monkeypatch):
    """The same, and once more in the interpreter."""
    if request.param == "interpreter":
        monkeypatch.setenv("OPSMITH_INTERPRET", "1")
    _forget_compiled_code(request.module)
    with compiling_for(LEVELS.get(request.param, HOST)):
        yield
    _forget_compiled_code(request.module)


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return _shared_folder(tmp_path_factory, "builds")


@pytest.fixture(scope="session")
def builder(builds):
    def builder(name):
        flags = "-O1 -Wall -Wextra -Werror"
        return om.CustomOpBuilder(name, SOURCES / f"{name}.cpp", cflags=flags, build_dir=builds)

    return builder


@pytest.fixture
def script(tmp_path):
    """Writes a program that has `np` and `om`, and gives the command that runs it."""
    numbers = count()

    def write(text):
        path = tmp_path / f"script_{next(numbers)}.py"
        path.write_text(
            "import numpy as np\nimport opsmith as om\n" + textwrap.dedent(text), "utf-8"
        )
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
