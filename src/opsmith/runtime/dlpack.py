"""DLPack's capsules. NumPy knows neither bfloat16 nor GPUs, and before 2.1 not their flags."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from typing import Any

from ..ir.types import BF16, TYPES, Kind, Type
from .borrowed import Borrowed, UnusableError, contiguous_strides

CPU, CUDA = 1, 2
HOST_DEVICES = (CPU, 3, 11)  # with memory that CUDA or ROCm has pinned

_READ_ONLY, _IS_COPIED = 1, 2
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def code_of(type: Type) -> int:
    codes = {Kind.BOOL: 6, Kind.INT: int(not type.signed), Kind.FLOAT: 2, Kind.COMPLEX: 5}
    return 4 if type is BF16 else codes[type.kind]


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def type(self) -> Type | None:
        own = self.code, self.bits, self.lanes
        return next((type for type in TYPES if (code_of(type), type.bits, 1) == own), None)


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def _versioned(capsule: Any) -> _Versioned | None:
    if not _is_named(capsule, b"dltensor_versioned"):
        return None
    return _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))


def opened(capsule: Any) -> tuple[Tensor, bool]:
    """Its tensor, which lasts as long as it does, and whether a write is known to reach that."""
    if (managed := _versioned(capsule)) is None:
        return Tensor.from_address(_pointer(capsule, b"dltensor")), False
    if managed.version[0] != 1:
        raise BufferError(f"it is of version {managed.version[0]}")
    return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPIED)


def mark_copied(capsule: Any) -> None:
    if (managed := _versioned(capsule)) is not None:
        managed.flags |= _IS_COPIED


def _exported(tensor: Any, options: dict[str, Any]) -> tuple[Any, bool]:
    """A capsule, and whether the producer has had to copy. An older one takes fewer keywords."""
    has_copied = False
    try:
        return tensor.__dlpack__(**options, max_version=(1, 0), copy=False), False
    except (BufferError, RuntimeError, ValueError):
        has_copied = True
    except TypeError:
        pass
    with suppress(TypeError):
        return tensor.__dlpack__(**options, max_version=(1, 0)), has_copied
    return tensor.__dlpack__(**options), has_copied


def _imported(tensor: Any, options: dict[str, Any]) -> Borrowed:
    try:
        capsule, has_copied = _exported(tensor, options)
        found, is_writable = opened(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UnusableError(TypeError, f"cannot be shared through DLPack: {error}") from None
    place, claimed = (found.device_type, found.device_id), tuple(tensor.__dlpack_device__())
    if place != claimed and not (place[0] in HOST_DEVICES and claimed[0] in HOST_DEVICES):
        raise UnusableError(ValueError, f"has DLPack device {claimed}, but its data is on {place}")
    if (type := found.type) is None:
        raise UnusableError(TypeError, "has a dtype that operators do not take")
    shape = found.shape[: found.ndim] if found.ndim else []
    if not found.data and all(shape):
        raise UnusableError(ValueError, "has no memory for its elements")
    strides = found.strides[: found.ndim] if found.strides else contiguous_strides(shape)
    address = found.data + found.byte_offset
    return Borrowed(capsule, address, type, shape, strides, is_writable and not has_copied)


def borrowed(tensor: Any, written: bool, **options: Any) -> Borrowed:
    """A copy is read-only. One that is not declared shows in the address of a second export."""
    memory = _imported(tensor, options)
    if written and memory.is_writable and all(memory.shape):
        memory.is_writable = _imported(tensor, options).address == memory.address
    return memory
