"""Checks random operators: `python -m support.fuzz FIRST COUNT [DEVICE]`.

Most seeds give a program that plain Python can run too. The others give an operator with more
control flow and dtypes, which must match the interpreter bit for bit.
"""

import sys
from collections import Counter
from functools import partial

import numpy as np

from opsmith.frontend.statements import is_explicit
from support.fuzzing import against_python, workers
from support.fuzzing.compiling import load, random_settings
from support.fuzzing.each_pass import check_each_pass
from support.guarded import guarded
from support.random_operators import RandomOperator

_BIT_FOR_BIT_EVERY = 16  # Such an operator takes as long as eight programs.


def assert_same_bits(got, expected):
    """Except that any NaN is as good as another."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "iub":
        np.testing.assert_array_equal(got, expected)
        return
    for part in (np.real, np.imag):
        a, b = part(got.astype(complex)), part(expected.astype(complex))
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


def check(seed, folder, device="cpu"):
    """Gives "equal", or the name of the error that both raise."""
    case = RandomOperator(seed)
    operator, arguments, outs = load(case, folder, seed), case.arguments(), case.outs()
    arguments[:3] = (guarded(tensor, at_end=seed % 3 > 0) for tensor in arguments[:3])
    outs = outs and tuple(map(guarded, outs))
    try:
        expected = operator._call(tuple(arguments), {"device": "cpu"}, interpreted=True)
    except (AssertionError, IndexError, ZeroDivisionError, ValueError) as error:
        assert type(error) is not AssertionError or is_explicit(error)
        expected = error

    def compare(function):
        try:
            results = function(*arguments)
        except Exception as error:
            # An empty tensor can make checks of several kinds fail, and any of them may come first.
            is_alike = type(error) is type(expected) or 0 in case.shape
            if not (isinstance(expected, Exception) and is_alike):
                raise
            return type(error).__name__
        assert not isinstance(expected, Exception), f"only the interpreter raised {expected!r}"
        for got, wanted in zip(results, expected, strict=True):
            assert_same_bits(got, wanted)
        return "equal"

    with random_settings(case.random, device):
        try:
            return compare(partial(operator, out=outs))
        except Exception as error:
            check_each_pass(operator, arguments, compare, outs)
            error.add_note("Every pass keeps the program's meaning, so suspect the back end.")
            raise


def check_either_kind(seed, folder, device="cpu"):
    checker = against_python.check if seed % _BIT_FOR_BIT_EVERY else check
    return checker(seed, folder, device)


def main(first, count, device="cpu", check=check_either_kind):
    seeds, outcomes, has_failed = range(int(first), int(first) + int(count)), Counter(), False
    for report in workers.reports(check, seeds, device):
        outcomes[report.outcome] += 1
        if report.is_failure:
            has_failed = True
            print(f"seed {report.seed} {report.outcome}", report.details, sep="\n")
            if len(seeds) == 1:
                print(report.source)
        print(f"seed {report.seed}", end="\r", flush=True)
    print(dict(outcomes))
    return has_failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
