"""Values that a kernel reads from Python, and the record that notices when they are rebound."""

from __future__ import annotations

import dataclasses
import difflib
import enum
import functools
import inspect
import sys
from collections.abc import Iterable
from types import CellType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from ..language.arrays.grids import GRIDS
from ..language.dtypes import DType
from ..language.errors import Mistake, Retry
from ..language.kernels import Coordinates
from ..language.number import Number, describe
from ..language.reductions import Reduction
from .definition import definition_of
from .kernels import Kernel

_IMMUTABLE = (
    *(NoneType, EllipsisType, int, float, complex, str, bytes, range, slice, type, enum.Enum),
    *(ModuleType, np.generic, np.dtype, np.ufunc, Number, DType, Reduction, Kernel),
)


_INSTEAD = {
    "abs": "Use abs().",
    "clip": "Use np.clip, or min(max(x, low), high).",
    "astype": "Call a dtype, as in om.float32(x[i]).",
    "syncthreads": "Use om.barrier().",
    **dict.fromkeys(["T", "transpose"], "Use x.T or om.moveaxis."),
    **{name: f"Use np.{name}." for name in ("sort", "argsort", "nonzero", "cumsum")},
}


class Guard(NamedTuple):
    """A specialisation holds while `holder` still has `value`, or still lacks `name`."""

    kind: Literal["item", "absent", "cell", "attribute", "member", "code"]
    holder: Any
    name: str
    value: Any

    @property
    def key(self) -> tuple[int, str]:
        return id(self.holder), self.name

    def current(self) -> Any:
        """What an item or a cell holds now."""
        return self.holder.cell_contents if self.kind == "cell" else self.holder.get(self.name)


class NeedsCapture(Retry):
    """The function reads arrays from outside, which its caller must pass as arguments."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard._replace(value=None)


def is_numba_function(value: Any) -> bool:
    return type(value).__module__.startswith("numba.") and hasattr(value, "py_func")


def _is_data(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(is_immutable(item) or _is_data(item) for item in value)
    return isinstance(value, np.ndarray)


Pinned = dict[tuple[int, str], Guard]  # what an earlier trace read, which a later one must too


def is_immutable(value: Any) -> bool:
    if isinstance(value, _IMMUTABLE) or definition_of(value) or is_numba_function(value):
        return True
    if isinstance(value, tuple | frozenset):
        return all(map(is_immutable, value))
    if isinstance(value, functools.partial):
        return is_immutable((value.func, *value.args, *value.keywords.values()))
    if inspect.ismethod(value):
        return is_immutable(value.__self__)
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return all(is_immutable(getattr(value, f.name)) for f in dataclasses.fields(value))
    return inspect.isroutine(value) or isinstance(value, functools._lru_cache_wrapper)


def frozen(value: Any, name: str) -> Any:
    if is_immutable(value):
        return value
    remedy = "Pass its numbers and arrays as parameters, one by one or in a NamedTuple."
    if "random" in type(getattr(value, "__self__", value)).__module__:
        raise Mistake(
            f"`{name}` draws from a generator with a state, which an operator cannot use",
            "Draw the numbers before the call, or use om.random_bits, om.random_uniform or "
            "om.random_normal.",
        )
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            frozen(getattr(value, field.name, None), f"{name}.{field.name}")
        remedy = "Make it a NamedTuple, or a frozen dataclass."
    cause = f"`{name}` is {describe(value)} that can change, and an operator cannot capture that"
    raise Mistake(cause, remedy)


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    if name in _INSTEAD:
        return _INSTEAD[name]
    nearest = difflib.get_close_matches(name, [k for k in known if not k.startswith("_")], n=1)
    return f"Did you mean `{nearest[0]}`?" if nearest else otherwise


class Captures:
    def __init__(self, pinned: Pinned) -> None:
        self._pinned = pinned
        self.passed: dict[tuple[int, str], Any] | None = None  # captures that are arguments
        self._guards: dict[tuple[int, str], Guard] = {}

    @property
    def guards(self) -> list[Guard]:
        return list(self._guards.values())

    def keep(self, guard: Guard) -> Any:
        guard = self._pinned.get(guard.key, guard)
        self._guards[guard.key] = guard._replace(name=sys.intern(guard.name))
        return guard.value

    def _read(self, guard: Guard) -> Any:
        if self.passed is not None and guard.key in self.passed:
            return self.passed[guard.key]
        if self.passed is not None and not is_immutable(guard.value) and _is_data(guard.value):
            raise NeedsCapture(guard)
        value = self.keep(guard)
        return GRIDS.get(id(value)) or frozen(value, guard.name)

    def name(self, function: FunctionType, name: str, others: Iterable[str]) -> Any:
        """A name that is not local to `function`: of its closure, its module or Python."""
        free = function.__code__.co_freevars
        if name in free:
            return self._cell((function.__closure__ or ())[free.index(name)], name)
        module, builtins = function.__globals__, cast(Any, function).__builtins__
        earlier = self._pinned.get((id(module), name))
        if earlier.kind == "item" if earlier else name in module:
            return self._read(Guard("item", module, name, module.get(name)))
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
        return self._read(Guard("cell", cell, name, value))

    def attribute(self, holder: Any, name: str) -> Any:
        value = getattr(holder, name, self)
        if value is self:
            owner = getattr(holder, "__name__", None) or describe(holder)
            remedy = suggestion(name, dir(holder), "The language reference lists what there is.")
            raise Mistake(f"{owner} has no attribute `{name}`", remedy)
        if isinstance(holder, ModuleType | FunctionType):
            if holder.__name__ not in ("opsmith", "opsmith.simd", "math") and name in vars(holder):
                return self._read(Guard("item", vars(holder), name, value))
        else:
            self.member(holder if isinstance(holder, type) else type(holder), name)
        # A tuple's fields were vetted with the tuple, or were made by the kernel.
        return value if isinstance(holder, tuple) else frozen(value, name)

    def member(self, owner: type, name: str) -> None:
        found = [vars(base)[name] for base in owner.__mro__ if name in vars(base)]
        if found and owner.__module__ not in ("builtins", "opsmith", Coordinates.__module__):
            self.keep(Guard("member", owner, name, found[0]))

    def function(self, function: FunctionType) -> None:
        """What a function that is inlined is, apart from the names that it reads."""
        self.keep(Guard("code", function, "__code__", function.__code__))
        for name in ("__defaults__", "__kwdefaults__"):
            if (value := getattr(function, name)) is not None:
                self.keep(Guard("attribute", function, name, value))
        for name, value in (function.__kwdefaults__ or {}).items():
            self.keep(Guard("item", function.__kwdefaults__, name, value))
