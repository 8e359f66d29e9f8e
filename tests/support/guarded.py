"""Arrays that touch an unreadable page, so that one stray access kills the process."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, at_end=True):
    """A copy with the same strides, whose highest byte ends a page or whose lowest starts one."""
    reaches = [(n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)]
    span = sum(map(abs, reaches)) + array.itemsize if array.size else 0
    inner = -(-span // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inner):
        assert _libc.mprotect(memory.ctypes.data + offset, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inner - span if at_end else 0)
    origin = start - sum(reach for reach in reaches if reach < 0 and array.size)
    copy = np.ndarray(array.shape, array.dtype, memory, origin, array.strides)
    copy[...] = array
    return copy
