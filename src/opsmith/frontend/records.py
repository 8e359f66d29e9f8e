"""Guards for the code of records: named tuples and frozen dataclasses.

Python itself runs a record's properties and operators, once, while an operator is traced. The
compiled code is right only while they would give the same again. A property of a constant record is
simply run again at each call. Other code takes run-time values, so what it names is watched.
"""

from __future__ import annotations

import dataclasses
import dis
import hashlib
import inspect
import io
import operator
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..language.builtin import is_compile_time, is_record
from ..language.machine import running_on
from ..language.placeholders import is_users
from .capture import Captures, Guard, is_immutable

_OPERATORS = {
    f"__{side}{name.strip('_')}__" for name in [*operator.__all__, "bool"] for side in ("", "r")
}


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else type(value)


def _is_any_record(value: Any) -> bool:
    is_one = is_record(value) or dataclasses.is_dataclass(value)
    return is_one and not _class_of(value).__module__.startswith("opsmith.")


def getter_of(holder: Any, name: str) -> FunctionType | None:
    """The function behind a record's property."""
    member = inspect.getattr_static(type(holder), name, None) if _is_any_record(holder) else None
    getter = member.fget if isinstance(member, property) else None
    return getter if isinstance(getter, FunctionType) else None


def uses_numpy(function: FunctionType) -> bool:
    return any(function.__globals__.get(name) is np for name in _globals_of(function.__code__))


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of its comprehensions and lambdas."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _globals_of(code: CodeType) -> list[str]:
    steps = (step for own in _codes(code) for step in dis.get_instructions(own))
    return sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})


def _reading(record: Any, name: str) -> str:
    """What a property gives outside a trace, or the error that it raises."""
    try:
        with running_on(None):
            return repr(getattr(record, name))
    except Exception as error:
        return repr(error)


class _Contents(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Mapping) and not isinstance(value, dict):
            return list(value.items())
        return id(value) if isinstance(value, FunctionType | ModuleType) else None


def _digest(value: Any) -> str:
    _Contents(file := io.BytesIO()).dump(value)
    return hashlib.sha256(file.getbuffer()).hexdigest()


class _Watcher:
    """`current` stays the very same object for as long as `describe` gives an equal text."""

    def __init__(self, describe: Callable[..., str], *args: Any) -> None:
        self._describe = partial(describe, *args)
        self.first = self._describe()

    @property
    def current(self) -> str:
        text = self._describe()
        return self.first if text == self.first else text


class Records:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._seen: dict[tuple[Any, ...], Any] = {}  # The values keep their identities unique.

    def _is_new(self, value: Any, *how: Any) -> bool:
        is_new = (id(value), *how) not in self._seen
        self._seen[id(value), *how] = value
        return is_new

    def _keep(self, watcher: _Watcher) -> None:
        self._captures.keep(Guard("attribute", watcher, "current", watcher.first))

    def meet(self, value: Any) -> None:
        """Guards the code that Python may run for a value, if that is a record or its class."""
        if not _is_any_record(value) or not self._is_new(owner := _class_of(value)):
            return
        for base in owner.__mro__:
            for name, member in vars(base).items():
                method = member.fget if isinstance(member, property) else member
                if _is_written_in(base, method) and (name[:2] == "__" or method is not member):
                    self._captures.member(owner, name)
                    self._watch(method, owner, with_contents=name in _OPERATORS)

    def read(self, record: Any, name: str, getter: FunctionType, value: Any) -> None:
        """Guards the value that a property has given."""
        if not self._is_new(record, name):
            return
        reading = _Watcher(_reading, record, name) if is_compile_time(record) else None
        # It may give something else outside a trace, or a new function each time.
        if reading and reading.first == repr(value) and " at 0x" not in reading.first:
            self._keep(reading)
        else:
            self._watch(getter, type(record), with_contents=True)

    def _watch(self, value: Any, owner: type, with_contents: bool) -> None:
        """Guards all that Python may read through a value, while it runs a method of `owner`."""
        if not self._is_new(value, owner, with_contents):
            return
        if isinstance(value, property | staticmethod | classmethod):
            function = value.fget if isinstance(value, property) else value.__func__
            self._watch(function, owner, with_contents)
        elif isinstance(value, FunctionType):
            for named in self._named_by(value, owner) if is_users(value.__module__) else ():
                self._watch(named, owner, with_contents)
        elif with_contents and not is_immutable(value):
            with suppress(pickle.PicklingError, TypeError, AttributeError):  # such as a lock
                self._keep(_Watcher(_digest, value))

    def _named_by(self, function: FunctionType, owner: type) -> list[Any]:
        """Its defaults, cells and globals, and the attributes that it names in those."""
        keep, code, module = self._captures.keep, function.__code__, function.__globals__
        self._captures.function(function)
        values = [owner, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                values.append(keep(Guard("cell", cell, name, cell.cell_contents)))
        values += [
            keep(Guard("item", module, n, module[n])) for n in _globals_of(code) if n in module
        ]
        names = sorted({name for own in _codes(code) for name in own.co_names})
        for holder in values:  # It grows meanwhile, so that whole chains are followed.
            found = [x for name in names for x in self._attribute(holder, name)]
            values += [x for x in found if not any(x is known for known in values)]
        return values

    def _attribute(self, holder: Any, name: str) -> Iterator[Any]:
        """Guards and gives an attribute of a user's module or class, if there is one."""
        owner = _class_of(holder)
        if isinstance(holder, ModuleType):
            if name in vars(holder) and is_users(holder.__name__):
                yield self._captures.keep(Guard("item", vars(holder), name, vars(holder)[name]))
        elif is_users(owner.__module__) and any(name in vars(base) for base in owner.__mro__):
            self._captures.member(owner, name)
            yield inspect.getattr_static(owner, name)


def _is_written_in(owner: type, method: Any) -> bool:
    """Not generated by `dataclass` or `NamedTuple`."""
    return isinstance(method, FunctionType) and method.__code__.co_qualname.startswith(
        owner.__qualname__
    )
