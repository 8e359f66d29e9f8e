"""A foreach with several combiners. No source makes one, so these tests merge adjacent loops."""

import random

import numpy as np
import pytest
from support.fuzzing.compiling import random_settings
from support.fuzzing.each_pass import check_each_pass
from support.guarded import guarded
from support.operators import assert_equal

import opsmith as om
from opsmith.compiler import driver
from opsmith.ir import nodes, walks
from opsmith.ir.rewriter import substituted
from opsmith.passes import FIRST_PASSES, Pass

NAMES = ["sum", "max", "min", "argmax", "argmin", "any", "all"]


@om.op
def statistics(x: om.Tensor, kinds: om.Const[tuple], length: om.Const[int | None]):
    assert x.shape[-1] > 0
    assert length is None or x.shape[-1] == length
    outs = [om.empty(x.shape[:-1], dtype) for _, dtype in kinds]
    for i in om.foreach(x.shape[:-1]):
        found = [reduction(x[*i, k] for k in om.foreach(x.shape[-1])) for reduction, _ in kinds]
        for out, value in zip(outs, found):  # noqa: B905
            out[i] = value
    return outs


def merge_reductions(program):
    for body in [program.body, *(b for s in walks.walk(program.body) for b in s.bodies)]:
        loops = [s for s in body if isinstance(s, nodes.Foreach) and s.combiners]
        for loop in loops[1:]:
            first = loops[0]
            indices = dict(zip(loop.params, first.params, strict=True))
            *statements, end = substituted(loop.bodies[0], indices)
            first.bodies[0][-1:] = [*statements, nodes.Yield(first.terms + end.args)]
            first.combiners += loop.combiners
            first.results += loop.results
            body.remove(loop)


@pytest.fixture
def merging(monkeypatch):
    usual, merge = driver.passes_for, Pass("merge_reductions", merge_reductions)
    monkeypatch.setattr(
        driver, "passes_for", lambda t: [*FIRST_PASSES, merge, *usual(t)[len(FIRST_PASSES) :]]
    )


def random_case(choose):
    dtype = choose.choice([np.float32, np.float64, np.int64, np.complex128])
    shape = [choose.randint(1, 40) for _ in range(choose.randint(0, 1))]
    shape.append(choose.choice([1, 7, 70, 700]))
    values = np.random.default_rng(choose.getrandbits(32)).integers(-50, 50, shape)
    x = (values * (1 + 2j) if dtype is np.complex128 else values).astype(dtype)
    x = choose.choice([x, np.asfortranarray(x), x[..., ::-1], np.repeat(x, 2, -1)[..., ::2]])
    return x, choose.choices(["sum"] if dtype is np.complex128 else NAMES, k=choose.randint(2, 4))


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sampled(2)
def test_reductions_that_share_a_loop_match_numpy(seed, merging, device, portable):
    choose = random.Random(seed)
    x, names = random_case(choose)
    expected = [np.asarray(getattr(np, name)(x, -1)) for name in names]
    kinds = tuple((getattr(om, n), e.dtype) for n, e in zip(names, expected, strict=True))
    arguments = guarded(x, at_end=True), kinds, choose.choice([None, x.shape[-1]])

    def compare(function):
        for got, wanted in zip(function(*arguments), expected, strict=True):
            assert_equal(got, wanted)

    with random_settings(choose, device):
        if x.size < 200:
            check_each_pass(statistics, arguments, compare)
        compare(statistics)
        assert f"foreach {' '.join(names)} (" in statistics.source(*arguments, stage="ir").replace(
            "threads ", ""
        )
