"""NVIDIA GPUs, through cuda-bindings. native/gpu/cuda.cpp makes the calls of each launch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .. import _native
from ..backends.gpu.target import CUDA
from ..compiler import nvrtc
from ..compiler.extras import extra_command
from .gpu import GpuDevice
from .shared_library import SharedLibrary

LEGACY_STREAM = 1  # the default stream, by a handle that is not null


def _call(name: str, *args: Any) -> Any:
    from cuda.bindings import driver

    status, *results = getattr(driver, name)(*args)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if results else None


@cache
def find_devices() -> list[GpuDevice]:
    """Raises RuntimeError, with what to install, if there are none."""
    try:
        library = SharedLibrary("libcuda.so.1")
    except OSError:
        raise RuntimeError(
            "CUDA needs an NVIDIA GPU and its driver, 580 or newer, but libcuda.so.1 was not found."
        ) from None
    try:
        _call("cuInit", 0)
    except ImportError:
        raise RuntimeError(
            f"CUDA needs cuda-bindings. Install it with `{extra_command('cuda')}`."
        ) from None
    except RuntimeError as error:
        raise RuntimeError(f"NVIDIA's driver has no GPU for us: {error}.") from None
    return [CudaDevice(library, index) for index in range(_call("cuDeviceGetCount"))]


class CudaDevice(GpuDevice):
    target, is_real = CUDA, True

    def __init__(self, library: SharedLibrary, index: int) -> None:
        from cuda.bindings.driver import CUdevice_attribute as Attribute

        super().__init__()
        self._library, self._device = library, _call("cuDeviceGet", index)
        major, minor = (
            _call("cuDeviceGetAttribute", attribute, self._device)
            for attribute in (
                Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.architecture = f"sm_{major}{minor}"
        name = _call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        self.description = f"{name} ({self.architecture})"

    def open(self) -> _native.Device:
        self._context = _call("cuDevicePrimaryCtxRetain", self._device)
        memory = _call("cuDeviceTotalMem", self._device)
        return _native.open_cuda_device(self._library.address, int(self._context), memory)

    @contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")

    def _load(self, text: str, names: list[str]) -> tuple[list[int], Any]:
        cubin = nvrtc.translate(text, self.architecture, "cubin")
        with self._current():
            module = _call("cuModuleLoadData", cubin)
            return [int(_call("cuModuleGetFunction", module, n.encode())) for n in names], module

    def finish_everything(self) -> None:
        """Wait for every library's work on this device."""
        with self._current():
            _call("cuCtxSynchronize")
