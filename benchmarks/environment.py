"""The environment variables that would hold a peer back, and those that give it warm memory.

This imports only the standard library, since each peer reads its variables as it loads.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping

# Each of these makes a peer use other kernels than it would choose for this CPU.
KERNEL_SETTINGS = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "MKL_CBWR",
    "MKL_DEBUG_CPU_TYPE",
    "MKL_ENABLE_INSTRUCTIONS",
    "ATEN_CPU_CAPABILITY",
    "DNNL_MAX_CPU_ISA",
    "ONEDNN_MAX_CPU_ISA",
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "NUMBA_CPU_FEATURES",
    "NUMBA_CPU_NAME",
    "NUMBA_ENABLE_AVX",
    "HL_JIT_TARGET",
    "HL_TARGET",
)
THREAD_SETTINGS = (
    "GOTO_NUM_THREADS",
    "HL_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "OPSMITH_NUM_THREADS",
)
# These make glibc's malloc behave as our pool does. It keeps freed blocks, in huge pages.
_WARM_MALLOC = (
    "glibc.malloc.mmap_max=0",
    f"glibc.malloc.trim_threshold={1 << 40}",
    f"glibc.malloc.top_pad={64 << 20}",  # This keeps the heaps of other threads too.
    "glibc.malloc.hugetlb=1",
)

_cleared_too_late: list[str] = []


def clear_kernel_settings() -> None:
    """Clears them for this process and for all that it starts."""
    cleared = [name for name in KERNEL_SETTINGS if os.environ.pop(name, None) is not None]
    if "numpy" in sys.modules:
        _cleared_too_late.extend(cleared)


def require_own_kernels() -> None:
    """Refuses to go on if a peer may have read one of the settings before it was cleared."""
    if _cleared_too_late:
        raise RuntimeError(
            f"NumPy was loaded with {' and '.join(_cleared_too_late)} set, which can slow the "
            "peers. Import `benchmarks` first, or run `python -m benchmarks.run`."
        )


def warm_the_heap(size: int) -> None:
    """Touches `size` bytes of the heap and frees them, if malloc is set to keep them.

    An aligned block such as PyTorch's often fails to fit the hole that the last one left, so the
    heap grows for many calls before it settles.
    """
    if _WARM_MALLOC[0] in os.environ.get("GLIBC_TUNABLES", ""):
        free_bytes = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        ctypes.create_string_buffer(min(size, free_bytes // 4))  # This fills it with zeros.


def for_tables(inherited: Mapping[str, str], *, warm: bool) -> dict[str, str]:
    """Gives the environment of a process that makes tables. Every side gets all its CPUs."""
    # Without bytecode, a peer that imports modules in its first call would compile them each time.
    dropped = {*KERNEL_SETTINGS, *THREAD_SETTINGS, "PYTHONDONTWRITEBYTECODE", "GLIBC_TUNABLES"}
    settings = {name: value for name, value in inherited.items() if name not in dropped}
    if warm:
        settings["GLIBC_TUNABLES"] = ":".join(_WARM_MALLOC)
    return settings
