import importlib

import numpy as np
import pytest
import torch
from support.operators import add_one

import opsmith as om
from opsmith import library
from opsmith.runtime import dlpack

HAS_DLPACK_1 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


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
    assert isinstance(add(Foreign(a), b), Foreign)
    assert isinstance(add(a, Foreign(torch.from_numpy(b))), np.ndarray)
    assert b == 12
    with pytest.raises(ValueError, match="`a` must be in CPU or CUDA memory"):
        add(Foreign(a, device=(10, 0)), b)


class Copying(Foreign):
    """It copies unless it is told not to, as DLPack allows, and then it may have to refuse."""

    def __init__(self, array, told):
        super().__init__(array)
        self.told = told

    def __dlpack__(self, *, copy=None, **options):
        if copy is False and self.told == "refuses":
            raise BufferError("it can only be copied")
        is_shared = copy is False and self.told == "obeys"
        capsule = (self.array if is_shared else self.array.clone()).__dlpack__(**options)
        if self.told == "sets the flag":
            dlpack.mark_copied(capsule)
        return capsule


@pytest.mark.parametrize("told", ["obeys", "refuses", "sets the flag", "says nothing"])
def test_a_producer_that_copies_never_swallows_a_write(told):
    given = Copying(torch.ones(3), told)
    assert library.add(np.ones(3, np.float32), given).tolist() == [2, 2, 2]
    if told == "obeys":
        assert add_one(given, out=given).array.tolist() == [2, 2, 2]
    else:
        with pytest.raises(ValueError, match="out= must be writable"):
            add_one(given, out=given)


def test_our_tensors_as_arrays_and_capsules():
    ours = om.tensor(np.arange(3.0))
    np.asarray(ours)[0], np.array(ours)[1] = 7, 8
    torch.from_dlpack(ours)[2] = 9
    assert np.asarray(ours, np.int8).tolist() == np.from_dlpack(ours).tolist() == [7, 1, 9]
    if HAS_DLPACK_1:
        assert not dlpack.opened(ours.__dlpack__(max_version=(1, 0), copy=True))[1]


class Column:
    def __init__(self, give):
        self.give = give

    def __array__(self):
        return self.give()


def test_anything_that_gives_an_array():
    memory = np.zeros(2)
    assert type(add_one(Column(memory.copy))) is np.ndarray
    add_one(np.arange(2.0), out=Column(memory.view))
    assert memory.tolist() == [1, 2]
    with pytest.raises(ValueError, match="out= must be writable"):
        add_one(memory, out=Column(memory.copy))
    with pytest.raises(TypeError, match="is a masked array"):
        add_one(Column(lambda: np.ma.masked_equal([1, 2], 1)))


def import_pandas():
    """The test of the oldest NumPy borrows a pandas that may need a newer one."""
    if np.lib.NumpyVersion(np.__version__) < "2.0.0":
        return pytest.importorskip("pandas", exc_type=ImportError)
    return importlib.import_module("pandas")


def test_pandas():
    pd = import_pandas()
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    copies = frame["b"].astype("category"), frame.astype({"a": int})
    for given in frame["a"], frame, *copies:
        result = add_one(given)
        assert type(result) is np.ndarray and (result == np.asarray(given) + 1).all()
    for given in copies:
        with pytest.raises(ValueError, match="out= must be writable"):
            add_one(np.asarray(given), out=given)
    with pytest.raises(TypeError, match="has dtype object"):
        add_one(pd.Series(["a"]))
    with pytest.raises(TypeError, match="got a float64 Series of shape"):
        library.sum(frame, frame["a"])


def test_a_tensor_of_rank_0_serves_as_a_scalar():
    @om.op
    def divided(x: om.Tensor, by: float):
        return om.full((), x[0] / by, x.dtype)

    x = np.array([1.0, 4.0])
    for by in library.max(x), om.tensor(4), torch.tensor(4), Foreign(np.array(4.0)):
        assert divided(x, by) == 0.25
    with pytest.raises(TypeError, match="`by` must be a float, got a float64 tensor of shape"):
        divided(x, x[:1])


def test_a_pandas_index_is_never_written():
    index = import_pandas().RangeIndex(3)
    with pytest.raises(ValueError, match="must be writable"):
        add_one(np.arange(3), out=index)
    assert add_one(index).tolist() == [1, 2, 3]


def test_check_op_and_graphs_take_what_gives_an_array():
    column = Column(lambda: np.arange(2.0))
    with pytest.raises(AssertionError):
        om.testing.check_op(add_one, lambda x: np.array([1.0, 2.0]), column)
    graph = om.Graph(
        "g",
        lambda x: library.sum(library.add(x, column) + column, np.array(0)),
        [om.TensorType(om.float64, [2])],
    )
    assert om.InferenceSession("cpu").compile(graph)(np.ones(2)) == 4
