"""Each operator of the host library against PyTorch. native/tests has the rest of its ABI."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import opsmith as om

HEADER = Path(om.get_include(), "opsmith/acl.h").read_text()
DECLARED = dict(re.findall(r"(?ms)^OPSMITH_ACLNN\(aclnn(\w+), (.*?)\);", HEADER))


@cache
def in_place(name):
    """The operator with its outputs as arguments, as a C caller has it."""
    prototype = f"aclnn{name}GetWorkspaceSize({DECLARED[name]}, uint64_t *, aclOpExecutor **)"
    return om.aclnn.bind(prototype, updates=re.findall(r"\b(out|\w+Out\w*)\b", prototype))


def random(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return (torch.randn(shape, generator=generator) * 9).to(dtype)


X, WHOLE = random(3, 5, 37), random(3, 5, 37, dtype=torch.int32)
STRIDED = random(37, 6, 10).permute(1, 2, 0)[::2, 1::2]
HALF, BRAIN = X.half(), X.bfloat16()
WEIGHT, BIAS = random(5, 37), random(37, 5).T


def rms_norm(x, gamma, eps):
    axes = tuple(range(-gamma.ndim, 0))
    rstd = x.float().square().mean(axes, keepdim=True).add(eps).rsqrt()
    return (x * rstd * gamma).to(x.dtype), rstd


def reduce_sum(x, dims, keep, dtype):
    return x.sum(dims or None, keepdim=keep, dtype=dtype)


# Each operator's reference, and arguments for both.
CASES = {
    "ArgMin": (torch.argmin, [(X, 0, False), (STRIDED, -1, True), (WHOLE // 9, 1, False)]),
    "Add": (
        lambda x, y, alpha: torch.add(x, y, alpha=alpha),
        [(X, STRIDED, 0.5), (WHOLE, WHOLE[0], -3), (HALF, WHOLE, 1), (X[:0], X[0], 1)],
    ),
    "Adds": (
        lambda x, y, alpha: torch.add(x, y, alpha=alpha),
        [(X, 3, 2), (WHOLE, 2.5, 1), (BRAIN, True, 1), (X.to(torch.complex64), 1j, 2 - 1j)],
    ),
    "Softmax": (torch.softmax, [(X, -1), (STRIDED, 1), (HALF, 0)]),
    "Cat": (torch.cat, [([X, STRIDED, X[:, :0]], 1), ([WHOLE], -1), ([WHOLE, WHOLE.long()], 0)]),
    "ReduceSum": (
        reduce_sum,
        [
            (X, [0, -1], True, torch.float64),
            (WHOLE, [], False, torch.int64),
            (STRIDED, [1], False, torch.int32),
            (X[:, :0], [1], False, torch.float32),
        ],
    ),
    "RmsNorm": (rms_norm, [(X, WEIGHT[0], 1e-6), (STRIDED, BIAS, 2.0), (HALF, HALF[0, 0], 1e-3)]),
    "Cast": (torch.Tensor.to, [(X, torch.int16), (STRIDED, torch.bfloat16), (WHOLE, torch.bool)]),
    "Topk": (torch.topk, [(X, 4, -1, True, True), (STRIDED, 2, 1, False, True)]),
    "LayerNorm": (
        torch.native_layer_norm,
        [(X, [5, 37], WEIGHT, BIAS, 0.5), (STRIDED, [37], None, None, 1e-5)],
    ),
}


def assert_close(got, expected):
    if got.is_floating_point() or got.is_complex():
        tolerance = 2**-7 if got.element_size() == 2 else 2e-5
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=2e-5)
    else:
        assert torch.equal(got, expected)


def test_every_operator_is_tested():
    assert DECLARED.keys() == {*CASES, "InplaceAdd", "Matmul"}


@pytest.mark.parametrize(
    ("name", "number"), [(name, k) for name in CASES for k in range(len(CASES[name][1]))]
)
def test_operators(name, number):
    reference, args = CASES[name][0], CASES[name][1][number]
    expected = reference(*args)
    expected = expected if isinstance(expected, tuple) else [expected]
    outs = [torch.ones(e.shape, dtype=e.dtype) for e in expected]
    in_place(name)(*args, *outs)
    for got, wanted in zip(outs, expected, strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize(
    ("a", "b"), [(WHOLE.float(), BIAS.round().T), (X[0].round(), X[0, 0].round())]
)
def test_matmul(a, b):
    out = torch.empty_like(a @ b)
    in_place("Matmul")(a, b, out, 1)
    assert torch.equal(out, a @ b)


def test_adding_in_place_and_to_itself():
    x = WHOLE[0, :, :5].clone()
    expected = x + 2 * x.T
    in_place("InplaceAdd")(x, x.T, 2)
    assert torch.equal(x, expected)
    in_place("InplaceAdd")(x.T, x.T, 1)
    assert torch.equal(x, 2 * expected)


def test_strided_and_narrow_outputs():
    memory = torch.zeros(37, 10, dtype=torch.int32)
    in_place("ArgMin")(X, 0, False, memory.T[::2])
    assert torch.equal(memory.T[::2], X.argmin(0))
    assert not memory.T[1::2].any()


def test_absent_outputs():
    out = torch.empty_like(X)
    in_place("LayerNorm")(X, [37], None, BIAS[0], 1e-5, out)
    assert_close(out, functional.layer_norm(X, [37], None, BIAS[0]))


OUT, INDICES = torch.empty(3, 5, 37), torch.empty(3, 5, 37, dtype=torch.int64)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("Softmax", (None, 0, OUT), r"PARAM_NULLPTR \(161001\): self"),
        ("Softmax", (X, 3, OUT), r"PARAM_INVALID \(161002\).*dim 3 is out of range"),
        ("Softmax", (X, 0, OUT[:2]), r"out must have shape \(3, 5, 37\), got \(2, 5, 37\)"),
        ("Softmax", (X, 0, OUT[0]), "an output"),
        ("Add", (X, X[:2], 1, OUT), "broadcast"),
        ("Add", (X, X, 1, INDICES), "cannot be stored in an output of int64"),
        ("Add", (WHOLE, WHOLE, 0.5, INDICES), r"stage two.*alpha must be whole for int32, got 0.5"),
        ("ArgMin", (X, 0, False, OUT[0]), "indices are int32 or int64"),
        ("Cast", (X, np.float16, OUT), "the dtype that is asked for"),
        ("Matmul", (X, X, OUT, 7), "cubeMathType"),
        ("Topk", (X, 38, -1, True, True, OUT, INDICES), "38"),
        ("LayerNorm", (X, [5], None, None, 0.0, OUT), "normalizedShape"),
        ("RmsNorm", (X, X[0, 0, :5], 0.0, OUT, torch.empty(3, 5, 1)), "gamma must have shape"),
    ],
)
def test_bad_arguments(name, args, message):
    with pytest.raises(RuntimeError, match=f"aclnn{name}.*{message}"):
        in_place(name)(*args)
