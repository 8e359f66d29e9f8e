"""Compares a function under om.jit with the same function in plain Python."""

import copy
import warnings

import numpy as np

import opsmith as om


def _outcome(function, arguments):
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except om.CompileError:
        raise
    except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError) as error:
        return error


def cloned(value):
    """A copy with the same strides."""
    if not isinstance(value, np.ndarray) or value.base is None or not value.size:
        return copy.deepcopy(value)
    memory = value.base.copy(order="K")
    start = value.ctypes.data - value.base.ctypes.data
    return np.ndarray(value.shape, value.dtype, memory.ravel("K"), start, value.strides)


def assert_alike(got, expected, ulps=64):
    if isinstance(expected, Exception):
        kinds = [kind for kind in type(expected).__mro__ if kind.__module__ == "builtins"]
        assert isinstance(got, kinds[0]), (got, expected)
    elif isinstance(expected, tuple | list):
        assert isinstance(got, tuple | list), got
        for pair in zip(got, expected, strict=True):
            assert_alike(*pair, ulps)
    elif expected is None or isinstance(expected, str | type | np.dtype):
        assert got == expected
    else:
        assert type(got) is type(expected), (got, expected)
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, expected)
            return
        tolerance = float(np.finfo(expected.dtype).eps) * (4 if got.itemsize == 2 else ulps)
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(got, expected, tolerance, tolerance * min(scale, 100))


def assert_as_in_numpy(function, *arguments, compiled=None, ulps=64):
    """Checks the result or the exception, and what has become of the arguments."""
    theirs, ours = list(map(cloned, arguments)), list(map(cloned, arguments))
    expected = _outcome(function, theirs)
    assert_alike(_outcome(compiled or om.jit(function), ours), expected, ulps)
    if not isinstance(expected, Exception):
        assert_alike(ours, theirs, ulps)
    return expected


def defined(text, folder, name="function"):
    """The function that `text` defines, from a file of its own."""
    path = folder / f"numpy_{abs(hash(text))}.py"
    path.write_text(text)
    namespace = {"np": np, "om": om}
    exec(compile(text, path, "exec"), namespace)
    return namespace[name]
