"""`om.kernel`, and launching one. The frontend and the interpreter share these rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ..language.errors import Mistake
from ..language.kernels import checked_launch
from ..language.machine import machine
from . import pickling
from .definition import Definition
from .joins import Values
from .nesting import bound_arguments

_USAGE = "Inside an operator, write kernel[grid, block](arguments)."


class Kernel:
    """A function that each thread of a grid runs."""

    _noun = "kernel without [grid, block]"

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self.definition = definition

    _stand_in = property(pickling.stand_in_of)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pickling.reduced(self, self.definition, {}, protocol)

    def __deepcopy__(self, _memo: Any) -> Kernel:
        return self

    def __getitem__(self, sizes: Any) -> Configured:
        if not isinstance(sizes, tuple) or len(sizes) != 2:
            raise Mistake("a launch needs a grid and a block", _USAGE)
        return Configured(self.definition, *sizes)

    def __call__(self, *_: Any, **__: Any) -> None:
        raise Mistake(f"{self.definition.name} is a kernel, which only an operator runs", _USAGE)


@dataclass(frozen=True)
class Configured:
    definition: Definition
    grid: Any
    block: Any

    _noun = "launch without its arguments"

    def __call__(self, *args: Any, **keywords: Any) -> None:
        Kernel(self.definition)()

    def launch(self, args: list[Any], keywords: Values, run: Callable[[Values], Any]) -> None:
        values = bound_arguments(self.definition, args, keywords)

        def thread() -> None:
            if run(values) is not None:
                raise Mistake(
                    f"the kernel {self.definition.name} returns a value",
                    "Store its results in an om.MutableTensor.",
                )

        machine().launch(*checked_launch(self.grid, self.block), thread)


def kernel(function: Callable[..., Any], /) -> Kernel:
    """Make a function a GPU kernel, which an operator launches as `kernel[grid, block](...)`."""
    if not isinstance(function, FunctionType):
        raise TypeError(f"om.kernel takes a Python function, got {function!r}")
    return Kernel(Definition(function, function.__name__, False, True, reserved=()))
