"""What the operating system says of the CPU."""

from __future__ import annotations

import platform
from functools import cache
from pathlib import Path

_FEATURES = ("sse", "ssse", "avx", "fma", "f16c", "bmi", "amx", "asimd", "sve", "bf16")


@cache
def _facts() -> dict[str, str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def cpu_name() -> str:
    facts = _facts()
    numbers = [f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU part") if key in facts]
    return f"{facts.get('model name', platform.machine())} ({', '.join(numbers)})"


def cpu_features() -> list[str]:
    flags = _facts().get("flags", _facts().get("Features", "")).split()
    return [flag for flag in flags if flag.startswith(_FEATURES)]
