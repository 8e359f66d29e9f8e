"""Named tuples and frozen dataclasses keep their own meanings."""

import types
from dataclasses import dataclass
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


EDGES, SETTINGS, CONFIG = np.array([0.0, 1.0]), {"length": 1.0}, types.ModuleType("config")
CONFIG.length = 1.0


@dataclass(frozen=True)
class Grid:
    n: int
    TABLE = [1.0]  # noqa: RUF012

    @property
    def from_array(self):
        return float(EDGES[-1]) / self.n

    @property
    def from_dict(self):
        return sum(SETTINGS[key] for key in ["length"]) / self.n

    @property
    def from_module(self):
        return CONFIG.length / self.n

    @property
    def from_class(self):
        return self.TABLE[0] / self.n

    @property
    def from_method(self):
        return self.length() / self.n

    def length(self):
        return SETTINGS["length"]

    def __mul__(self, factor):
        return self.length() * factor

    @property
    def centres(self):
        return np.arange(self.n) + EDGES[-1]

    @om.jit
    def scaled(self, x):
        return x * self.n


@pytest.mark.parametrize("decorator", [om.op, om.jit])
@pytest.mark.parametrize(
    "read",
    [
        lambda grid: grid.from_array,
        lambda grid: grid.from_dict,
        lambda grid: grid.from_module,
        lambda grid: grid.from_class,
        lambda grid: grid.from_method,
        lambda grid: grid * 0.25,
    ],
)
def test_a_record_sees_changes_to_what_its_code_reads(decorator, read):
    @decorator
    def operator(x, grid):
        return x * read(grid)

    for length in 8.0, 2.0, 1.0:
        EDGES[-1] = SETTINGS["length"] = CONFIG.length = Grid.TABLE[0] = length
        assert operator(np.ones(1), Grid(4)) == length / 4


class Cells(NamedTuple):
    n: int
    widths: np.ndarray

    @property
    def volumes(self):
        return np.sqrt(self.widths) * np.arange(self.n)


def test_a_property_may_give_an_array(everywhere):
    @om.jit
    def total(grid, cells):
        return grid.centres + cells.volumes

    given = Grid(3), Cells(3, np.array([1.0, 4, 9]))
    np.testing.assert_array_equal(total(*given), total.__wrapped__(*given))


def test_a_decorated_method_binds_and_another_operator_does_not():
    class Holder:
        double = om.jit(lambda x: 2 * x)

    assert Grid(3).scaled(X).tolist() == Grid.scaled(Grid(3), X).tolist() == [0, 3, 6, 9]
    assert om.jit(lambda grid, x: grid.scaled(x))(Grid(3), X).tolist() == [0, 3, 6, 9]
    assert Holder().double(X).tolist() == [0, 2, 4, 6]
    with pytest.raises(TypeError, match="decorate it in its class"):
        om.jit(Grid(3).length)


def test_a_field_that_can_change_is_named():
    scaled = om.jit(lambda grid, x: x * grid.n)
    scaled(Grid(2), X)
    with pytest.raises(om.CompileError, match=r"(?s)`grid.n` is a ndarray.*in a NamedTuple"):
        scaled(Grid(np.ones(4)), X)


heat = np.zeros(3)


class Rod(NamedTuple):
    heat: np.ndarray

    @property
    def total(self):
        return self.heat[0] * CONFIG.length * SETTINGS["length"]

    @property
    def spacing(self):
        return 1 / len(self.heat)


@dataclass(frozen=True)
class Mesh:
    grid: Grid

    @property
    def spacing(self):
        return self.grid.from_dict

    @property
    def weight(self):
        return np.polynomial.legendre.leggauss(self.grid.n)[1].sum().round() * om.simd.width(
            om.float32
        )

    @classmethod
    @om.jit
    def doubled(cls, x):
        return 2 * x


def test_changes_are_seen_through_fields_and_run_time_records():
    both = om.jit(lambda mesh, rod: mesh.spacing + rod.total + rod.spacing)
    for length in 8.0, 2.0, 1.0:
        SETTINGS["length"] = CONFIG.length = length
        given = Mesh(Grid(4)), Rod(np.ones(2))
        assert both(*given) == both.__wrapped__(*given)


def test_a_pullback_refuses_data_that_a_property_no_longer_gives():
    _, pullback = om.vjp(om.jit(lambda x, grid: x * grid.from_dict), np.ones(1), grid=Grid(1))
    SETTINGS["length"] += 1
    with pytest.raises(RuntimeError, match="has changed since"):
        pullback(np.ones(1))


def test_nothing_else_compiles_again(monkeypatch):
    """A field has the name of a global, and a property can run only while tracing."""
    operator = om.jit(lambda mesh, rod: mesh.weight * 0 + rod.total)
    SETTINGS["length"] = CONFIG.length = 1.0
    assert operator(Mesh(Grid(2)), Rod(heat)) == 0
    monkeypatch.setattr("opsmith.runtime.python_operator.specialise", None)
    heat[0], EDGES[0] = 5, EDGES[0] - 1
    assert operator(Mesh(Grid(2)), Rod(heat)) == 5


def test_an_operator_may_be_a_class_method():
    assert Mesh.doubled(X).tolist() == [0, 2, 4, 6]
