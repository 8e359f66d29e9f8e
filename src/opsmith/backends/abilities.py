"""What a processor does in one instruction, where that decides how an operation is expanded."""

from __future__ import annotations

from typing import NamedTuple


class Abilities(NamedTuple):
    fma: bool = True
    converts_float16: bool = True
    converts_int64: bool = True
    divides_integers: bool = True  # a CPU's vectors divide only floats
