import fcntl

import pytest
from support.extensions import IN_A_VENDOR, build_vendor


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
