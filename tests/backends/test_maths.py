import re
from pathlib import Path

import numpy as np
import pytest
from measure_ulp import BOUNDS, errors, worst_error
from support.operators import mapped

import opsmith as om


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BOUNDS)
def test_each_function_keeps_its_bound(level, name, dtype):
    error, arguments = worst_error(name, dtype, 1000 if name == "erf" else 20_000)
    assert error <= BOUNDS[name] <= 4, arguments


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
