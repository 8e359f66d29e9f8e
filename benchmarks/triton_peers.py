"""Triton's usual kernels for benchmarks/gpu.py. They need an NVIDIA GPU, and have not been run."""

import torch
import triton
import triton.language as tl

_BLOCK = 2048


@triton.jit
def _elementwise(out, a, b, n, kind: tl.constexpr, block: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    x = tl.load(a + at, at < n).to(tl.float32)
    if kind == 0:
        x += 1
    elif kind == 1:
        x += tl.load(b + at, at < n).to(tl.float32)
    elif kind == 2:
        x = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    else:
        x *= tl.sigmoid(x)
    tl.store(out + at, x, at < n)


@triton.jit
def _rows(out, a, weight, n, is_softmax: tl.constexpr, block: tl.constexpr):
    start, k = tl.program_id(0).to(tl.int64) * n, tl.arange(0, block)
    if is_softmax:
        x = tl.load(a + start + k, k < n, float("-inf")).to(tl.float32)
        x = tl.exp(x - tl.max(x, 0))
        x /= tl.sum(x, 0)
    else:
        x = tl.load(a + start + k, k < n, 0.0).to(tl.float32)
        x *= tl.rsqrt(tl.sum(x * x, 0) / n + 1e-5) * tl.load(weight + k, k < n).to(tl.float32)
    tl.store(out + start + k, x, k < n)


def run(name, *tensors):
    x, other = tensors[0], tensors[-1]
    out, n = torch.empty_like(x), x.shape[-1]
    if name in ("softmax", "rms_norm"):
        block = triton.next_power_of_2(n)
        warps = 4 if block < 2048 else 8
        _rows[(x.shape[0],)](out, x, other, n, name == "softmax", block, num_warps=warps)
    else:
        kind = ["add_one", "add", "gelu", "silu"].index(name)
        _elementwise[(triton.cdiv(x.numel(), _BLOCK),)](out, x, other, x.numel(), kind, _BLOCK)
    return out
