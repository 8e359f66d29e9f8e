"""Checks an operator's two modes against each other, and against finite differences."""

import copy

import numpy as np

import opsmith as om
from opsmith.frontend.results import items_of, rebuilt


def is_inexact(value):
    return value is not None and np.asarray(value).dtype.kind in "fc"


def noise_like(value, random):
    if not is_inexact(value):
        return None
    own = np.asarray(value)
    noise = random.normal(size=own.shape)
    noise = noise + 1j * random.normal(size=own.shape) if own.dtype.kind == "c" else noise
    noise = np.asarray(noise, own.dtype)
    return noise if isinstance(value, np.ndarray) else type(value)(noise)


def inner(left, right):
    """The sum of the products, and of their sizes."""
    pairs = zip(items_of(left), items_of(right), strict=True)
    terms = [(np.conj(a) * b).real for a, b in pairs if a is not None and b is not None]
    return sum(np.sum(x) for x in terms), sum(np.sum(abs(x)) for x in terms)


def moved(function, args, tangents, step):
    pairs = zip(items_of(args), items_of(tangents), strict=True)
    own = (x if t is None else x + step * t for x, t in pairs)
    own = (
        np.array(x) if isinstance(was, np.ndarray) else x
        for x, was in zip(own, items_of(args), strict=True)
    )
    given = copy.deepcopy(rebuilt(args, own))
    return function(*given)


def assert_derivatives(op, *args, reference=None, step=1e-6, tolerance=1e-6, **keywords):
    """The differences are those of `reference`, or else of the operator as it is compiled."""
    random, before = np.random.default_rng(1), copy.deepcopy(args)
    tangents = rebuilt(args, (noise_like(x, random) for x in items_of(args)))
    result, pullback = om.vjp(op, *args, **keywords)
    weights = rebuilt(result, (noise_like(x, random) for x in items_of(result)))
    reverse, size = inner(pullback(weights), tangents)
    same, changes = om.jvp(op, args, tangents, **keywords)
    forward, other_size = inner(changes, weights)
    function = reference or (lambda *given: op(*given, **keywords))
    for own in result, same:
        for got, expected in zip(
            items_of(own), items_of(moved(function, args, tangents, 0)), strict=True
        ):
            np.testing.assert_allclose(got, expected, 1e-9, 1e-9)
    for now, was in zip(items_of(args), items_of(before), strict=True):
        np.testing.assert_array_equal(now, was)
    size = max(size, other_size)
    assert abs(reverse - forward) <= 1e-10 * size + 1e-13, ("modes", reverse, forward)
    (high, scale), (low, _) = (
        inner(moved(function, args, tangents, h), weights) for h in (step, -step)
    )
    slope = (high - low) / (2 * step)
    assert abs(reverse - slope) <= tolerance * size + 1e-14 * scale / step, (
        "slope",
        reverse,
        slope,
    )
