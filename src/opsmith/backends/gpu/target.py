"""What code generation needs to know of a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ...language.machine import Limits, Processor
from ...tuning import GPU_TUNING, Tuning

WARP = 32
WIDEST_ACCESS = 16  # bytes


@dataclass(frozen=True)
class Gpu:
    dialect: Literal["cuda", "opencl"]
    limits: Limits
    parameter_bytes: int
    is_cpu: bool = False  # an OpenCL device whose threads are loops, and gain nothing by sharing
    has_float64: bool = True
    has_wide_atomics: bool = True
    tuning: Tuning = GPU_TUNING

    @property
    def processor(self) -> Processor:
        return Processor(8 * WIDEST_ACCESS, 16, self.limits)

    @property
    def block_size(self) -> int:
        """The most threads in a block that we choose: a power of two."""
        return min(256, 1 << min(self.limits.threads, self.limits.block[0]).bit_length() - 1)

    @property
    def cooperates(self) -> bool:
        return not self.is_cpu and self.block_size >= WARP


# Every NVIDIA GPU that CUDA 13 supports has these limits.
CUDA = Gpu("cuda", Limits(1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 48 << 10), 4096)
# For source text where no device is named: the least that we ask of one.
OPENCL = Gpu("opencl", Limits(256, (256, 256, 64), (2**31 - 1, 65535, 65535), 32 << 10), 1024)
