"""Checks compiled code, and the interpreter, against plain Python and NumPy."""

from functools import partial

import numpy as np

import opsmith as om
from support.fuzzing import plain
from support.fuzzing.bounded import Bounded
from support.fuzzing.compiling import load, random_settings
from support.fuzzing.each_pass import check_each_pass
from support.fuzzing.programs import RandomProgram
from support.guarded import guarded

_MOST_INTERPRETED = 100  # iterations; beyond this, the interpreter takes longer than the compiler
_EACH_PASS_EVERY = 2


def assert_admitted(got, expected, what):
    """Integers must be equal, and reals within their bounds."""
    assert got.shape == expected.shape, f"{what} has shape {got.shape}, not {expected.shape}"
    for index, wanted in np.ndenumerate(expected):
        value = got[index].item()
        is_right = wanted.admits(value) if isinstance(wanted, Bounded) else value == wanted
        assert is_right, f"{what} has {value} at {index}, but Python gives {wanted}"


def _outcome(function, arguments, copy):
    """The results and then the tensor arguments, or the ValueError."""
    arguments = [copy(value) if isinstance(value, np.ndarray) else value for value in arguments]
    try:
        results = function(*arguments)
    except ValueError as error:
        return error
    return [*results, *(value for value in arguments if isinstance(value, np.ndarray))]


def _compare(who, found, expected, case):
    if isinstance(expected, ValueError):
        assert isinstance(found, ValueError), f"Python raises {expected!r}, but not {who}"
        return
    if isinstance(found, ValueError):
        raise AssertionError(f"only {who} raises") from found
    for got, result in zip(found, case.results, strict=False):
        assert got.dtype == result.dtype, f"from {who}, {result.name} is {got.dtype}"
    for position, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        assert_admitted(got, wanted, f"from {who}, tensor {position}")


def check(seed, folder, device="cpu"):
    """Gives "as Python", or "ValueError" if all raise that."""
    case = RandomProgram(seed)
    operator, reference = load(case, folder, seed, {"om": om}), {"om": plain}
    exec(case.source, reference)
    plain.counts.iterations = 0
    expected = _outcome(reference["operator"], case.arguments, plain.tensor)

    def copy(array):
        return guarded(array, at_end=seed % 3 > 0)

    def interpreted(*arguments):
        return operator._call(arguments, {"device": "cpu"}, interpreted=True)

    def compare(who, function):
        _compare(who, _outcome(function, case.arguments, copy), expected, case)

    def check_passes():
        arguments = [copy(v) if isinstance(v, np.ndarray) else v for v in case.arguments]
        check_each_pass(operator, arguments, partial(compare, "the IR"))

    is_small = plain.counts.iterations <= _MOST_INTERPRETED
    with random_settings(case.dice, device):
        # A fault in a pass may crash compiled code, so the passes are checked first.
        if is_small and seed % _EACH_PASS_EVERY == 1:
            check_passes()
        try:
            compare("compiled code", operator)
        except AssertionError as error:
            check_passes()
            error.add_note("Every pass keeps the program's meaning, so suspect the back end.")
            raise
    if is_small:
        compare("the interpreter", interpreted)
    return "ValueError" if isinstance(expected, ValueError) else "as Python"
