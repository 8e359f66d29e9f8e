"""Our time on a GPU over PyTorch's and Triton's: `python -m benchmarks.gpu DEVICE`.

On any device but CUDA, PyTorch runs on the CPU, so the table is only a rehearsal.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import opsmith as om
from benchmarks.page import marked
from examples.add_one import add_one
from opsmith import library
from opsmith.runtime.timing import alternate

_TARGET, _SHARE_OF_COPY = 1.05, 0.9

# Ours, PyTorch's, and the other argument's rank if there is one.
_CASES: dict[str, tuple[Any, Callable[..., Any], int | None]] = {
    "add_one": (add_one, lambda x: x + 1, None),
    "add": (library.add, torch.add, 2),
    "gelu": (library.gelu, functional.gelu, None),
    "silu": (library.silu, functional.silu, None),
    "softmax": (library.softmax, partial(torch.softmax, dim=-1), None),
    "rms_norm": (library.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5), 1),
}


def _triton(name: str, tensors: list[Any], check: Callable[[Any], None]) -> list[Any]:
    try:
        from benchmarks.triton_peers import run

        check(run(name, *tensors))
    except Exception as error:
        print(f"Triton's {name} is left out: {error!r}"[:400], file=sys.stderr)
        return []
    return [partial(run, name, *tensors)]


def _row(device: str, name: str, dtype: torch.dtype, shape: tuple[int, int]) -> str:
    ours, theirs, rank = _CASES[name]
    home = device if device.startswith("cuda") else "cpu"
    shapes = [shape] if rank is None else [shape, shape[-rank:]]
    tensors = [torch.randn(size, dtype=dtype, device=home) for size in shapes]
    expected = theirs(*(x.double() for x in tensors)).to(dtype)
    tolerance = max(torch.finfo(dtype).eps, 1e-5)
    atol = 0 if name == "softmax" else 1e-5
    check = partial(torch.testing.assert_close, expected=expected, rtol=tolerance, atol=atol)
    placed = [om.tensor(x, device) for x in tensors]
    check(torch.from_dlpack(ours(*placed).to(home)))
    peers = [partial(theirs, *tensors), *(_triton(name, tensors, check) if home != "cpu" else [])]
    copy = partial(torch.empty_like(expected).copy_, tensors[0])
    timings = alternate([partial(ours, *placed), copy, *peers], 0.5, settles=False)
    seconds, copying, *others = (timing.median for timing in timings)
    ratio, share = seconds / min(others), copying / seconds * (1.5 if rank == 2 else 1)
    is_elementwise = name not in ("softmax", "rms_norm")
    cells = [
        f"{name}, {str(dtype).removeprefix('torch.')}, {shape[0]} x {shape[1]}",
        *(f"{1e6 * t:.0f} us" if t else "" for t in [seconds, *others, 0][:3]),
        marked(f"{ratio:.2f}", is_missed=ratio > _TARGET),
        marked(f"{share:.0%}", is_missed=is_elementwise and share < _SHARE_OF_COPY),
    ]
    return f"| {' | '.join(cells)} |"


def table(device: str) -> Iterator[str]:
    yield f"| Work | Opsmith | PyTorch | Triton | Ratio (to {_TARGET}) | Of a copy's bandwidth |"
    yield "|---" * 6 + "|"
    elements = 1 << (27 if device.startswith("cuda") else 21)
    for name in _CASES:
        for dtype in torch.float32, torch.bfloat16:
            for n in (1024, 4096) if name in ("softmax", "rms_norm") else (4096,):
                yield _row(device, name, dtype, (elements // n, n))


if __name__ == "__main__":
    for line in table(sys.argv[1]):
        print(line, flush=True)
