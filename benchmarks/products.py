"""Our matmul and attention, against the fastest of OpenBLAS, PyTorch and ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import threadpoolctl
import torch
from onnx import TensorProto, helper
from torch.nn import functional

from benchmarks import roofline
from benchmarks.comparison import Call, Comparison, against_fastest, aligned
from benchmarks.page import peak_cell
from opsmith import library
from opsmith.compiler import settings

_HEADS, _LENGTH, _DEPTH = 8, 2048, 64
_QUERIES_IN_A_BLOCK = 128
_DOMAIN = "com.microsoft"  # This holds the operators that ONNX Runtime adds to the standard.

_generator = np.random.default_rng(0)


def _random(*shape: int) -> Any:
    return aligned(_generator.standard_normal(shape, np.float32))


def _row(title: str, ours: Call, peers: dict[str, Call], flops: float, target: float) -> Comparison:
    own, theirs, name = against_fastest(ours, peers, 0.6)
    shares = (
        peak_cell(roofline.share_of_peak(flops, own.seconds)),
        peak_cell(roofline.share_of_peak(flops, theirs.seconds), is_peer=True),
    )
    return Comparison(f"{title} ({name})", own, theirs, target, shares)


def _matmul(m: int, k: int, n: int, target: float) -> Comparison:
    a, b, out = _random(m, k), _random(k, n), _random(m, n)
    left, right = torch.from_numpy(a), torch.from_numpy(b)
    ours = partial(library.matmul, a, b)
    peers = {
        "OpenBLAS": partial(np.matmul, a, b, out=out),
        "PyTorch": partial(torch.matmul, left, right, out=torch.from_numpy(out)),
    }
    if torch.backends.mkldnn.is_available():
        # MKL holds back on CPUs that are not Intel's, and oneDNN does not.
        operands = left.to_mkldnn(), right.T.contiguous().to_mkldnn()
        peers["PyTorch's oneDNN"] = partial(functional.linear, *operands)
    expected = a.astype(float) @ b
    for call in ours, *peers.values():
        out.fill(0)
        np.testing.assert_allclose(torch.as_tensor(call()).to_dense(), expected, atol=3e-4)
    return _row(f"matmul, {m} x {k} x {n}", ours, peers, 2 * m * k * n, target)


def _attention_on_openblas(q: Any, k: Any, v: Any, causal: bool, pool: ThreadPoolExecutor) -> Call:
    """Each thread takes a head, and goes through it in blocks of queries that stay in the cache."""
    out, blas = aligned(q), threadpoolctl.ThreadpoolController().select(user_api="blas")
    future = np.triu(np.full((_QUERIES_IN_A_BLOCK,) * 2, -np.inf, np.float32), 1)

    def attend(head: int) -> None:
        scaled = q[0, head] * _DEPTH**-0.5
        for start in range(0, _LENGTH, _QUERIES_IN_A_BLOCK):
            end = start + _QUERIES_IN_A_BLOCK
            seen = end if causal else _LENGTH
            scores = scaled[start:end] @ k[0, head, :seen].T
            if causal:
                scores[:, start:] += future
            scores -= scores.max(1, keepdims=True)
            np.exp(scores, out=scores)
            mixed = scores @ v[0, head, :seen]
            np.divide(mixed, scores.sum(1, keepdims=True), out=out[0, head, start:end])

    def attention() -> Any:
        with blas.limit(limits=1):
            list(pool.map(attend, range(_HEADS)))
        return out

    return attention


def _attention_in_onnx_runtime(q: Any, k: Any, v: Any, causal: bool) -> Call:
    """Its fused operator is given the layout that it prefers, with the heads side by side."""
    shape = 1, _LENGTH, _HEADS * _DEPTH
    arrays = {"q": q, "k": k, "v": v}
    feed = {name: aligned(x.swapaxes(1, 2).reshape(shape)) for name, x in arrays.items()}
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in [*feed, "out"]
    )
    attributes = {"num_heads": _HEADS, "unidirectional": int(causal)}
    node = helper.make_node("MultiHeadAttention", feed, ["out"], domain=_DOMAIN, **attributes)
    model = helper.make_model(
        helper.make_graph([node], "attention", inputs, [output]),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_DOMAIN, 1)],
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.thread_count()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0].reshape(1, _LENGTH, _HEADS, _DEPTH).swapaxes(1, 2)


def _attention(causal: bool) -> Comparison:
    arrays = _random(3, 1, _HEADS, _LENGTH, _DEPTH)
    ours = partial(library.attention, *arrays, causal)
    title = f"{'causal attention' if causal else 'attention'}, {_HEADS} x {_LENGTH} x {_DEPTH}"
    flops = (2 if causal else 4) * _HEADS * _LENGTH**2 * _DEPTH
    with ThreadPoolExecutor(settings.thread_count()) as pool:
        peers = {
            "PyTorch": partial(
                functional.scaled_dot_product_attention, *torch.from_numpy(arrays), is_causal=causal
            ),
            "OpenBLAS": _attention_on_openblas(*arrays, causal, pool),
            "ONNX Runtime": _attention_in_onnx_runtime(*arrays, causal),
        }
        for peer in peers.values():
            np.testing.assert_allclose(ours(), peer(), atol=1e-5)
        return _row(title, ours, peers, flops, 1.25)


def against_the_fastest() -> Iterator[Comparison]:
    yield _matmul(1024, 1024, 1024, 1.15)
    yield _matmul(1001, 997, 1003, 1.25)
    yield _attention(causal=False)
    yield _attention(causal=True)
