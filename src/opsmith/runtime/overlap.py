"""Whether tensors share memory."""

from __future__ import annotations

import numpy as np

from .interop import Array

_EFFORT = 100_000  # the question is NP-complete, and past this the safe answer is yes


def overlaps(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, _EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: Array) -> bool:
    """Two elements that coincide can be slid to index 0 of the first axis where they differ."""
    if array.flags.c_contiguous:
        return False
    return overlaps(array[:1], array[1:]) or overlaps_itself(array[0, ...])
