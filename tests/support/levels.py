"""The instruction sets that this machine can run."""

from dataclasses import replace
from unittest import mock

from opsmith.backends.cpu.target import TARGETS
from opsmith.compiler import driver

HOST = driver.host_target()
_NAMES = [name for name, t in TARGETS.items() if t.triple == HOST.triple and not t.feature]
LEVELS = {name: TARGETS[name] for name in _NAMES[: _NAMES.index(HOST.name) + 1]}
LEVELS[HOST.name] = HOST
if HOST.name == "x86-64-v3":
    # Our AVX-512 code, with its 16 lanes and mask registers, which LLVM then fits to AVX2.
    LEVELS["v4-on-v3"] = replace(TARGETS["x86-64-v4"], cpu=HOST.cpu)


def compiling_for(target):
    return mock.patch.object(driver, "host_target", lambda: target)
