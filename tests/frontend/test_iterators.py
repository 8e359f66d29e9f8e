"""Generators, `zip`, `enumerate` and `reversed` are lazy, as in Python, and may be used once."""

from collections.abc import Callable

import numpy as np
import pytest
from support.operators import assert_equal

import opsmith as om


@om.op
def applied(function: om.Const[Callable], x: om.MutableTensor, n: int):
    return om.full((), function(x, n), om.int64)


def reads_variables_when_used(x, n):
    factor = 1
    terms = (factor * k for k in range(3))
    factor = n
    return sum(terms)


def takes_its_first_iterable_at_once(x, n):
    count = n
    terms = (x[k] for k in range(count))
    count = 1
    return max(terms)


def reads_tensors_when_used(x, n):
    terms = (x[k] for k in range(3))
    x[1] = 100
    a, b, c = terms
    return a + b + c


def interleaves_with_a_loop(x, n):
    for k, value in enumerate(x[j] for j in range(3)):
        x[k + 1] += value
    return x[3]


def zips_lazily(x, n):
    for k, value in zip((1, 2), (x[j] for j in range(4)), strict=False):
        x[k] = 2 * value
    return x[2]


def doubled_sum(x, terms):
    x[0] = 50
    return 2 * sum(terms)


def goes_to_a_helper(x, n):
    return doubled_sum(x, (value for value in x))


def is_used_once_on_each_path(x, n):
    pairs = zip(x, reversed(x), strict=True)
    if n > 100:
        return sum(a - b for a, b in pairs)
    return sum(a * b for a, b in pairs) if n > 2 else max(a for a, _ in pairs)


def feeds_another(x, n):
    squares = (value * value for value in x)
    return min(square for square in tuple(k for k in (7, 9)) if square > n) + sum(squares)


def is_never_used(x, n):
    _ = (x[k] for k in range(99))
    return n


def scaled(n):
    factor = 100
    if n > 0:
        factor = 2
        return (factor * k for k in range(4)), lambda: factor
    raise ValueError


def outlives_its_function(x, n):
    terms, factor = scaled(n)
    return sum(terms) + factor()


def signed(values, n):
    if n > 5:
        return (value for value in values)
    return (-value for value in values)


def comes_from_one_of_two_paths(x, n):
    first = x[0], x[1], x[2]
    items = reversed(first) if n > 2 else (value + 1 for value in first)
    a, b, c = items
    a += max(k * v for k, v in enumerate(reversed(first) if n > 2 else first))
    return 100 * a + 10 * b + c + 1000 * sum(signed(first, n))


LAZY = [
    outlives_its_function,
    comes_from_one_of_two_paths,
    reads_variables_when_used,
    takes_its_first_iterable_at_once,
    reads_tensors_when_used,
    interleaves_with_a_loop,
    zips_lazily,
    goes_to_a_helper,
    is_used_once_on_each_path,
    feeds_another,
    is_never_used,
]


@pytest.mark.parametrize("interpreted", ["0", "1"])
@pytest.mark.parametrize("function", LAZY)
def test_an_iterator_gives_what_python_gives(function, interpreted, monkeypatch):
    monkeypatch.setenv("OPSMITH_INTERPRET", interpreted)
    ours, pythons = np.array([3, 1, 4, 1, 5]), np.array([3, 1, 4, 1, 5])
    assert applied(function, ours, 3) == function(pythons, 3)
    assert_equal(ours, pythons)


def summed_twice(x, n):
    terms = (n * k for k in range(4))
    return sum(terms) + sum(terms)


def zipped_with_itself(x, n):
    items = enumerate((1, 2, 3, n))
    return sum(a[1] * b[1] for a, b in zip(items, items, strict=True))


def of_tensors_twice(x, n):
    pairs = zip(x, x, strict=True)
    return sum(a for a, _ in pairs) + sum(b for _, b in pairs)


def in_a_loop(x, n):
    backwards, total = reversed(range(3)), 0
    for _ in range(n):
        total += sum(backwards)
    return total


def after_one_path(x, n):
    terms, total = (value for value in x), 0
    if n > 2:
        total = sum(terms)
    return total + sum(terms)


def in_an_inner_clause(x, n):
    terms = (n * k for k in range(2))
    return sum([a * b for a in (1, 2) for b in terms])


@pytest.mark.parametrize(
    "function",
    [
        summed_twice,
        zipped_with_itself,
        of_tensors_twice,
        in_a_loop,
        after_one_path,
        in_an_inner_clause,
    ],
)
def test_a_second_use_is_refused(function):
    with pytest.raises(om.CompileError, match="iterator that may have been used already"):
        applied(function, np.arange(5), 3)


def test_a_generator_may_stand_for_a_shape_or_for_results(everywhere):
    @om.op
    def grown(tensors: list[om.Tensor]):
        return (om.zeros((size + 1 for size in x.shape), x.dtype) for x in tensors)

    assert [result.shape for result in grown([np.ones(2), np.ones((1, 3))])] == [(3,), (2, 4)]
