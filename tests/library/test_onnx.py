"""The node tests that ship in the onnx package, for each operator that we have."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import opsmith as om
from opsmith import library
from opsmith.language.dtypes import find_dtype


class InapplicableError(Exception):
    """The test is of an option or a dtype that our operator does not have."""


def only(condition):
    if not condition:
        raise InapplicableError


def reduction(operator):
    def run(x, given=None, *, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = tuple(map(int, (axes or ()) if given is None else given))
        # ONNX gives the extreme of nothing a value, where NumPy raises.
        only(x.size or operator not in (library.max, library.min))
        return operator(x, axes or (() if noop_with_empty_axes else None), bool(keepdims))

    return run


def position(operator):
    def run(x, *, axis=0, keepdims=1, select_last_index=0):
        only(not select_last_index)
        return operator(x, axis, bool(keepdims))

    return run


def divide(a, b):
    only(a.dtype.kind == "f")  # ONNX truncates integers
    return library.divide(a, b)


def cast(x, *, to, **_for_float8):
    dtype = find_dtype(onnx.helper.tensor_dtype_to_np_dtype(to))
    only(dtype)
    return library.cast(x, dtype)


def cumsum(x, axis, *, exclusive=0, reverse=0):
    only(not exclusive and not reverse)
    return library.cumsum(x, int(axis)).astype(x.dtype)  # as NumPy's, ours widens integers


def scatter(x, index, source, *, axis=0, reduction=b"none"):
    only(reduction == b"add")
    return library.scatter_add(x, axis, index, source)


def attention(q, k, v, *others, is_causal=0, scale=None, q_num_heads=0, kv_num_heads=0, **options):
    only(not others and not options)
    if is_flat := q.ndim == 3:
        heads = (q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)
        q, k, v = (x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2) for x, count in heads)
    grouped = q.reshape(len(q), k.shape[1], -1, *q.shape[2:])  # each group's keys broadcast
    out = library.attention(grouped, k[:, :, None], v[:, :, None], bool(is_causal), scale)
    out = out.reshape(*q.shape[:3], -1)
    return out.swapaxes(1, 2).reshape(len(q), q.shape[2], -1) if is_flat else out


OPERATORS = {
    "Add": library.add,
    "Sub": library.subtract,
    "Mul": library.multiply,
    "Div": divide,
    "Where": library.where,
    "Cast": cast,
    "Relu": library.relu,
    "Gelu": lambda x, *, approximate=b"none": library.gelu(x, approximate == b"tanh"),
    "Swish": lambda x, *, alpha=1.0: only(alpha == 1) or library.silu(x),
    "ReduceSum": reduction(library.sum),
    "ReduceMean": reduction(library.mean),
    "ReduceMax": reduction(library.max),
    "ReduceMin": reduction(library.min),
    "ArgMax": position(library.argmax),
    "ArgMin": position(library.argmin),
    "CumSum": cumsum,
    "TopK": lambda x, k, *, axis=-1, largest=1, sorted=1: library.topk(
        x, k[0], axis, bool(largest)
    ),
    "Softmax": lambda x, *, axis=-1: library.softmax(x, axis),
    "LogSoftmax": lambda x, *, axis=-1: library.log_softmax(x, axis),
    "LayerNormalization": lambda *xs, axis=-1, epsilon=1e-5: library.layer_norm(
        *xs, eps=epsilon, dim=axis
    ),
    "RMSNormalization": lambda *xs, axis=-1, epsilon=1e-5: library.rms_norm(
        *xs, eps=epsilon, dim=axis
    ),
    "Transpose": lambda x, *, perm=None: library.transpose(x, perm),
    "Concat": lambda *xs, axis: library.concatenate(xs, axis),
    "GatherElements": lambda x, index, *, axis=0: library.gather(x, axis, index),
    "ScatterElements": scatter,
    "MatMul": library.matmul,
    "Attention": attention,
}


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def check(case, node):
    ((inputs, outputs),) = case.data_sets
    inputs = list(map(as_array, inputs))
    only(all(find_dtype(x.dtype) for x in inputs))
    options = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    results = OPERATORS[node.op_type](*inputs, **options)
    # Further outputs, such as a layer's mean, are not ours to give.
    for got, wanted in zip(
        results if isinstance(results, tuple) else [results], map(as_array, outputs), strict=False
    ):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
        # ONNX computes its 16-bit answers in 16 bits.
        rtol = 4 * om.finfo(got.dtype).eps if got.dtype in (om.float16, om.bfloat16) else 1e-5
        np.testing.assert_allclose(
            got.astype(float), wanted.astype(float), rtol, 1e-6, err_msg=case.name
        )


def test_node_tests(portable):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, skipped, covered = 0, 0, set()
    for case in cases:
        node, *others = case.model.graph.node
        if not others and node.op_type in OPERATORS and "_expanded" not in case.name:
            try:
                check(case, node)
                passed += 1
                covered.add(node.op_type)
            except InapplicableError:
                skipped += 1
    assert covered == set(OPERATORS)
    page = " ".join((Path(__file__).parents[2] / "docs/library.md").read_text().split())
    stated = re.search(r"onnx ([\d.]+) has (\d+) .*? (\d+) apply, and all \3 pass", page).groups()
    assert stated == (onnx.__version__, str(passed + skipped), str(passed))
