"""One specialisation of an operator, loaded and ready to run."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from .. import _native
from ..compiler.driver import compile_program
from ..frontend.specialise import Specialisation
from ..ir.evaluate import fit, numpy_dtype
from ..ir.types import TYPES

_native.initialise_arrays(lambda number: numpy_dtype(TYPES[number]))


class _TensorSpec(NamedTuple):
    dtype: int
    rank: int
    strided: bool = False


class Variant(_native.Variant):
    def __init__(self, specialisation: Specialisation, consts: list[Any]) -> None:
        super().__init__()
        program = specialisation.program
        # The native side borrows these.
        self.consts, self.guards = consts, specialisation.guards
        self.set_conditions(self.consts, self.guards)
        self.failures = program.failures
        self.output_types = [buffer.type for buffer, _ in program.outputs]
        self.returns_tuple = specialisation.returns == "tuple"
        strided = specialisation.strided_outputs or [False] * len(program.outputs)
        self.load_kernel(
            program.name,
            compile_program(program),
            [_TensorSpec(TYPES.index(b.type), len(b.shape)) for b in program.arguments],
            [
                _TensorSpec(TYPES.index(b.type), rank, s)
                for (b, rank), s in zip(program.outputs, strided, strict=False)
            ],
            len(program.scalars),
        )

    def exception(self, check: int, words: bytes) -> BaseException:
        """What a failed check raises, given the values that it reported."""
        failure = self.failures[check]
        values = struct.unpack("".join("d" if t.is_float else "q" for t in failure.types), words)
        return failure.exception(list(map(fit, values, failure.types)))
