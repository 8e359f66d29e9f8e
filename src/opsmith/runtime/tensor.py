"""`om.tensor`, and the tensors that it makes."""

from __future__ import annotations

import ctypes
import math
import numbers
from typing import Any

import numpy as np

from .. import _native
from ..ir.types import TYPES
from ..language.dtypes import DTYPES, DType, element_type
from ..language.tensor import Tensor
from . import interop
from .devices import CPU, Device, device_of, find_device
from .interop import Array, UnusableError


class StoredTensor(Tensor):
    """A contiguous tensor on a device. It knows which launches are still to read or write it."""

    _storage: _native.Storage

    def __init__(self, device: Device, dtype: Any, shape: tuple[int, ...]) -> None:
        self._storage = _native.Storage(device.native, TYPES.index(element_type(dtype)), shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return DTYPES[TYPES[self._storage.dtype]]

    @property
    def device(self) -> str:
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
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._device is not CPU:
            raise BufferError(f'DLPack has no {self._device.kind} device; call .to("cpu") first')
        return 1, 0

    def __dlpack__(self, **options: Any) -> Any:
        self.__dlpack_device__()
        if self.dtype.name != "bfloat16":
            return self.numpy().__dlpack__(**options)
        return _as_bfloat16(self.numpy().view(np.uint16).__dlpack__(**options))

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


def _as_bfloat16(capsule: Any) -> Any:
    """NumPy cannot export this dtype, so change the code in the DLTensor that it made."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name, start = (b"dltensor_versioned", 32) if "versioned" in repr(capsule) else (b"dltensor", 0)
    ctypes.c_uint8.from_address(get_pointer(capsule, name) + start + 20).value = 4
    return capsule


def stored(array: Array, device: Device) -> StoredTensor:
    made = StoredTensor(device, array.dtype, array.shape)
    if device is CPU:
        made._storage.view()[...] = array
    else:
        made._storage.upload(np.require(array, requirements=["C", "A"]))
    return made


def tensor(array: Any, device: Any = None) -> StoredTensor:
    """A copy of `array` that lives on a device: by default where `array` is, or on the CPU."""
    if isinstance(array, StoredTensor):
        array, device = array.numpy(), array.device if device is None else device
    found = CPU if device is None else find_device(device, "om.tensor: device=")
    try:
        source = interop.as_array(array, False) if interop.is_tensor(array) else np.asarray(array)
        interop.check_supported(source)
    except UnusableError as error:
        raise error.kind(f"om.tensor: the array {error.problem}") from None
    return stored(source, found)
