"""The instruction sets that we generate code for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...tuning import Tuning
from ..abilities import Abilities

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@dataclass(frozen=True)
class Target:
    name: str
    simd: str
    triple: str
    cpu: str
    vector_bits: int
    registers: int = 16
    fma: bool = False
    converts_float16: bool = False
    mask_registers: bool = False
    narrowest_masked_access: int = 1 << 10  # bits; other elements are moved one lane at a time
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def is_x86(self) -> bool:
        return self.triple == _X86

    @property
    def abilities(self) -> Abilities:
        converts_int64 = self.mask_registers or not self.is_x86
        return Abilities(self.fma, self.converts_float16, converts_int64, divides_integers=False)


_MODERN: dict[str, Any] = {"fma": True, "converts_float16": True}

TARGETS = {
    target.name: target
    for target in (
        Target("x86-64", "SSE2", _X86, "x86-64", 128),
        Target("x86-64-v2", "SSE4.2", _X86, "x86-64-v2", 128),
        Target("x86-64-v3", "AVX2", _X86, "x86-64-v3", 256, **_MODERN, narrowest_masked_access=32),
        Target("x86-64-v4", "AVX-512", _X86, "x86-64-v4", 512, 32, True, True, True, 8),
        Target("aarch64", "NEON", _ARM, "generic", 128, 32, **_MODERN),
    )
}
