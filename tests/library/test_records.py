import ast
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.operators import assert_equal
from support.records import RECORDS, realised

import opsmith as om
from opsmith import library

pytestmark = pytest.mark.usefixtures("portable")


def arguments_of(sample, dtype):
    return realised(list(sample), dtype, np.random.default_rng(0))


def compare(name, arguments):
    record = RECORDS[name]
    with warnings.catch_warnings(action="ignore"):
        results = getattr(library, name)(*arguments), record.reference(*arguments)
    for got, expected in zip(
        *(r if isinstance(r, tuple) else [np.asarray(r)] for r in results), strict=True
    ):
        if not record.rounds or got.dtype.kind in "iub":
            assert_equal(got, expected)
            continue
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        tolerance = om.finfo(got.dtype).eps * (1 if got.itemsize == 2 else 20)
        a, b = got.astype(complex), expected.astype(complex)
        typical = np.abs(b[np.isfinite(b)]).sum() / max(b.size, 1)
        np.testing.assert_allclose(a, b, tolerance, tolerance * typical)


def test_every_operator_has_a_record():
    assert sorted(RECORDS) == library.__all__


@pytest.mark.parametrize("name", RECORDS)
def test_samples(name):
    for sample in RECORDS[name].samples:
        compare(name, arguments_of(sample, om.float32))


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.sampled(4)
def test_dtypes(name):
    for dtype in RECORDS[name].dtypes:
        compare(name, arguments_of(RECORDS[name].samples[0], dtype))


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.sampled(3)
def test_awkward_strides_shapes_and_values(name):
    record = RECORDS[name]
    arguments = arguments_of(record.samples[0], om.float64)
    # Attention's head sizes each compile anew, and the others' sizes multiply.
    is_quick = name not in ("attention", "conv1d", "conv2d", "nms")
    om.testing.check_op(
        getattr(library, name), record.reference, *arguments, rtol=1e-10, vary_shapes=is_quick
    )


@pytest.mark.parametrize("name", RECORDS)
def test_bad_inputs(name):
    for sample, error, message in RECORDS[name].bad:
        with pytest.raises(error, match=message):
            getattr(library, name)(*arguments_of(sample, om.float32))


@pytest.mark.parametrize("name", ["matmul", "attention", "topk"])
@pytest.mark.cpu
def test_explicit_vectors_at_every_width(level, name):
    operator = getattr(library, name)
    try:
        operator._variants.clear()
        for sample in RECORDS[name].samples[:3] + RECORDS[name].samples[-1:]:
            compare(name, arguments_of(sample, om.float32))
    finally:
        operator._variants.clear()


@pytest.mark.cpu
def test_attention_needs_no_workspace():
    x = np.ones((64, 8), np.float32)
    allocations = re.findall(r"allocate @.*: (\w+)", library.attention.source(x, x, x, True))
    assert set(allocations) == {"output", "local"}


def test_causal_attention_is_blind_to_later_keys_and_values():
    q, k, v = np.random.default_rng(0).normal(size=(3, 200, 8))
    for end in (1, 21, 100):
        spoiled = (np.where(np.arange(200)[:, None] < end, x, np.nan) for x in (k, v))
        assert_equal(
            library.attention(q, *spoiled, True)[:end], library.attention(q, k, v, True)[:end]
        )


def test_the_library_uses_only_the_public_language():
    for path in Path(library.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                # The tensor cores' instructions stay private until a GPU has run them.
                if (path.stem, ast.unparse(node)) == (
                    "attention_cores",
                    "from ..language import warps",
                ):
                    continue
                assert node.level <= 1 and not (node.module or "").startswith("opsmith"), path
            elif isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_"), path


def test_your_operator_may_call_the_library_with_a_scalar():
    @om.op
    def doubled_total(x: om.Tensor):
        return library.sum(library.multiply(x, np.float32(2)), 0)

    assert_equal(doubled_total(np.ones((3, 2), np.float32)), np.full(2, 6, np.float32))
