import numpy as np
import pytest
import torch
from support.operators import add_one

import opsmith as om


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int8, torch.complex64]
)
def test_torch_tensors_give_torch_tensors(dtype):
    x = torch.arange(12).reshape(3, 4).to(dtype).T[1:]
    assert torch.equal(add_one(x), x + 1)
    before = x.clone()
    assert add_one(x, out=x) is x and torch.equal(x, before + 1)


def test_lazy_conjugation_is_honoured():
    x = torch.tensor([1 + 2j]).conj()
    assert add_one(x).item() == 2 - 2j and add_one(x.imag).item() == -1
    with pytest.raises(TypeError, match="out= is a torch"):
        add_one(torch.ones(1), out=x.imag)


def test_a_tensor_that_needs_a_gradient_is_never_silently_detached():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="`x` needs a gradient"):
        add_one(x)
    with torch.no_grad():
        assert add_one(x).tolist() == [2, 2, 2]


def test_autograd_notices_a_write():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    add_one(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Foreign:
    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device

    @classmethod
    def from_dlpack(cls, tensor):
        return cls(np.from_dlpack(tensor))


def test_any_dlpack_tensor():
    @om.op
    def add(a: om.Tensor, b: om.MutableTensor):
        b[0] += a[0]
        return b

    a, b = np.array([1, 5])[::-1], np.array([2])
    assert isinstance(add(Foreign(a), b), Foreign) and isinstance(add(a, Foreign(b)), np.ndarray)
    assert b == 12
    with pytest.raises(ValueError, match="`a` must be in CPU or CUDA memory"):
        add(Foreign(a, device=(10, 0)), b)
