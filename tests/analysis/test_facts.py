import itertools
import random

from opsmith.analysis.facts import Facts
from opsmith.ir import expr as ir
from opsmith.ir.evaluate import evaluate
from opsmith.ir.types import I64

VALUES = range(-4, 6)


def term(choose, leaves, depth):
    """An expression, and the same as a Python function that the simplifier has not seen."""
    if not depth or choose.random() < 0.3:
        if choose.random() < 0.3:
            value = choose.choice([-2, 0, 1, 2, 3, 4, 2**62])
            return ir.const(value), lambda _: value
        position = choose.randrange(len(leaves))
        return leaves[position], lambda point: point[position]
    return joined(
        choose.choice(
            ["add", "add", "sub", "sub", "mul", "min", "max", "floordiv", "mod", "shr", "and"]
        ),
        choose,
        leaves,
        depth - 1,
    )


def joined(op, choose, leaves, depth):
    (a, f), (b, g) = term(choose, leaves, depth), term(choose, leaves, depth)
    return ir.apply(op, a, b), lambda point: evaluate(op, I64, I64, [f(point), g(point)])


def test_whatever_is_proved_or_simplified_holds_at_every_point():
    proved = 0
    for seed in range(4000):
        choose = random.Random(seed)
        with ir.Pool().active():
            leaves = [ir.leaf(I64, bounds=(VALUES[0], VALUES[-1])) for _ in range(2)]
            *given, (goal, holds) = (
                joined(choose.choice(["lt", "le", "ne", "eq"]), choose, leaves, 2) for _ in range(3)
            )
            facts, truths = Facts(), [choose.random() < 0.7 for _ in given]
            for (condition, _), truth in zip(given, truths, strict=True):
                facts.assume(condition, truth)
            if not facts.imply(goal):
                continue
        proved += not goal.is_const
        for point in itertools.product(VALUES, repeat=2):
            assumed = [bool(function(point)) for _, function in given] == truths
            assert holds(point) or not assumed, f"seed {seed} at {point}"
    assert proved > 40
