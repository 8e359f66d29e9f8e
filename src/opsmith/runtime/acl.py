"""The two implementations of the aclnn ABI: CANN, and our host library."""

from __future__ import annotations

import os
import threading
from functools import cache
from pathlib import Path

from .. import _native
from .installed import HOST_LIBRARY
from .shared_library import SharedLibrary, first_address, global_address

RUNTIMES = ("libascendcl.so", "libacl_rt.so")

_PROBE = "aclCreateTensor"
_lock = threading.Lock()


class Acl:
    def __init__(self, libraries: list[SharedLibrary]) -> None:
        self.libraries = libraries
        self.api = _native.open_acl_api(self.address)

    def address(self, symbol: str) -> int:
        return first_address(self.libraries, symbol)

    def owns(self, library: SharedLibrary) -> bool:
        """False if the library was linked to the other implementation."""
        return library.address(_PROBE) in (0, self.address(_PROBE))

    def make_global(self) -> bool:
        """Serve the libraries that leave acl* undefined. Only one implementation can."""
        if global_address(_PROBE) not in (0, self.address(_PROBE)):
            return False
        for library in self.libraries:
            library.make_global()
        return True


@cache
def host() -> Acl:
    return Acl([SharedLibrary(HOST_LIBRARY)])


def cann_home() -> Path | None:
    if home := os.environ.get("ASCEND_HOME_PATH"):
        return Path(home)
    operators = os.environ.get("ASCEND_OPP_PATH")
    return Path(os.path.abspath(operators)).parent if operators else None


def cann() -> Acl:
    with _lock:
        return _cann()


@cache
def _cann() -> Acl:
    found = Acl([_first_of(*RUNTIMES), _first_of("libnnopbase.so")])
    if not found.make_global():
        raise RuntimeError(
            "CANN cannot be used in a process that has loaded a vendor library for the CPU, "
            "because both need the acl* names. Use separate processes."
        )
    return found


def _first_of(*names: str) -> SharedLibrary:
    home, problems = cann_home(), []
    for path in [home / "lib64" / name for name in names] if home else []:
        try:
            return SharedLibrary(path, os.RTLD_LAZY)
        except OSError as error:
            problems.append(f"\n  {error}")
    raise RuntimeError(
        "Ascend needs the CANN toolkit, which was not found. Install it and source its "
        'set_env.sh, which sets ASCEND_HOME_PATH. Without an NPU, use backend="CPU": the same '
        f"code then runs on Opsmith's host library.{''.join(problems)}"
    )
