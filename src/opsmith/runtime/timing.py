"""Timing calls: `om.testing.benchmark`, and the trials of `om.autotune`."""

from __future__ import annotations

import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .. import _native
from .operator import Operator

_ROUNDS, _SAMPLES = 7, 3
_NAP, _MOST_NAPS = 0.005, 100
_LEAST_WARM_UP = 0.005  # for sleeping threads and slowed cores to get going
# A fault on a huge page takes about 100 us, so fewer than this cost under 1% of the time.
_HARMLESS_FAULTS_A_SECOND = 100


@dataclass(frozen=True)
class Timing:
    """Seconds for one call. `spread` is the samples' interquartile range, over their median."""

    __module__ = "opsmith.testing"

    median: float
    spread: float
    reference: Timing | None = None

    @property
    def ratio(self) -> float | None:
        """This time over the reference's, so less is faster; None without a reference."""
        return self.median / self.reference.median if self.reference else None

    def __str__(self) -> str:
        units = ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
        scale, unit = next((pair for pair in units if self.median >= pair[0]), units[-1])
        digits = self.median / scale
        text = f"{digits:.{2 if digits < 10 else 1 if digits < 100 else 0}f} {unit}"
        text += f" (spread {self.spread:.0%})"
        return (
            f"{text}, {self.ratio:.3g} times the reference's {self.reference}"
            if self.reference
            else text
        )


class Sample(NamedTuple):
    """The seconds of one call, and the page faults that all threads took during it."""

    seconds: float
    faults: float = 0

    @property
    def is_faulting(self) -> bool:
        """Whether page faults may be a noticeable part of the time."""
        return self.faults > abs(self.seconds) * _HARMLESS_FAULTS_A_SECOND


def median_sample(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*samples, strict=True)))


@contextmanager
def unobserved() -> Iterator[None]:
    """A profiler does not see what this thread launches meanwhile."""
    before = _native.set_unobserved(True)
    try:
        yield
    finally:
        _native.set_unobserved(before)


def wait_for_devices() -> None:
    """A call on a GPU, or on a stream, returns before it has run."""
    _native.finish_streams(False)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def take_sample(function: Callable[[], Any], calls: int = 1) -> Sample:
    """Gives the mean of `calls` calls."""
    faults, started = _page_faults(), time.perf_counter()
    for _ in range(calls):
        function()
    wait_for_devices()
    seconds = time.perf_counter() - started
    return Sample(seconds / calls, (_page_faults() - faults) / calls)


def _calls_that_take(function: Callable[[], Any], seconds: float) -> int:
    calls = 1
    while (each := take_sample(function, calls).seconds) * calls < seconds / 2:
        calls *= 2
    return max(round(seconds / each), 1)


def _wait_for_quiet() -> None:
    """A library's idle threads spin for a while, some for a tenth of a second, and hold cores."""
    for _ in range(_MOST_NAPS):
        used = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - used < _NAP / 5:
            return


def sample_in_turns(
    rivals: Sequence[Callable[[], Any]], seconds: float, settles: bool = True
) -> list[list[Sample]]:
    """Time each for about `seconds`, in turns, so that a noisy machine slows them alike."""
    for rival in rivals:
        take_sample(rival)  # it may compile
    counts = [_calls_that_take(rival, seconds / (_ROUNDS * _SAMPLES)) for rival in rivals]
    samples: list[list[Sample]] = [[] for _ in rivals]
    for _ in range(_ROUNDS):
        for rival, calls, own in zip(rivals, counts, samples, strict=True):
            if settles and len(rivals) > 1:
                _wait_for_quiet()
                _calls_that_take(rival, _LEAST_WARM_UP)
            own += [take_sample(rival, calls) for _ in range(_SAMPLES)]
    return samples


def alternate(
    rivals: Sequence[Callable[[], Any]], seconds: float, settles: bool = True
) -> list[Timing]:
    """Gives the median and the spread of each rival's samples."""
    samples = sample_in_turns(rivals, seconds, settles)
    quartiles = [statistics.quantiles([each.seconds for each in own], n=4) for own in samples]
    return [Timing(median, (upper - lower) / median) for lower, median, upper in quartiles]


def benchmark(
    function: Callable[..., Any],
    /,
    *args: Any,
    reference: Callable[..., Any] | None = None,
    seconds: float = 0.2,
    **keywords: Any,
) -> Timing:
    """Time `function(*args, **keywords)` after a warm-up, in turns with `reference` if given.

    Each is sampled 21 times, for about `seconds` in all if a call is short enough.
    """
    functions = [function] if reference is None else [function, reference]
    if not all(map(callable, functions)):
        raise TypeError(f"benchmark takes functions, got {' and '.join(map(repr, functions))}")
    if not (isinstance(seconds, int | float) and 0 < seconds < 1e6):
        raise ValueError(f"benchmark: seconds= must be a positive number, got {seconds!r}")
    shared = {name: value for name, value in keywords.items() if name not in ("device", "stream")}
    is_placed = isinstance(function, Operator) and not isinstance(reference, Operator)
    given = zip(functions, [keywords, shared if is_placed else keywords], strict=False)
    ours, *theirs = alternate([partial(f, *args, **named) for f, named in given], seconds)
    return Timing(ours.median, ours.spread, *theirs)
