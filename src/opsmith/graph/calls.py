"""A graph as the compiler sees it: calls of known operators, on tensors of known types."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from ..frontend.statements import is_explicit
from ..ir.nodes import Program
from ..ir.types import Type
from ..language.dtypes import element_type
from ..runtime.operator import Operator
from ..runtime.stream import with_line
from ..runtime.tensor import StoredTensor
from ..runtime.tensor_type import TensorType
from .tracing import Traced

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


class Line(NamedTuple):
    file: str
    number: int

    @staticmethod
    def of_caller() -> Line:
        frame = sys._getframe()
        while frame.f_back and is_ours(frame.f_code.co_filename):
            frame = frame.f_back
        return Line(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(eq=False, repr=False)
class Slot:
    """A tensor of the graph. An update in place changes it, and makes no other."""

    label: str
    type: TensorType
    constant: StoredTensor | None = None
    is_input: bool = False
    is_scalar: bool = False  # an input of rank 0 that is passed as a number
    known: Any = None  # its value, if this is compiled for only that
    fixed: tuple[int | None, ...] | None = None  # its layout class, as in a TensorArgument

    def __repr__(self) -> str:
        return f"<graph value {self.label}>"

    @property
    def element(self) -> Type:
        return element_type(self.type.dtype)

    @property
    def symbols(self) -> list[str]:
        return [size for size in self.type.shape if isinstance(size, str)]


class Word(NamedTuple):
    """A scalar's 64 bits, as the two-stage interface takes them."""

    bits: int


class Given(NamedTuple):
    """A word of a scalar input."""

    slot: Slot
    part: int = 0
    as_real: bool = False


@dataclass(frozen=True)
class Stride:
    slot: Slot
    axis: int


def real_word(value: float) -> Word:
    return Word(struct.unpack("q", struct.pack("d", value))[0])


# Where a parameter of a launch comes from. A string is a symbolic size.
Source = str | Word | Given | Stride


@dataclass(eq=False)
class Call:
    label: str
    operator: Operator
    line: Line
    arguments: dict[str, Any]  # by parameter, with Slots for the graph's values
    inputs: list[Slot] = field(default_factory=list)  # its tensors, in order
    writes: list[bool] = field(default_factory=list)  # whether it updates each of those
    scalars: list[Source] = field(default_factory=list)
    results: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)  # the results that are not inputs
    is_tuple: bool = False
    traced: Traced | None = None  # None for a foreign operator
    is_declared: bool = False  # whether its types are the user's word, which plan checks

    @property
    def program(self) -> Program:
        assert self.traced, "a foreign operator has no program"
        return self.traced.program

    @property
    def written(self) -> list[Slot]:
        return list(compress(self.inputs, self.writes))

    @property
    def origin(self) -> str:
        return f"  in {self.label} = {self.operator.name}, added at {self.line}"

    def blamed(self, error: BaseException) -> BaseException:
        if not is_explicit(error):
            return with_line(error, self.origin)
        error.add_note(self.origin)  # its arguments stay as the operator wrote them
        return error


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """An argument, with `function` applied to whatever is not a plain sequence."""
    if type(value) in (list, tuple):
        return type(value)(mapped(item, function) for item in value)
    return function(value)


def flattened(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for item in value:
            yield from flattened(item)
    else:
        yield value


def type_text(type: TensorType | None) -> str:
    return f"{type.dtype}[{', '.join(map(str, type.shape))}]" if type else "?"
