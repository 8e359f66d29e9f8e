"""`om.tensor`, and the tensors that it makes."""

from __future__ import annotations

import math
import numbers
import os
import weakref
from typing import Any

import numpy as np

from .. import _native
from ..ir.types import TYPES
from ..language.dtypes import DTYPES, DType, element_type
from ..language.tensor import Tensor
from . import dlpack, interop
from .borrowed import Array, Borrowed, UnusableError
from .cuda import CudaDevice
from .devices import CPU, Device, device_of, find_device

_HAS_DLPACK_1 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class StoredTensor(Tensor):
    """A contiguous tensor on a device. It knows which launches are still to read or write it."""

    _storage: _native.Storage
    _owner: Any = None

    def __init__(self, device: Device, dtype: Any, shape: tuple[int, ...]) -> None:
        self._storage = _native.Storage(device.native, TYPES.index(element_type(dtype)), shape)

    @staticmethod
    def _on(storage: _native.Storage, owner: Any = None) -> StoredTensor:
        """One that stands for an argument, with its strides. `owner` keeps lent memory alive."""
        made = StoredTensor.__new__(StoredTensor)
        made._storage, made._owner = storage, owner
        return made

    def _phantom(self, owner: Any = None) -> Array:
        """An array at its addresses, which nothing may read."""
        own = self._storage
        layout = TYPES[own.dtype], own.shape, own.strides
        return Borrowed(owner, own.address, *layout, own.is_writable).as_array()

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._storage.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return DTYPES[TYPES[self._storage.dtype]]

    @property
    def device(self) -> str:
        """The name of the device that holds it."""
        return self._device.name

    @property
    def _device(self) -> Device:
        return device_of(self._storage.device)

    def numpy(self) -> Array:
        """Wait for its launches, and give its memory or, from a device, a copy."""
        if self._device is CPU:
            self._storage.settle(False)
            return self._storage.view()
        array = np.empty(self.shape, self.dtype.dtype)
        self._storage.download(array)
        return array

    def to(self, device: Any) -> StoredTensor:
        """Itself if it is there already, and otherwise a copy."""
        found = find_device(device, "to: the device")
        return self if found is self._device else stored(self.numpy(), found)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and self._device is not CPU:
            raise ValueError(f"a tensor on {self.device} cannot be seen without a copy")
        array = self.numpy()
        if copy is False and dtype is not None and array.dtype != dtype:
            raise ValueError(f"a {self.dtype} tensor cannot be seen as {dtype} without a copy")
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, index = self.device.partition(":")
        if kind not in ("cpu", "cuda"):
            raise BufferError(f'DLPack cannot share memory on {kind}; call .to("cpu") first')
        return dlpack.CUDA if kind == "cuda" else dlpack.CPU, int(index or 0)

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, **options: Any) -> Any:
        """It waits for its launches, so the memory is ready for any stream."""
        place, copy = self.__dlpack_device__(), options.pop("copy", None)
        if self._device is CPU or dl_device == (dlpack.CPU, 0):
            array, place = self.__array__(copy=copy), (dlpack.CPU, 0)
        elif dl_device not in (None, place):
            raise BufferError(f"this tensor is on {self.device}; move it with .to first")
        else:
            source = tensor(self) if copy else self
            source._storage.settle(False)
            array = source._phantom(_Export(source))
        # NumPy makes the capsule, but knows neither bfloat16 nor GPUs.
        plain = array.view(np.uint16) if self.dtype.name == "bfloat16" else array
        capsule = plain.__dlpack__(**options) if _HAS_DLPACK_1 else plain.__dlpack__()
        if copy or place != self.__dlpack_device__():
            dlpack.mark_copied(capsule)
        exported = dlpack.opened(capsule)[0]
        exported.device_type, exported.device_id = place
        exported.code = dlpack.code_of(element_type(self.dtype))
        return capsule

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, StoredTensor | numbers.Number):
            raise TypeError("an om.Tensor cannot be compared; compare its .numpy()")
        return NotImplemented

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<om.Tensor {self.dtype} {self.shape} on {self.device}>"  # which does not wait


StoredTensor.__name__ = "Tensor"  # as messages should call it
_native.set_tensor_class(StoredTensor)


class _Export:
    """Work that another library has queued on the memory must end before that is reused."""

    def __init__(self, source: StoredTensor) -> None:
        gpu = source._device.gpu
        assert isinstance(gpu, CudaDevice)
        weakref.finalize(self, _release, gpu, source, os.getpid()).atexit = False


def _release(gpu: CudaDevice, _: StoredTensor, process: int) -> None:
    if os.getpid() == process:
        gpu.finish_everything()


def stored(array: Array, device: Device) -> StoredTensor:
    made = StoredTensor(device, array.dtype, array.shape)
    if device is CPU:
        made._storage.view()[...] = array
    else:
        made._storage.upload(np.require(array, requirements=["C", "A"]))
    return made


def tensor(array: Any, device: Any = None) -> StoredTensor:
    """A copy of `array` that lives on a device: by default where `array` is, or on the CPU."""
    try:
        return _native.call_without_dynamo(_copied, (array, device))
    except UnusableError as error:
        raise error.kind(f"om.tensor: the array {error.problem}") from None


def _copied(array: Any, device: Any) -> StoredTensor:
    from .lending import is_lent, lent

    found = CPU if device is None else find_device(device, "om.tensor: device=")
    interop.refuse_if_traced(array)
    if isinstance(array, StoredTensor) or is_lent(array):
        view = array if isinstance(array, StoredTensor) else lent(array)
        home = view._device
        if home.gpu and (device is None or found is home):
            from .copying import copy

            made = StoredTensor(home, view.dtype, view.shape)
            copy._call((array,), {"out": made}, interpreted=False)
            return made
        array = (array if isinstance(array, StoredTensor) else tensor(array)).numpy()
        found = home if device is None else found
    source = np.asarray(_with_arrays(array))
    interop.check_supported(source)
    return stored(source, found)


def _with_arrays(value: Any) -> Any:
    """NumPy would read a tensor in a list without asking whether it has memory."""
    if isinstance(value, list | tuple):
        return value if {int, float}.issuperset(map(type, value)) else [*map(_with_arrays, value)]
    if isinstance(value, np.generic) or not interop.is_tensor(value):
        return value
    interop.refuse_if_traced(value)
    return interop.as_array(value, written=False)
