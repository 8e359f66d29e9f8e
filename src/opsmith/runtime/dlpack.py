"""DLPack's structs, for the tensors that NumPy cannot exchange: bfloat16 ones, and a GPU's."""

from __future__ import annotations

import ctypes
from typing import Any

from ..ir.types import BF16, TYPES, Kind, Type

CPU, CUDA = 1, 2

_READ_ONLY = 1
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


def opened(capsule: Any) -> tuple[Tensor, bool]:
    """Its tensor, which lasts as long as it does, and whether that is known to be writable."""
    if _is_named(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        return managed.tensor, not managed.flags & _READ_ONLY
    return Tensor.from_address(_pointer(capsule, b"dltensor")), False
