"""Times rivals in turn, so that a noisy machine slows them alike."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

_SETTLE = 0.03  # seconds for the other rival's threads to stop spinning


def alternate(*rivals: Callable[[], Any], rounds: int = 9, calls: int = 1) -> list[float]:
    """Each rival's median seconds for one call."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds):
        for rival, own in zip(rivals, times, strict=True):
            time.sleep(_SETTLE)
            rival()
            own += [seconds / calls for seconds in timeit.repeat(rival, repeat=3, number=calls)]
    return [statistics.median(own) for own in times]
