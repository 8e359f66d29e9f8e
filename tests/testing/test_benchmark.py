import itertools
from types import SimpleNamespace

import pytest

import opsmith as om
from opsmith.runtime import timing


def test_warm_up_median_spread_and_ratio(monkeypatch):
    clock, order = SimpleNamespace(now=0.0), []
    fake = SimpleNamespace(
        perf_counter=lambda: clock.now, process_time=lambda: 0, sleep=lambda _: None
    )
    monkeypatch.setattr(timing, "time", fake)

    def taking(name, seconds):
        def function(a, *, b):
            order.append((name, a, b))
            clock.now += next(seconds)

        return function

    ours = taking("ours", itertools.chain([500], itertools.cycle([1, 2, 3])))  # the first compiles
    result = om.testing.benchmark(ours, 1, b=2, reference=taking("theirs", itertools.repeat(8)))
    assert (result.median, result.spread, result.ratio) == (2, 1, 0.25)
    assert str(result) == "2.00 s (spread 100%), 0.25 times the reference's 8.00 s (spread 0%)"
    assert len(list(itertools.groupby(order))) >= 14 and set(order) == {
        ("ours", 1, 2),
        ("theirs", 1, 2),
    }


def test_without_a_reference_and_bad_input():
    result = om.testing.benchmark(sum, [1, 2], seconds=0.01)
    assert result.median > 0 and result.ratio is None
    with pytest.raises(TypeError, match="takes functions"):
        om.testing.benchmark(3)
    with pytest.raises(ValueError, match="seconds= must be a positive"):
        om.testing.benchmark(sum, [], seconds=0)
