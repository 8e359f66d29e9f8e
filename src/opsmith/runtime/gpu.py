"""What CUDA and OpenCL devices have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from .. import _native, progress
from ..backends.gpu.target import Gpu
from ..compiler.gpu import GpuCode
from .mailbox import Mailbox


class GpuDevice(ABC):
    """One that has been found. It is not used until `open`."""

    description: str
    target: Gpu
    is_real: bool  # not a CPU or a simulator
    mailbox: Mailbox | None = None

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[list[int], Any]] = {}  # a queued launch may need any

    @property
    def obstacle(self) -> str:
        """Why we cannot compile for it, or else nothing."""
        return ""

    @abstractmethod
    def open(self) -> _native.Device: ...

    @abstractmethod
    def _load(self, code: GpuCode) -> tuple[list[int], Any]:
        """The kernels' handles, and what keeps them valid."""

    def kernels(self, code: GpuCode) -> list[int]:
        if code.kernels and code.text not in self._loaded:
            with progress.shown(f"compiling for {self.description}"):
                self._loaded.setdefault(code.text, self._load(code))
        return self._loaded[code.text][0] if code.kernels else []
