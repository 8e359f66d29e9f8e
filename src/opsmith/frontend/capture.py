"""Values that a kernel reads from Python, and the record that notices when they are rebound."""

from __future__ import annotations

import dataclasses
import difflib
import enum
import functools
import inspect
from collections.abc import Iterable
from types import CellType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, Literal, NamedTuple

import numpy as np

from ..language.dtypes import DType
from ..language.errors import Mistake
from ..language.number import Number, describe
from ..language.reductions import Reduction
from .definition import definition_of

_IMMUTABLE = (
    *(NoneType, EllipsisType, int, float, complex, str, bytes, range, slice, type, enum.Enum),
    *(ModuleType, np.generic, np.dtype, np.ufunc, Number, DType, Reduction),
)


class Guard(NamedTuple):
    """A specialisation holds while `holder` still has `value`, or still lacks `name`."""

    kind: Literal["item", "absent", "cell", "attribute"]
    holder: Any
    name: str
    value: Any


def is_immutable(value: Any) -> bool:
    if isinstance(value, _IMMUTABLE) or definition_of(value):
        return True
    if isinstance(value, tuple | frozenset):
        return all(map(is_immutable, value))
    if isinstance(value, functools.partial):
        return is_immutable((value.func, *value.args, *value.keywords.values()))
    if inspect.ismethod(value):
        return is_immutable(value.__self__)
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return all(is_immutable(getattr(value, f.name)) for f in dataclasses.fields(value))
    return inspect.isroutine(value)


def frozen(value: Any, name: str) -> Any:
    if not is_immutable(value):
        raise Mistake(
            f"`{name}` is {describe(value)} that can change, and a kernel cannot capture that",
            "Pass it as a parameter, or make it a number, a tuple or a frozen dataclass.",
        )
    return value


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    nearest = difflib.get_close_matches(name, [k for k in known if not k.startswith("_")], n=1)
    return f"Did you mean `{nearest[0]}`?" if nearest else otherwise


class Captures:
    def __init__(self) -> None:
        self._guards: dict[tuple[int, str], Guard] = {}

    @property
    def guards(self) -> list[Guard]:
        return list(self._guards.values())

    def keep(self, guard: Guard) -> Any:
        self._guards[id(guard.holder), guard.name] = guard
        return guard.value

    def name(self, function: FunctionType, name: str, others: Iterable[str]) -> Any:
        """A name that is not local to `function`: of its closure, its module or Python."""
        free = function.__code__.co_freevars
        if name in free:
            return self._cell((function.__closure__ or ())[free.index(name)], name)
        module, builtins = function.__globals__, function.__builtins__  # type: ignore[attr-defined]
        if name in module:
            return frozen(self.keep(Guard("item", module, name, module[name])), name)
        if name in builtins:
            self.keep(Guard("absent", module, name, None))
            return frozen(builtins[name], name)
        known = [*others, *free, *module, *builtins]
        raise Mistake(f"`{name}` is not defined", suggestion(name, known, "Define it first."))

    def _cell(self, cell: CellType, name: str) -> Any:
        try:
            value = cell.cell_contents
        except ValueError:
            raise Mistake(f"`{name}` has no value yet", "Assign it before the call.") from None
        return frozen(self.keep(Guard("cell", cell, name, value)), name)

    def attribute(self, holder: Any, name: str) -> Any:
        if not hasattr(holder, name):
            owner = getattr(holder, "__name__", None) or describe(holder)
            remedy = suggestion(name, dir(holder), "The language reference lists what there is.")
            raise Mistake(f"{owner} has no attribute `{name}`", remedy)
        value = getattr(holder, name)
        if isinstance(holder, ModuleType):
            if holder.__name__ not in ("opsmith", "math") and name in vars(holder):
                self.keep(Guard("item", vars(holder), name, value))
        elif isinstance(holder, type) and getattr(holder, name) is value:
            self.keep(Guard("attribute", holder, name, value))
        elif inspect.getattr_static(type(holder), name, self) is value:
            self.keep(Guard("attribute", type(holder), name, value))
        # A tuple's fields were vetted with the tuple, or were made by the kernel.
        return value if isinstance(holder, tuple) else frozen(value, name)
