"""The dependence analysis, against running both accesses of every iteration in Python."""

import itertools
import random

import pytest

from opsmith.analysis.dependences import Dependences
from opsmith.ir import builder, nodes, walks
from opsmith.ir import expr as ir
from opsmith.ir.indices import Element
from opsmith.ir.types import F32, I64


def analysed(extents, first, second, guard=None, inner=1):
    """Each index function takes the loop's indices, an inner loop's, and a run-time scalar."""
    with ir.Pool().active():
        scalar, size = ir.leaf(I64), ir.leaf(I64, bounds=(0, 1 << 40))
        buffer = nodes.Buffer(1, "x", F32, "mutable", [])

        def access(index, outer):
            def body(k):
                indices = tuple(ir.const(0) + part for part in index(*outer, k, scalar))
                element = Element(indices, (size,) * len(indices))
                return [nodes.Store.at(buffer, element, [ir.const(0, F32)])]

            return builder.foreach([ir.const(inner)], body)

        def iteration(*outer):
            body = [access(first, outer), access(second, outer)]
            return [nodes.If([guard(*outer)], bodies=[body, []])] if guard else body

        loop = builder.foreach([size if n is None else ir.const(n) for n in extents], iteration)
        return Dependences(loop).distance(*walks.find([loop], nodes.Store))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (lambda i, k, s: [i], lambda i, k, s: [i], (0,)),
        (lambda i, k, s: [i], lambda i, k, s: [i - 2], (2,)),
        (lambda i, k, s: [3 * i], lambda i, k, s: [3 * i + 6], (-2,)),
        (lambda i, k, s: [i + s], lambda i, k, s: [s + i + 1], (-1,)),
        (lambda i, k, s: [i, k], lambda i, k, s: [i, 3 - k], (0,)),
        (lambda i, k, s: [4 * i + k], lambda i, k, s: [4 * i + k], (0,)),
        (lambda i, k, s: [3 * i + k], lambda i, k, s: [3 * i + k], (None,)),
        (lambda i, k, s: [2 * i], lambda i, k, s: [2 * i + 1], None),
        (lambda i, k, s: [i, k], lambda i, k, s: [i, k + 4], None),
        (lambda i, k, s: [i], lambda i, k, s: [i + s], (None,)),
        (lambda i, k, s: [k], lambda i, k, s: [k], (None,)),
        (lambda i, k, s: [i // 2], lambda i, k, s: [i // 2], (None,)),
    ],
)
def test_distances_in_a_loop_of_run_time_length(first, second, expected):
    assert analysed([None], first, second, inner=4) == expected


def test_each_axis_has_its_own_distance():
    stencil = analysed([None, None], lambda i, j, *_: [i, j], lambda i, j, *_: [i - 1, j + 2])
    assert stencil == (1, -2)
    assert analysed([None, None], lambda i, j, *_: [i], lambda i, j, *_: [i]) == (0, None)
    assert analysed([None, 8], *[lambda i, j, *_: [8 * i + j]] * 2) == (0, 0)


def test_a_branch_can_keep_accesses_apart():
    lower, upper = (lambda i, j, *_: [i, j]), (lambda i, j, *_: [i, i + 1 + j])
    assert analysed([None, 4], lower, upper) is not None
    assert analysed([None, 4], lower, upper, guard=lambda i, j: i >= 4) is None


def test_a_product_that_wraps_may_meet_itself():
    assert analysed([None], *[lambda i, *_: [i * 2**62]] * 2) == (None,)


def random_index(choose, count):
    """A function of `count` numbers, which may be Python's or the IR's."""
    factors = [choose.choice([0, 0, 1, 1, -1, 2, 3, 4]) for _ in range(count)]
    start, divisor = choose.randint(-3, 3), choose.choice([1, 1, 1, 1, 2, 3])
    return lambda *xs: sum((x * f for x, f in zip(xs, factors, strict=True)), start) // divisor


def test_every_meeting_is_within_the_answer():
    exact = 0
    for seed in range(600):
        choose = random.Random(seed)
        extents, inner = [choose.randint(1, 4) for _ in range(choose.randint(1, 2))], 2
        parts = [random_index(choose, len(extents) + 2) for _ in range(choose.randint(1, 2))]
        others = [
            part if choose.random() < 0.6 else random_index(choose, len(extents) + 2)
            for part in parts
        ]
        shift, limit = choose.choice([0, 0, 1, -2]), choose.randint(0, 6)

        def first(*xs, parts=parts):
            return [part(*xs) for part in parts]

        def second(*xs, parts=others, shift=shift):
            return [part(*xs) + shift for part in parts]

        def guard(*outer, limit=limit):
            return sum(outer) < limit

        given = [n if choose.random() < 0.6 else None for n in extents]
        distance = analysed(given, first, second, guard, inner)
        exact += distance is None or None not in distance
        points = [p for p in itertools.product(*map(range, [*extents, inner])) if guard(*p[:-1])]
        for a, b, scalar in itertools.product(points, points, (-1, 0, 2)):
            if first(*a, scalar) == second(*b, scalar):
                assert distance is not None, f"seed {seed}"
                for along, here, there in zip(distance, a, b, strict=False):
                    assert along in (None, there - here), f"seed {seed}"
    assert exact > 160
