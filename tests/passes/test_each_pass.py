"""The interpreter of the IR, and the check of each pass that is built on it."""

from dataclasses import replace

import numpy as np
import pytest
from support.fuzzing.each_pass import check_each_pass
from support.levels import HOST, compiling_for
from support.operators import assert_equal, reduced

import opsmith as om
from opsmith import library
from opsmith.backends.cpu import schedule
from opsmith.ir import expr as ir
from opsmith.ir import nodes, walks
from opsmith.ir.rewriter import substituted
from opsmith.runtime import operands
from opsmith.tuning import Split, Tuning

X = np.random.default_rng(0).integers(-9, 9, (11, 13)).astype(np.float32)
SMALL = Tuning(
    tile_side=9,
    split_adjacent=Split(2, 2),
    split_apart=Split(2, 2),
    split_granule=3,
    sweep_fewest_rows=1,
    sweep_fewest_columns=2,
    sweep_fewest_elements=1,
)


def gives(expected, *arguments):
    return lambda function: assert_equal(function(*arguments)[0], expected)


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "any"])
@pytest.mark.parametrize(("x", "axis"), [(X, 0), (X[:2], 1), (X[::-1].T, 1)])
def test_reductions_survive_splitting_and_sweeping(name, x, axis):
    expected = getattr(np, name)(x, axis)
    arguments = getattr(om, name), expected.dtype, x, axis
    with compiling_for(replace(HOST, tuning=SMALL)):
        check_each_pass(reduced, arguments, gives(expected, *arguments))


def test_a_transpose_survives_tiling():
    with compiling_for(replace(HOST, tuning=SMALL)):
        check_each_pass(library.transpose, [X], gives(X.T, X))


@om.kernel
def rotate(x: om.Tensor, out: om.MutableTensor):
    row, k = om.block_idx.x, om.thread_idx.x
    held = om.shared(13, x.dtype)
    lanes = om.simd.load(x, (row, k), 4, om.simd.first(13 - k, 4))
    held[k] = om.simd.sum(lanes)
    om.barrier()
    out[row, k] = held[(k + 1) % 13]


def test_a_kernel_with_barriers_and_vectors_survives_a_gpus_passes(monkeypatch):
    @om.op
    def rotated_windows(x: om.Tensor):
        out = om.empty_like(x)
        rotate[x.shape[0], 13](x, out)
        return out

    monkeypatch.setattr(operands, "DEFAULT_DEVICE", "cuda")
    windows = np.stack([X[:, k : k + 4].sum(1) for k in range(13)], 1)
    check_each_pass(rotated_windows, [X], gives(np.roll(windows, -1, 1), X))


@om.op
def shifted(x: om.Tensor, by: int):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        out[i] = x[i + by] if i else 0
    return out


def drop_checks(program):
    for statement in walks.walk(program.body):
        for body in statement.bodies:
            body[:] = [inner for inner in body if not isinstance(inner, nodes.Bounds)]


def test_a_pass_that_drops_a_needed_check_is_named(monkeypatch):
    def raises(function):
        with pytest.raises(IndexError, match="index 13 is out of range"):
            function(X[0], 1)

    check_each_pass(shifted, [X[0], 1], raises)
    monkeypatch.setattr(schedule, "order_axes", drop_checks)
    with pytest.raises(AssertionError, match="first wrong after the pass `order_axes`") as raised:
        check_each_pass(shifted, [X[0], 1], raises)
    assert "x has no index [13]" in str(raised.value.__cause__)


def test_a_pass_that_changes_a_value_is_named(monkeypatch):
    def store_ones(program):
        for statement in walks.walk(program.body):
            if isinstance(statement, nodes.Store):
                statement.args[-1] = ir.const(1, statement.buffer.type)

    monkeypatch.setattr(schedule, "collapse_axes", store_ones)
    with pytest.raises(AssertionError, match="first wrong after the pass `collapse`"):
        check_each_pass(library.transpose, [X], gives(X.T, X))


def test_a_pass_that_binds_a_leaf_twice_is_named(monkeypatch):
    def repeat_loop(program):
        program.body[-1:-1] = substituted(walks.outermost_foreaches(program.body), {})

    monkeypatch.setattr(schedule, "fuse_multiply_add", repeat_loop)
    with pytest.raises(AssertionError, match="first wrong after the pass `fma`") as raised:
        check_each_pass(library.transpose, [X], gives(X.T, X))
    assert "is bound twice" in str(raised.value.__cause__)
