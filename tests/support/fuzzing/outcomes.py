"""Compares an operator's outcome with plain Python's, where either may raise an IndexError."""


def check_outcome(function, arguments, expected, check_result):
    """`expected` is None where Python raised. Otherwise `check_result` gets what was returned."""
    try:
        found = function(*arguments)
    except IndexError:
        assert expected is None, "Python raises no IndexError"
        return
    assert expected is not None, "Python raises an IndexError"
    check_result(found)
