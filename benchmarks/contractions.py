"""Products and convolutions from plain loops, against OpenBLAS, PyTorch and ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

import opsmith as om
from benchmarks import plain_products as plain
from benchmarks import roofline
from benchmarks.comparison import Call, Comparison, against_fastest, aligned
from benchmarks.page import peak_cell
from examples.graphs import resnet
from opsmith import library

_generator = np.random.default_rng(0)

# Each is a batch, and then rows, depth and columns. With "T", the right operand is transposed.
_TOKENS = 1, 2, 4, 8, 16, 64, 256, 2048
SHAPES: list[tuple[str, int, int, int, int]] = [
    *(("T", 1, tokens, 768, 2304) for tokens in _TOKENS),
    *(("T", 1, tokens, 3072, 768) for tokens in _TOKENS),
    *(("", 1, tokens, 768, 3072) for tokens in _TOKENS),
    *(("T", 1, tokens, 4096, 4096) for tokens in (1, 8, 32, 128)),
    *(("", 1, n, n, n) for n in (16, 33, 64, 127, 256, 2048)),
    ("", 1, 8, 4096, 4096),
    ("", 1, 16, 65536, 16),
    ("T", 1, 64, 16384, 64),
    ("", 1, 65536, 16, 16),
    ("", 1, 4096, 4096, 8),
    ("", 1, 2048, 32, 2048),
    ("", 1, 1001, 37, 333),
    ("T", 96, 128, 64, 128),
    ("", 96, 128, 128, 64),
    ("", 4096, 16, 16, 16),
]

# ResNet-50's distinct convolutions: the input's side and channels, the filters, taps and stride.
LAYERS = [
    (224, 3, 64, 7, 2),
    *((56, ins, outs, 1, 1) for ins, outs in ((64, 64), (64, 256), (256, 64), (256, 128))),
    (56, 64, 64, 3, 1),
    *(
        layer
        for side, n in ((28, 128), (14, 256), (7, 512))
        for layer in (
            (2 * side, n, n, 3, 2),
            (2 * side, 2 * n, 4 * n, 1, 2),
            (side, n, 4 * n, 1, 1),
            (side, 4 * n, n, 1, 1),
            (side, n, n, 3, 1),
        )
    ),
    (28, 512, 256, 1, 1),
    (14, 1024, 512, 1, 1),
]


def _random(*shape: int, dtype: Any = np.float32) -> Any:
    return aligned(_generator.standard_normal(shape).astype(dtype))


def _row(
    title: str,
    ours: Call,
    peers: dict[str, Call],
    target: float,
    flops: float = 0,
    error: float = 1e-5,
) -> Comparison:
    """A row with `flops` also gives each side's share of the float32 peak."""
    found = np.asarray(ours(), float)
    for peer in peers.values():
        expected = torch.as_tensor(peer()).to_dense().double().numpy()
        assert np.abs(found - expected).max() <= error * np.abs(expected).max(), title
    own, theirs, name = against_fastest(ours, peers)
    shares = [roofline.share_of_peak(flops, sample.seconds) for sample in (own, theirs)]
    cells = (peak_cell(shares[0]), peak_cell(shares[1], is_peer=True)) if flops else ("", "")
    return Comparison(f"{title} ({name})", own, theirs, target, cells)


def _blas(a: Any, b: Any) -> dict[str, Call]:
    out = aligned(a @ b)
    left, right, result = map(torch.from_numpy, (a, b, out))
    peers: dict[str, Call] = {
        "OpenBLAS": partial(np.matmul, a, b, out=out),
        "PyTorch": partial(torch.matmul, left, right, out=result),
    }
    if a.ndim == b.ndim == 2 and a.dtype == np.float32 and torch.backends.mkldnn.is_available():
        # MKL holds back on CPUs that are not Intel's, and oneDNN does not.
        operands = left.to_mkldnn(), right.T.contiguous().to_mkldnn()
        peers["PyTorch's oneDNN"] = partial(functional.linear, *operands)
    return peers


