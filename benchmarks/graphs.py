"""Fused graphs against single operators, torch.compile, PyTorch and ONNX Runtime."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import opsmith as om
from benchmarks import roofline
from benchmarks.comparison import Comparison, against_fastest, aligned, timed
from benchmarks.page import peak_cell
from examples.add_one import add_one
from opsmith import library
from opsmith.runtime.timing import Sample

_random = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)

# Ours, PyTorch's and the inputs' shapes. Our first axis is symbolic, and theirs is fixed.
_PATTERNS: dict[str, tuple[Callable[..., Any], Callable[..., Any], list[tuple[int, ...]]]] = {
    "bias + gelu": (
        lambda x, bias: library.gelu(x + bias),
        lambda x, bias: functional.gelu(x + bias),
        [(4096, 4096), (4096,)],
    ),
    "residual + rms_norm": (
        lambda x, y, weight: library.rms_norm(x + y, weight),
        lambda x, y, weight: functional.rms_norm(x + y, weight.shape, weight, 1e-5),
        [(4096, 1024), (4096, 1024), (1024,)],
    ),
    "scale + mask + softmax": (
        lambda x, mask: library.softmax(x * 0.125 + mask),
        lambda x, mask: torch.softmax(x * 0.125 + mask, -1),
        [(8, 8, 256, 256), (8, 1, 256, 256)],
    ),
}


def _model(forward: Callable[..., Any], *shapes: tuple[int, ...], fuse: bool = True) -> om.Model:
    types = [om.TensorType(om.float32, ("batch", *s[1:]) if s[1:] else s) for s in shapes]
    return om.InferenceSession("cpu", fuse=fuse).compile(om.Graph("timed", forward, types))


def _chain(count: int, operators: list[Any]) -> Callable[[Any], Any]:
    chain = [operators[k % len(operators)] for k in range(count)]

    def forward(x: Any) -> Any:
        for operator in chain:
            x = operator(x)
        return x

    return forward


def chains() -> Iterator[Comparison]:
    x = aligned(_random((4096, 4096)))
    model = _model(lambda x: library.relu(add_one(abs(x * 1.5) - 2)), x.shape)
    np.testing.assert_array_equal(model(x), np.maximum(abs(x * 1.5) - 2 + 1, 0))
    assert model.launch_count == 1
    times = timed(partial(model, x), partial(add_one, x), seconds=1)
    yield Comparison("five elementwise operators on 64 MiB, against add_one", *times, 1.25, ("1",))
    tiny, forward = _random((2, 8)), _chain(100, [add_one, library.relu])
    for fuse in True, False:
        model = _model(forward, tiny.shape, fuse=fuse)
        np.testing.assert_array_equal(model(tiny), forward(tiny))
        title = f"100 tiny operators{'' if fuse else ', unfused'}, against calling each"
        times = timed(partial(model, tiny), partial(forward, tiny))
        yield Comparison(title, *times, 0.3, (str(model.launch_count),))


def _cold(what: str, name: str, **settings: str) -> Sample:
    """Times `_load` in a new process, in which our cache is empty."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.graphs", what, name]
        settings = os.environ | settings | {"OPSMITH_CACHE_DIR": cache}
        return Sample(float(subprocess.check_output(command, env=settings)))


def _load(what: str, name: str) -> float:
    started = time.perf_counter()
    if what == "set-up":
        torch.compile(lambda x: torch.sin(x) + 1)(torch.ones(1 << 16))
        return time.perf_counter() - started
    if what == "chain":
        # Each node has its own constant, and the operators come in no repeating order.
        choices = np.random.default_rng(0).integers(0, 4, int(name))
        steps = [
            add_one,
            library.relu,
            lambda x: x * float(_random()),
            lambda x: x - float(_random()),
        ]
        _model(lambda x: reduce(lambda y, k: steps[k](y), choices, x), (2, 8))
        return time.perf_counter() - started
    ours, theirs, shapes = _PATTERNS[name]
    if what == "theirs":  # The first call would otherwise import PyTorch's compiler.
        importlib.import_module("torch._inductor.compile_fx")
    inputs = list(map(_random, shapes))
    tensors, started = list(map(torch.from_numpy, inputs)), time.perf_counter()
    _model(ours, *shapes)(*inputs) if what == "ours" else torch.compile(theirs)(*tensors)
    return time.perf_counter() - started


def against_torch_compile() -> Iterator[Comparison]:
    for name, (forward, function, shapes) in _PATTERNS.items():
        inputs, model = [aligned(_random(shape)) for shape in shapes], _model(forward, *shapes)
        ours, tensors = partial(model, *inputs), list(map(torch.from_numpy, inputs))
        peers = {
            "torch.compile": partial(torch.compile(function, dynamic=False), *tensors),
            "eager": partial(function, *tensors),
        }
        for peer in peers.values():
            np.testing.assert_allclose(ours(), peer(), 1e-4, 1e-5)
        own, theirs, label = against_fastest(ours, peers, 1)
        title = f"{name}, {' x '.join(map(str, shapes[0]))} ({label})"
        yield Comparison(title, own, theirs, 1, (str(model.launch_count),))


def loading() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}
        # Once on each machine, torch.compile probes the C++ compiler and precompiles its headers.
        _cold("set-up", "", **caches)
        for name in _PATTERNS:
            times = _cold("ours", name), _cold("theirs", name, **caches)
            yield Comparison(f"{name}, against torch.compile", *times, 0.2)
    times = _cold("chain", "1000"), _cold("chain", "100")
    yield Comparison("1,000 nodes, against 100", *times, 11)


def _product_flops(config: Any, tokens: Any) -> int:
    """Counts the arithmetic of an encoder's linear layers and attention."""
    width, length = config.hidden_size, tokens.shape[1]
    multiply_adds = width * (4 * width + 2 * config.intermediate_size + 2 * length)
    return 2 * multiply_adds * tokens.size * config.num_hidden_layers


def encoder() -> Iterator[Comparison]:
    import onnxruntime
    import transformers
    from huggingface_hub import hf_hub_download

    from examples.graphs.encoder import NAME, encoder_graph

    pretrained = transformers.AutoModel.from_pretrained(NAME, add_pooling_layer=False).eval()
    model = om.InferenceSession("cpu").compile(encoder_graph(pretrained))
    tokens = np.random.default_rng(0).integers(1000, 30000, (8, 128))
    mask, options = np.ones_like(tokens), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)
    feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}

    @torch.inference_mode()
    def in_pytorch() -> Any:
        return pretrained(**{name: torch.from_numpy(x) for name, x in feed.items()})[0].numpy()

    ours = partial(model, tokens, np.arange(128), mask)
    peers = {"eager PyTorch": in_pytorch, "ONNX Runtime": lambda: session.run(None, feed)[0]}
    for name, theirs in peers.items():
        np.testing.assert_allclose(ours(), theirs(), 0, 1e-4)
        title = f"all-MiniLM-L6-v2, 8 x 128 tokens, against {name}"
        own, peer = timed(ours, theirs, seconds=3)
        share = roofline.share_of_peak(_product_flops(pretrained.config, tokens), peer.seconds)
        notes = str(model.launch_count), peak_cell(share, is_peer=True)
        yield Comparison(title, own, peer, 1.15, notes)


if __name__ == "__main__":
    print(_load(*sys.argv[1:]))
