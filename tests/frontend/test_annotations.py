"""Annotations mean what they did at the `def`, however late Python would evaluate them."""

import runpy

import numpy as np
import pytest

import opsmith as om

BODY = "return om.full((), value, om.float64)"
SINGLE = float(np.float32(0.1))


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["plain", "postponed"])
def defined(request, tmp_path):
    """Runs a module, and gives its names."""

    def run(text):
        path = tmp_path / "annotated.py"
        path.write_text(f"{request.param}\nimport opsmith as om\n{text}")
        return runpy.run_path(str(path))

    run.is_postponed = bool(request.param)
    return run


@pytest.mark.parametrize("annotation", ["dtype", "'dtype'", "dtype | None", "settings.dtype"])
def test_a_global_that_is_rebound(defined, annotation):
    names = defined(f"""
class settings: ...
made = []
for dtype in om.float32, om.float64:
    settings.dtype = dtype
    @om.op
    def widen(value: {annotation}):
        {BODY}
    made.append(widen)
""")
    assert [float(operator(0.1)) for operator in names["made"]] == [SINGLE, 0.1]


def test_variables_of_enclosing_functions_and_classes_hide_globals(defined):
    names = defined(f"""
dtype = om.float64
def outer(dtype):
    def inner():
        @om.op
        def widen(value: dtype):
            {BODY}
        return widen
    return inner()

class Holder:
    dtype = om.float32
    @om.op
    def widen(value: dtype):
        {BODY}
""")
    assert names["outer"](om.float32)(0.1) == names["Holder"].widen(0.1) == SINGLE


def test_a_variable_that_is_lost_is_never_taken_for_a_global(defined):
    names = defined(f"""
dtype = om.float64
def make(dtype):
    def widen(value: dtype):
        {BODY}
    return widen
""")
    operator = om.op(names["make"](om.float32))
    if defined.is_postponed:
        with pytest.raises(
            om.CompileError, match="`dtype` belongs to a function that has returned"
        ):
            operator(0.1)
    else:
        assert operator(0.1) == SINGLE


def test_a_name_may_be_defined_further_on_and_a_helpers_not_at_all(defined):
    names = defined("""
def helper(v: "Missing") -> "Missing":
    return v
dtype = om.float32
@om.op
def widen(value: dtype, x: "Later"):
    return om.full((), helper(value) + x[0], om.float64)
dtype, Later = om.float64, om.Tensor
print(widen(0.1, __import__("numpy").zeros(1)))
""")
    assert names["widen"](0.1, np.zeros(1)) == SINGLE