def _distances_on_openblas(a: Any, b: Any) -> Any:
    """As PyTorch's do, these come from one product of rows that are extended by their norms."""
    (left, ones), (right, units) = (((x * x).sum(1), np.ones_like(x[:, 0])) for x in (a, b))
    squares = np.c_[-2 * a, left, ones] @ np.c_[b, units, right].T
    return np.sqrt(squares, out=squares)


def _convolution(layer: tuple[int, ...], channels_last: bool, target: float) -> Comparison:
    side, ins, outs, taps, stride = layer
    x, w, bias = _random(1, ins, side, side), _random(outs, ins, taps, taps), _random(outs)
    images, weights = torch.from_numpy(x), torch.from_numpy(w)
    ours = partial(plain.conv2d_nchw, x, w, bias, stride, taps // 2)
    if channels_last:
        images, weights = (
            t.contiguous(memory_format=torch.channels_last) for t in (images, weights)
        )
        x, w = aligned(x.transpose(0, 2, 3, 1)), aligned(w.transpose(2, 3, 1, 0))
        ours = partial(plain.conv2d_nhwc, x, w, bias, stride, taps // 2)
    shifts = torch.from_numpy(bias)

    def theirs() -> Any:
        result = functional.conv2d(images, weights, shifts, stride, taps // 2)
        return result.permute(0, 2, 3, 1) if channels_last else result

    layout, flops = "NHWC" if channels_last else "NCHW", 2 * w.size * (side // stride) ** 2
    title = f"conv2d {layout}, {side} x {side}, {ins} to {outs}, {taps} x {taps} by {stride}"
    return _row(title, ours, {"PyTorch": theirs}, target, flops)


def _int4_gemv() -> Comparison:
    """PyTorch's kernel takes bfloat16 activations, and weights in a layout of its own."""
    n, group = 4096, 128
    q = torch.from_numpy(_generator.integers(0, 16, (n, n), np.int32))
    scales, x = abs(_random(n, n // group)) / 100, _random(n)
    packed = (q[:, ::2] | q[:, 1::2] << 4).to(torch.uint8).numpy()
    weights, factors = torch._convert_weight_to_int4pack_for_cpu(q, 1), torch.from_numpy(scales).T
    factors = torch.stack([factors, torch.zeros_like(factors)], -1).bfloat16().contiguous()
    row = torch.from_numpy(x)[None].bfloat16()
    peer = partial(torch._weight_int4pack_mm_for_cpu, row, weights, group, factors)
    ours = partial(plain.int4_gemv, packed, scales, x)
    return _row("int4 GEMV, 4096 x 4096", ours, {"PyTorch": peer}, 1.5, error=2e-2)


def workloads() -> Iterator[Comparison]:
    for n in 512, 1024:
        a, b = _random(n, n), _random(n, n)
        for operator in plain.matmul, plain.matmul_sum, plain.linear, plain.linear_sum:
            peers = _blas(a, b.T if "linear" in operator.name else b)
            yield _row(f"{operator.name}, {n} cubed", partial(operator, a, b), peers, 1.1, 2 * n**3)
    for channels_last in False, True:
        for side, channels in (56, 64), (14, 256):
            yield _convolution((side, channels, channels, 3, 1), channels_last, 1.25)
    a, b = _random(2048, 128), _random(1024, 128)
    peer = partial(torch.cdist, torch.from_numpy(a), torch.from_numpy(b))
    peers = {"PyTorch": peer, "OpenBLAS": partial(_distances_on_openblas, a, b)}
    yield _row("cdist, 2048 x 128 x 1024", partial(plain.cdist, a, b), peers, 1.25)
    a, b = (aligned(_generator.integers(-128, 128, (n, 1024), np.int8)) for n in (256, 1024))
    peer = partial(torch._int_mm, torch.from_numpy(a), torch.from_numpy(b).T)
    ours = partial(plain.int8_linear, a, b)
    yield _row("int8 GEMM, 256 x 1024 x 1024", ours, {"PyTorch": peer}, 1.25, error=0)
    yield _int4_gemv()
    a, b = _random(11008, 4096), _random(4096)
    yield _row("GEMV, 11008 x 4096", partial(plain.gemv, a, b), _blas(a, b), 1.05)
    a, b = _random(4, 144, 56, 56), _random(144, 3, 3)
    operands = torch.from_numpy(a), torch.from_numpy(b)[:, None]
    peer = partial(functional.conv2d, *operands, padding=1, groups=144)
    ours = partial(plain.depthwise_nchw, a, b)
    yield _row("depthwise NCHW, 4 x 144 x 56 x 56", ours, {"PyTorch": peer}, 1.05)
    a = _random(700, 600, dtype=np.float64)
    yield _row("syrk, 700 x 600 in float64", partial(plain.syrk, a), _blas(a, a.T), 1.5)
    heads = [_random(12, 1024, 64) for _ in "qkv"]
    for causal in False, True:
        ours, tiled = (partial(f, *heads, causal) for f in (plain.attention, library.attention))
        title = f"{'causal ' * causal}attention, 12 x 1024 x 64"
        yield _row(title, ours, {"our library's tiles": tiled}, 1.5)


def shapes() -> Iterator[Comparison]:
    for form, batch, m, k, n in SHAPES:
        many = (batch,) if batch > 1 else ()
        a = _random(*many, m, k)
        b = _random(*many, n, k).swapaxes(-1, -2) if form else _random(*many, k, n)
        title = " x ".join(map(str, (*many, m, k, n))) + (", transposed" if form else "")
        yield _row(title, partial(library.matmul, a, b), _blas(a, b), 1.5, 2 * batch * m * k * n)


def layers() -> Iterator[Comparison]:
    for channels_last in False, True:
        for layer in LAYERS:
            yield _convolution(layer, channels_last, 1.5)


class _Onnx:
    """A value of an ONNX graph that is being built."""

    def __init__(self, nodes: list[Any], op: str = "", *inputs: str, **attributes: Any) -> None:
        self.nodes, self.name = nodes, f"v{len(nodes)}" if op else "images"
        if op:
            nodes.append(helper.make_node(op, inputs, [self.name], **attributes))

    def then(self, op: str, *inputs: str, **attributes: Any) -> _Onnx:
        return _Onnx(self.nodes, op, self.name, *inputs, **attributes)

    def __add__(self, other: _Onnx) -> _Onnx:
        return self.then("Add", other.name)


def _in_onnx_runtime(weights: dict[str, Any], shape: tuple[int, ...]) -> Any:
    def convolve(x: _Onnx, name: str, _ins: int, _outs: int, k: int, stride: int) -> _Onnx:
        return x.then("Conv", f"{name}0", f"{name}1", strides=[stride] * 2, pads=[k // 2] * 4)

    def max_pool(x: _Onnx) -> _Onnx:
        return x.then("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    x = resnet.resnet(_Onnx([]), convolve, lambda x: x.then("Relu"), max_pool)
    x = x.then("GlobalAveragePool").then("Flatten")
    x = x.then("Gemm", "classifier0", "classifier1", transB=1)
    constants = [
        numpy_helper.from_array(part, f"{name}{k}")
        for name, parts in weights.items()
        for k, part in enumerate(parts)
    ]
    given = helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)
    result = helper.make_tensor_value_info(x.name, TensorProto.FLOAT, None)
    graph = helper.make_graph(x.nodes, "resnet18", [given], [result], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def resnet18() -> Iterator[Comparison]:
    weights = resnet.random_weights()
    model = om.InferenceSession("cpu").compile(resnet.resnet_graph(weights))
    for batch in 1, 8:
        images = _random(batch, 3, 224, 224)
        run = partial(_in_onnx_runtime(weights, images.shape).run, None, {"images": images})
        peers: dict[str, Call] = {"ONNX Runtime": lambda run=run: run()[0]}
        title = f"ResNet-18, a batch of {batch}"
        yield _row(title, partial(model, images), peers, 1, 3.63e9 * batch)
