"""Real numbers with a rigorous bound on how far rounding may move them.

Each operation on exact operands gives its exact result times 1 + d, where |d| is at most the
format's unit roundoff. A fused multiply-add is the case in which the product's d is 0. The
fuzzer's numbers are far from overflow and underflow.
"""

import math
from dataclasses import dataclass

UNIT_ROUNDOFF = {"float16": 2.0**-24, "float32": 2.0**-24, "float64": 2.0**-53}  # as computed in
_OWN_ROUNDOFF = 2.0**-53  # The values here are Python floats, which round too.
_UPWARDS = 1 + 2.0**-40  # So do the bounds.
_TERMS_IN_A_BLOCK = 32  # Pairwise summation adds this many in order.


@dataclass(frozen=True, slots=True)
class Bounded:
    """Every right answer is within `error` of `value`."""

    value: float
    error: float
    unit: float

    def admits(self, answer):
        return abs(answer - self.value) <= self.error

    def _operand(self, other):
        return other if isinstance(other, Bounded) else rounded(other, 0.0, self.unit)

    def __add__(self, other):
        if not isinstance(other, Bounded | int | float):
            return NotImplemented
        other = self._operand(other)
        return rounded(self.value + other.value, self.error + other.error, self.unit)

    def __mul__(self, other):
        if not isinstance(other, Bounded | int | float):
            return NotImplemented
        other = self._operand(other)
        error = abs(self.value) * other.error + (abs(other.value) + other.error) * self.error
        return rounded(self.value * other.value, error, self.unit)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return Bounded(-self.value, self.error, self.unit)

    def __abs__(self):
        return Bounded(abs(self.value), self.error, self.unit)

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __lt__(self, other):
        return exactly(self) < exactly(other)

    def __gt__(self, other):
        return exactly(self) > exactly(other)


def rounded(value, error, unit):
    error += (unit + _OWN_ROUNDOFF) * (abs(value) + error)
    return Bounded(float(value), error * _UPWARDS, unit)


def exactly(number):
    if not isinstance(number, Bounded):
        return number
    assert not number.error, "a choice must not depend on rounding"
    return number.value


def extreme(choose, numbers):
    """`choose` is min or max, which moves no further than the operand that moves most."""
    real = next(number for number in numbers if isinstance(number, Bounded))
    reals = list(map(real._operand, numbers))
    value = choose(number.value for number in reals)
    return Bounded(value, max(number.error for number in reals), real.unit)


def total(terms):
    """The sum of several terms, added in any order that is as accurate as pairwise summation."""
    unit = terms[0].unit
    additions = min(len(terms) - 1, _TERMS_IN_A_BLOCK + len(terms).bit_length())
    growth = additions * unit / (1 - additions * unit)
    inherited = math.fsum(term.error for term in terms)
    magnitude = math.fsum(abs(term.value) for term in terms) + inherited
    return rounded(math.fsum(term.value for term in terms), inherited + growth * magnitude, unit)
