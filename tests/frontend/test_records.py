"""Named tuples keep their own meanings."""

from typing import NamedTuple

import numpy as np
import pytest
from support.operators import mapped

import opsmith as om

X = np.arange(4)


class Interval(NamedTuple):
    low: int
    high: int

    def __contains__(self, value):
        return (self.low <= value) & (value < self.high)

    def __ne__(self, other):
        return self.low != other.low

    def __iadd__(self, amount):
        return Interval(self.low, self.high + amount)


class Point(NamedTuple):
    x: int
    y: int


class Swapped(NamedTuple):
    y: int
    x: int


def grown(v):
    interval = Interval(0, 1)
    interval += v
    return interval.high


@pytest.mark.parametrize(
    "function",
    [
        lambda v: v in Interval(0, 3),
        lambda v: Interval(1, v) != Interval(v, 9),
        grown,
        lambda v: (Point(v, 1) if v > 1 else Swapped(2, v))[0],
        lambda v: isinstance(v, np.integer) + 2 * isinstance(range(v), range),
    ],
)
def test_a_records_own_operators_are_used(everywhere, function):
    assert mapped(function, om.int64, X).tolist() == list(map(function, X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: (Point(v, 1) if v else Swapped(2, v)).x, "has no attribute `x`"),
        (lambda v: 1 in (Point(v, 1) if v else Interval(2, v)), "Point on one path and a"),
        (lambda v: range(v) == range(3), "a range cannot be compared"),
        (lambda v: f"{v}" == "1", "string with run-time values cannot be compared"),
    ],
)
def test_what_would_lose_its_meaning_is_refused(function, message):
    with pytest.raises(om.CompileError, match=message):
        mapped(function, om.int64, X)
