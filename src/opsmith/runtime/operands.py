"""A call's tensors: where it runs, what the native side is given, and what the caller gets back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import _native
from . import interop
from .devices import CPU, Device, device_name, find_device
from .interop import Array, UnusableError, shown
from .overlap import overlaps, overlaps_itself
from .stream import Stream
from .tensor import StoredTensor, stored
from .tensor_type import TensorType

READS, WRITES, MAY_WRITE = range(3)  # as in opsmith.h


@dataclass(eq=False)
class Operand:
    label: str
    given: Any
    access: int
    is_out: bool
    array: Array | None  # the caller's memory, unless `given` is passed as the om.Tensor that it is
    passed: Any

    @property
    def is_copy(self) -> bool:
        return self.array is not None and self.passed is not self.array


class Operands:
    """The native side takes aligned NumPy arrays, or else om.Tensors that share a device."""

    def __init__(self, name: str, runs: bool) -> None:
        self.name, self.runs = name, runs
        self.all: list[Operand] = []
        self.stream: _native.Stream | None = None
        self._model: Any = None  # results are of its kind

    def error(self, kind: type[Exception], label: str, problem: str) -> Exception:
        return kind(f"{self.name}: {label} {problem}")

    def add(self, label: str, tensor: Any, written: bool, is_out: bool = False) -> Operand:
        array: Array | None = None
        if isinstance(tensor, TensorType | StoredTensor) and not self.runs:
            array = without_data(tensor)
        elif not isinstance(tensor, StoredTensor):
            array = self._array(label, tensor, written)
        passed = tensor if array is None else array if _is_aligned(array) else array.copy()
        self.all.append(Operand(label, tensor, WRITES if written else READS, is_out, array, passed))
        if self._model is None and not is_out:
            self._model = tensor
        return self.all[-1]

    def _array(self, label: str, tensor: Any, written: bool) -> Array:
        if not interop.is_tensor(tensor):
            expected = "a tensor (a NumPy array or a DLPack tensor)"
            raise self.error(TypeError, label, f"must be {expected}, got {shown(tensor)}")
        try:
            array = interop.as_array(tensor, written)
            interop.check_supported(array)
        except UnusableError as error:
            raise self.error(error.kind, label, error.problem) from None
        if written and not array.flags.writeable:
            raise self._read_only(label)
        return array

    def _read_only(self, label: str) -> Exception:
        return self.error(ValueError, label, "must be writable, got a read-only tensor")

    def place(self, kind: str, device: Any, stream: Any, needs_arrays: bool) -> None:
        """Bring the tensors to where an operator for this `kind` of device will run."""
        if stream is not None and not isinstance(stream, Stream):
            raise self.error(TypeError, "stream=", f"must be an om.Stream, got {shown(stream)}")
        name = self._device_name(kind, device, stream)
        if not self.runs:
            return
        found = find_device(name, f"{self.name}: the device")
        homes = [o.given._device if o.array is None else None for o in self.all]
        if found is not CPU:
            self.stream = stream or _native.default_stream(found.native)
        elif all(homes) and not needs_arrays:
            self.stream = stream
        if stream is not None and not self.all:
            self._model = StoredTensor(found, np.uint8, ())
        if all(home is found for home in homes) and not needs_arrays:
            return
        for operand, home in zip(self.all, homes, strict=True):
            if home is CPU:
                operand.given._storage.settle(operand.is_out)
                operand.array = operand.passed = operand.given._storage.view()
            if found is not CPU and operand.array is not None:
                operand.passed = _uploaded(operand.array, found, operand.is_out)

    def _device_name(self, kind: str, device: Any, stream: Stream | None) -> str:
        claims = {}  # each device that is asked for, and by what
        if device is not None and str(device).strip().lower() != "auto":
            name = device_name(device, f"{self.name}: device=")
            claims[name] = f"device= is {name}"
        if stream is not None:
            claims.setdefault(stream.device, f"stream= is on {stream.device}")
        for o in self.all:
            if isinstance(o.given, StoredTensor) and o.given._device is not CPU:
                claims.setdefault(o.given.device, f"{o.label} is on {o.given.device}")
        if len(claims) > 1:
            raise ValueError(f"{self.name}: {', but '.join(list(claims.values())[:2])}")
        name = next(iter(claims), kind)
        if name.partition(":")[0] != kind:
            raise ValueError(f"{self.name} runs on {kind}, but {claims[name]}")
        return name

    def learn(self, access: list[int]) -> None:
        """A foreign operator tells only in plan which tensors it writes."""
        for operand, found in zip(self.all, access, strict=True):
            operand.access = found

    @property
    def writes_copies(self) -> bool:
        return any(operand.access == WRITES and operand.is_copy for operand in self.all)

    def _check_targets(self, targets: list[Operand]) -> None:
        for position, target in enumerate(targets):
            if (array := target.array) is not None and not array.flags.writeable:
                raise self._read_only(target.label)
            if array is not None and overlaps_itself(array):
                layout = f"shape {array.shape}, byte strides {array.strides}"
                raise self.error(
                    ValueError, target.label, f"is written, but overlaps itself: {layout}"
                )
            for other in targets[:position]:
                if _share_memory(target, other):
                    problem = f"and {other.label} are both written, but overlap"
                    raise self.error(ValueError, target.label, problem)

    def separate(self) -> None:
        """Refuse written tensors that overlap, and copy the inputs that overlap one."""
        targets = [operand for operand in self.all if operand.access == WRITES]
        self._check_targets(targets)
        for operand in self.all:
            if operand.access == WRITES or operand.is_copy:
                continue
            is_overwritten = any(_share_memory(operand, target) for target in targets)
            if is_overwritten:
                operand.access = READS
            # What it does to a copy shows whether it writes.
            is_exposed = operand.access == MAY_WRITE and self._is_exposed(operand)
            if operand.array is not None and (is_overwritten or is_exposed):
                operand.passed = operand.array.copy()
            elif is_exposed:
                problem = "is given twice to a runner with no outputs, which may write either"
                raise self.error(ValueError, operand.label, problem)

    def _is_exposed(self, operand: Operand) -> bool:
        array = operand.array
        if array is not None and (not array.flags.writeable or overlaps_itself(array)):
            return True
        return any(_share_memory(operand, other) for other in self.all if other is not operand)

    def mark_written(self) -> None:
        for operand in self.all:
            if operand.access != READS:
                interop.mark_written(operand.given)

    def copy_back(self) -> None:
        changes = {}
        for operand in self.all:
            if operand.access != READS and operand.array is not None and operand.is_copy:
                now = np.asarray(operand.passed)
                if operand.access == WRITES or now.tobytes() != operand.array.tobytes():
                    changes[operand] = operand.array, now
        if changes:
            self._check_targets([o for o in self.all if o.access == WRITES or o in changes])
        for array, now in changes.values():
            array[...] = now
        for operand in self.all:
            if operand.is_out and isinstance(operand.given, StoredTensor):
                if operand.array is not None:
                    operand.given._storage.forget_failure()

    def as_result(self, result: Any) -> Any:
        """An output, as the caller's kind of tensor."""
        for operand in self.all:
            if result is operand.passed:
                return operand.given
        if not isinstance(self._model, StoredTensor):
            return interop.like(self._model, np.asarray(result))
        if isinstance(result, StoredTensor):
            return result.to(self._model.device)
        return stored(result, CPU)


def _uploaded(array: Array, device: Device, is_out: bool) -> StoredTensor:
    return StoredTensor(device, array.dtype, array.shape) if is_out else stored(array, device)


def _share_memory(a: Operand, b: Operand) -> bool:
    if a.array is None or b.array is None:
        return a.given is b.given and a.given.size > 0
    return overlaps(a.array, b.array)


def _is_aligned(array: Array) -> bool:
    between = any(
        n > 1 and s % array.itemsize for n, s in zip(array.shape, array.strides, strict=True)
    )
    return bool(array.flags.aligned and (array.flags.c_contiguous or not between))


def without_data(tensor: TensorType | StoredTensor) -> Array:
    """A contiguous array that nothing may read."""
    strides = [tensor.dtype.itemsize]
    for size in tensor.shape[:0:-1]:
        strides.insert(0, strides[0] * max(size, 1))
    cell = np.empty(1, f"V{tensor.dtype.itemsize}")
    return as_strided(cell, tensor.shape, strides[: len(tensor.shape)]).view(tensor.dtype.dtype)
