"""PyTorch's tensors on a real NVIDIA GPU. test_cuda_host.py has the same against the double."""

import pytest
import torch
from support.operators import add_one, copy

import opsmith as om
from opsmith import library

pytestmark = pytest.mark.gpu("cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_any_strides_on_the_current_stream(dtype):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2000, 3000, dtype=dtype, device="cuda")
        for _ in range(30):
            x = add_one(x.T[:, 1:]) + 1
        assert x.dtype == dtype and bool((x == 60).all())


def test_dlpack_both_ways():
    x = torch.arange(1 << 20, device="cuda")
    there = add_one(om.tensor(x[::2]))
    assert there.device == "cuda:0"
    assert torch.equal(torch.from_dlpack(there), x[::2] + 1)
    assert torch.equal(library.add(x[::2], there), 2 * x[::2] + 1)


def test_overlap_and_errors():
    x = torch.arange(100_000, device="cuda")
    copy(x[:-1], out=x[1:])
    assert torch.equal(x[1:].cpu(), torch.arange(99_999))
    with pytest.raises(IndexError, match="index 100000"):
        library.gather(x, 0, x + 2)
