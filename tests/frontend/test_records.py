"""Named tuples and frozen dataclasses keep their own meanings."""

import math
import numbers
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


def _is_scalar(value):
    return isinstance(value, float)


def _setting(name):
    try:
        return SETTINGS[name]
    except KeyError:
        return 1.0


class Vec(NamedTuple):
    x: float
    y: float

    @property
    def norm(self):
        return math.sqrt(self.x * self.x + self.y * self.y)

    @property
    def larger(self):
        return self.x if self.x > self.y else self.y

    @property
    def by_type(self):
        return self.x if isinstance(self.y, float) else -self.x

    @property
    def by_helper(self):
        return self.x if _is_scalar(self.y) else -self.x

    @property
    def by_class(self):
        return self.x if isinstance(self.y, numbers.Real) and np.isscalar(self.y) else -self.x

    @property
    def by_property(self):
        return 2 * self.by_type

    @property
    def caught(self):
        try:
            return math.sqrt(self.x)
        except Exception:
            return 0.0

    @property
    def scaled_norm(self):
        return math.sqrt(self.x) * _setting("length")

    def __mul__(self, other):
        if isinstance(other, float):
            return Vec(self.x * other, self.y * other)
        return Vec(self.x * other.x, 0.0) if isinstance(other, Vec) else NotImplemented

    def __truediv__(self, other):
        return self * (1.0 / other)

    def __gt__(self, other):
        match other:
            case float():
                return self.x > other
        return False

    __rmul__ = __mul__

    def __neg__(self):
        return self.caught

    def __rsub__(self, other):
        return Vec(other - self.x, self.y) if isinstance(other, float) else self

    def __add__(self, other):
        other = other if isinstance(other, Vec) else Vec(other, other)
        return type(self)(self.x + other.x * SETTINGS["length"], self.y + other.y)

    def __eq__(self, other):
        return abs(self.x - other.x) < 1e-9

    __hash__ = tuple.__hash__


def _scaled_in_place(v, k):
    v *= k
    return v.y


@pytest.mark.parametrize("decorator", [om.op, om.jit])
@pytest.mark.parametrize(
    "read",
    [
        lambda v, k: v.norm + v.larger,
        lambda v, k: v.by_type + v.by_helper + v.by_property,
        lambda v, k: (v * k).y + (v * v).x + (k - v).x + (v + k).x,
        lambda v, k: (v / k).x + (v > k) + v.by_class,
        lambda v, k: v._replace(y=k).y,
        _scaled_in_place,
    ],
)
def test_a_records_code_takes_the_branches_that_python_takes(everywhere, decorator, read):
    @decorator
    def each(x, y):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = read(Vec(x[i], y[i]), float(y[i]))
        return out

    x, y = np.array([3.0, 2.0]), np.array([4.0, -1.0])
    expected = [read(Vec(a, b), b) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    np.testing.assert_allclose(each(x, y), expected, rtol=1e-14)


@pytest.mark.parametrize("decorator", [om.op, om.jit])
def test_a_property_cannot_catch_the_compilers_errors(decorator):
    with pytest.raises(om.CompileError, match="try is not part of the language"):
        decorator(lambda x: Vec(x[0], x[1]).caught)(np.ones(2))
    with pytest.raises(om.CompileError, match="and catches that error"):
        decorator(lambda x: -Vec(x[0], x[1]))(np.ones(2))


def test_a_property_that_needs_its_fields_has_their_values_and_their_gradient():
    norm, scaled = om.jit(lambda v: v.norm), om.jit(lambda v: v.scaled_norm)
    SETTINGS["length"] = 2.0
    assert [norm(Vec(3.0, 4.0)), scaled(Vec(4.0, 0.0)), scaled(Vec(9.0, 0.0))] == [5, 4, 6]
    assert tuple(om.grad(norm)(Vec(3.0, 4.0))) == pytest.approx((0.6, 0.8))


@pytest.mark.parametrize("decorator", [om.op, om.jit])
def test_a_property_that_is_compiled_after_all_has_its_effects_once(everywhere, decorator):
    class Counted(NamedTuple):
        cells: np.ndarray

        @property
        def root(self):
            self.cells[0] += 1
            return math.sqrt(self.cells[1])

    cells = np.array([0.0, 4.0])
    assert decorator(lambda cells: Counted(cells).root)(cells) == 2 and cells[0] == 1


def test_an_array_on_the_left_takes_a_record_for_a_sequence():
    @om.jit
    def scaled(x, v):
        x *= v
        return x * v

    assert scaled(np.ones(2), Vec(3.0, 4.0)).tolist() == [9, 16]


class Particles(NamedTuple):
    places: np.ndarray
    speeds: np.ndarray

    def __len__(self):
        return len(self.places)

    @property
    def has_arrays(self):
        return isinstance(self.speeds, np.ndarray)


@pytest.mark.parametrize("decorator", [om.op, om.jit])
def test_a_tensor_is_an_ndarray_under_jit_alone_in_a_property_too(decorator):
    both = decorator(lambda p: p.has_arrays + 2 * isinstance(p.speeds, np.ndarray))
    assert both(Particles(X, X)) == (3 if decorator is om.jit else 0)


def test_a_record_may_define_its_length_and_its_equality():
    @om.jit
    def moved(particles, steps):
        for _ in range(steps):
            particles = Particles(particles.places + particles.speeds, particles.speeds)
        return particles, Vec(1.0 * steps, 2.0)

    particles, v = moved(Particles(np.zeros(5), np.ones(5)), 3)
    assert particles.places.tolist() == [3] * 5 and tuple(v) == (3, 2)
