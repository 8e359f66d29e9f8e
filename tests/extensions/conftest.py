import fcntl
import os

import pytest
from support.extensions import IN_A_VENDOR, SOURCES, build_vendor

import opsmith as om


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    """A folder that all of pytest's workers share, so that each source is compiled once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "builds"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def builder(builds):
    def builder(name):
        flags = "-O1 -Wall -Wextra -Werror"
        return om.CustomOpBuilder(name, SOURCES / f"{name}.cpp", cflags=flags, build_dir=builds)

    return builder


@pytest.fixture(scope="session")
def vendors(builds):
    """The folder of the vendor library with some mark."""

    def vendors(mark):
        folder = builds / f"vendor{mark}"
        with open(builds / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return folder if (folder / IN_A_VENDOR).exists() else build_vendor(folder, mark)

    return vendors


@pytest.fixture
def vendor(vendors, monkeypatch):
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(vendors(1)))
    return vendors(1)
