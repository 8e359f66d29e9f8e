"""Compares an operator's outcome with plain Python's, where either may raise an IndexError."""

from support.fuzzing.compiling import random_settings
from support.fuzzing.each_pass import check_each_pass
from support.guarded import guarded
from support.operators import assert_equal


def check_outcome(function, arguments, expected, check_result):
    """`expected` is None where Python raised. Otherwise `check_result` gets what was returned."""
    try:
        found = function(*arguments)
    except IndexError:
        assert expected is None, "Python raises no IndexError"
        return
    assert expected is not None, "Python raises an IndexError"
    check_result(found)


def check_in_place(case, operator, expected, seed, device, most_for_each_pass):
    """For an operator that updates the case's tensors. Its first two scalars are their sizes."""

    def arguments():
        return [*(guarded(tensor, at_end=seed % 3 > 0) for tensor in case.tensors), *case.scalars]

    def compare(function):
        given = arguments()

        def check_tensors(_):
            for found, wanted in zip(given, expected, strict=False):
                assert_equal(found, wanted.astype(found.dtype))

        check_outcome(function, given, expected, check_tensors)

    with random_settings(case.random, device):
        if device == "cpu" and case.scalars[0] * case.scalars[1] <= most_for_each_pass:
            check_each_pass(operator, arguments(), compare)
        compare(operator)
    return "IndexError" if expected is None else "equal"
