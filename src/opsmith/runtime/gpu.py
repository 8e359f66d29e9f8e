"""What CUDA and OpenCL devices have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from .. import _native
from ..backends.gpu.target import Gpu


class GpuDevice(ABC):
    """One that has been found. It is not used until `open`."""

    description: str
    target: Gpu
    is_real: bool  # not a CPU or a simulator

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[list[int], Any]] = {}  # a queued launch may need any

    @abstractmethod
    def open(self) -> _native.Device: ...

    @abstractmethod
    def _load(self, text: str, names: list[str]) -> tuple[list[int], Any]:
        """The kernels' handles, and what keeps them valid."""

    def kernels(self, text: str, names: list[str]) -> list[int]:
        if names and text not in self._loaded:
            self._loaded.setdefault(text, self._load(text, names))
        return self._loaded[text][0] if names else []
