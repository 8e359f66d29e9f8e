"""Times rivals on equal terms, and holds one row of the outcome."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks import environment
from opsmith.runtime.timing import Sample, median_sample, sample_in_turns

Call = Callable[[], Any]

_CACHE_LINE = 64


class Comparison(NamedTuple):
    title: str
    ours: Sample
    theirs: Sample
    target: float
    notes: tuple[str, ...] = ()  # These are the cells of the table's last columns.

    @property
    def ratio(self) -> float:
        return self.ours.seconds / self.theirs.seconds


def timed(*rivals: Call, seconds: float = 0.3) -> list[Sample]:
    """Gives each rival's median time and page faults."""
    environment.require_own_kernels()
    return [median_sample(samples) for samples in sample_in_turns(rivals, seconds)]


def against_fastest(
    ours: Call, peers: Mapping[str, Call], seconds: float = 0.3
) -> tuple[Sample, Sample, str]:
    """Gives our time, and the time and the name of the fastest peer."""
    own, *others = timed(ours, *peers.values(), seconds=seconds)
    return own, *min(zip(others, peers, strict=True))


def aligned(array: Any) -> Any:
    """Copies an array to the start of a cache line, where our results and PyTorch's begin.

    NumPy aligns to only 16 bytes, so each wide vector of a peer would straddle two lines.
    """
    block = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
