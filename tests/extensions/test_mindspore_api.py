"""Operators written with ms_extension/all.h."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import opsmith as om

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).standard_normal((4, 6), np.float32)


@pytest.fixture(scope="module")
def ops(builder):
    return builder("mindspore").load()


def test_the_argmin_of_mindspores_tutorial_builds_unchanged(tmp_path):
    pages = list(ROOT.parent.glob("shared/*/cpp-operators.txt"))
    if not pages:
        pytest.skip("the tutorial is in ../shared, which is absent")
    source = tmp_path / "argmin.cpp"
    source.write_text(re.search(r"```cpp\n(.*?)```", pages[0].read_text(), re.DOTALL)[1])
    arg_min = om.CustomOpBuilder("my_custom", source, backend="CPU").load().npu_arg_min
    cube = np.random.default_rng(1).standard_normal((3, 4, 5), np.float32)
    cube[1, 2, 3] = np.nan
    for x, dim, keep in [(cube, 0, False), (cube, -1, True), (cube[::-1, :, 1:].T, 1, False)]:
        assert_array_equal(arg_min(x, dim, keep), x.argmin(dim, keepdims=keep), strict=True)
    assert arg_min(np.array(7), 0, False) == 0
    with pytest.raises(RuntimeError, match="npu_arg_min: Infer shape failed"):
        arg_min(cube, 3, False)


def test_the_example_runs(run):
    printed = run([sys.executable, ROOT / "examples/aclnn/run.py"])
    assert printed == "arg_min and leaky_relu agree with NumPy."


def test_aclnn_runners(ops):
    assert_array_equal(ops.add(X, X[::-1]), X + X[::-1])
    assert_array_equal(ops.add(X.T, X.T, alpha=-2.0), -X.T)
    assert_array_equal(ops.cat([X, X[::2], X[:0]]), np.concatenate([X, X[::2]]))


def test_several_runners_with_constants_and_views(ops):
    assert_array_equal(ops.chain(X.T, om.float64), X.T.astype(np.float64) + 2 + 5, strict=True)


@pytest.mark.parametrize("weight", [None, X[0]])
def test_optional_tensors_and_several_outputs(ops, weight):
    out, rstd = ops.layer_norm(X, weight)
    scale = None if weight is None else torch.from_numpy(weight)
    expected, _, expected_rstd = torch.native_layer_norm(
        torch.from_numpy(X), [6], scale, None, 1e-5
    )
    assert_allclose(out, expected, 1e-5, 1e-6)
    assert_allclose(rstd, expected_rstd, 1e-5)


def test_no_output(ops):
    x, y = X.copy(), np.broadcast_to(np.float32(1), (4, 3))
    assert ops.add_(x[::-1, ::2], y) is None
    assert_array_equal(x, X + np.float32([1, 0] * 3))
    with pytest.raises(ValueError, match="must be writable"):
        ops.add_(y, y)


@pytest.mark.parametrize("name", ["add_", "host_add_"])
def test_a_runner_with_no_outputs_and_arguments_that_overlap(ops, name):
    add = getattr(ops, name)
    pairs = [np.s_[:, ::-1], np.s_[1:, :-1], np.s_[::2, ::2], np.s_[:, :]]
    for written, read in pairs:
        x, expected = X[0].copy(), X[0].copy()
        expected[written] += X[0][read]
        add(x[written], x[read])
        assert_array_equal(x, expected)
    with pytest.raises(ValueError, match="overlaps itself"):
        add(np.lib.stride_tricks.as_strided(x, (6,), (0,)), X[0])


def test_the_host_librarys_outputs_are_written_whatever_is_listed(ops):
    with pytest.raises(ValueError, match="must be writable"):
        ops.wrong(np.frombuffer(bytes(8), np.float32), "swapped")


def test_runners_of_ones_own(ops):
    assert_array_equal(ops.copy(X.T), X.T)
    assert_array_equal(ops.host_transpose(X[::-1, 1::2]), X[::-1, 1::2].T)
    with pytest.raises(ValueError, match=r"accessor of rank 2 does not fit shape \(6,\)"):
        ops.host_transpose(X[0])


def test_every_kind_of_argument_reaches_stage_one(builder, vendor):
    tensors = [X.T, np.zeros((1, 2, 3), np.int8)]
    rest = 2 - 3j, [1, -2], [0.5], [True, False], "é!", om.bfloat16, -3, 1.5, 2.5, True
    text = builder("mindspore").load().describe(tensors, None, *rest).tobytes().rstrip(b"\0")
    assert text.decode().split(";") == [
        *["0/2[6 4][4 1]", "2/47[1 2 3][6 3 1]", "null", *["17[2 -3]"] * 3],
        *["[1 -2]", "[0.5]", "[1 0]", "é!", "[27 -3 1.5 2.5 1]"],
    ]


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("log", RuntimeError, r"^wrong: shape \[4, 6\] is wrong\n  at .*mindspore.cpp:\d+$"),
        ("value", ValueError, "a bad value"),
        ("null", RuntimeError, "is null"),
        ("missing", RuntimeError, "(?s)aclnnNoSuchThing was not found.*libopsmith_acl.so"),
        ("count", TypeError, "aclnnSoftmax takes 3 arguments, got 2"),
        ("kind", TypeError, "argument 3 of aclnnAdd is an aclScalar, got a double"),
        ("stage", RuntimeError, r"GetWorkspaceSize \(stage one\).*PARAM_INVALID.*dim 9"),
        ("unset", RuntimeError, "call SetLaunchFunc before Run"),
    ],
)
def test_errors(ops, how, kind, message):
    with pytest.raises(kind, match=message):
        ops.wrong(X, how)


def test_the_declared_number_of_outputs_is_checked(ops):
    with pytest.raises(RuntimeError, match="declares 3 outputs, but returns 2"):
        ops.miscounted(X, None, 1e-5)
