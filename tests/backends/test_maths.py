import math
import re
from pathlib import Path

import numpy as np
import pytest
from measure_ulp import BOUNDS, SPECIAL, errors, worst_error
from support.operators import mapped

import opsmith as om


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BOUNDS)
def test_each_function_keeps_its_bound(level, name, dtype):
    error, arguments = worst_error(name, dtype, 500 if name in SPECIAL else 20_000)
    assert error <= BOUNDS[name] <= (8 if name in SPECIAL else 4), arguments


def test_the_measure_sees_a_wrong_answer():
    exact = np.array([1.0, 1e-42, 0.0, np.inf, np.nan, 1e39])
    got = np.array([1 + 5 * 2.0**-23, 0, -0.0, 3e38, 1, np.nan], np.float32)
    with np.errstate(all="ignore"):
        assert errors(got, exact)[0] == 5 and errors(got, exact).min() > 4


def test_the_docs_state_the_tested_bounds():
    text = (Path(__file__).parents[2] / "docs/language.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \|$", text, re.MULTILINE)
    assert {
        name: float(bound) for names, bound in rows for name in re.findall(r"\w+", names)
    } == BOUNDS


def test_a_uniform_value_gets_the_same_bits_as_a_lane(level):
    @om.op
    def alone(x: om.float32):
        return om.full((), om.sin(x) * om.exp(om.tanh(x)), om.float32)

    x = np.array([0.3, -7.7, 1e9], np.float32)
    lanes = mapped(lambda v: om.sin(v) * om.exp(om.tanh(v)), om.float32, x)
    assert lanes.tolist() == [alone(value) for value in x]


def test_logarithms_and_roots_of_exact_powers_are_whole():
    exponents = np.arange(23.0)
    assert mapped(math.log10, om.float64, 10**exponents).tolist() == exponents.tolist()
    assert mapped(math.cbrt, om.float64, -(exponents**3)).tolist() == (-exponents).tolist()


def test_the_rest_of_math_takes_run_time_values():
    def mixed(x):
        angle = math.radians(math.degrees(math.asin(x)))
        return math.hypot(x, 2, angle) + math.dist((x, 1), (3, x)) + math.hypot(-x) * math.gamma(x)

    x = np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(mapped(mixed, om.float64, x), list(map(mixed, x)), rtol=1e-14)


@pytest.mark.parametrize("dtype", [om.float32, om.float64])
def test_random_numbers_have_their_distributions(dtype):
    counters = np.arange(200_000)
    uniform = mapped(lambda k: om.random_uniform(5, k, dtype), dtype, counters)
    normal = mapped(lambda k: om.random_normal(5, k, dtype), dtype, counters)
    assert uniform.min() >= 0 and uniform.max() < 1
    for fractions in uniform, (1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2:
        # Kolmogorov's statistic passes this bound once in a thousand times.
        assert abs(np.sort(fractions) - counters / counters.size).max() < 1.95 / counters.size**0.5
        assert abs(np.corrcoef(fractions[1:], fractions[:-1])[0, 1]) < 0.01
    assert (uniform != uniform.astype(np.float32)).any() == (dtype == om.float64)
