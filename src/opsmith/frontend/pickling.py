"""Operators and kernels pickle as functions do: by name, or with cloudpickle by value.

An object cannot tell which pickler has it. So one that a module holds is saved as its stand-in, an
empty function that is named as an attribute of the object. `pickle` saves that name, whereas
cloudpickle saves a function of a script or a notebook whole, and with it the object's contents.

Stored pickles name `revive`, `rebuild` and `_stand_in`, so those names must stay.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakValueDictionary

from ..language.errors import Mistake
from .definition import Definition
from .source import fingerprint, nested_code, source_of, supply_files

_DOTTED_NAMES = 4  # the first protocol that has them
_owners: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by the identities of stand-ins


def stand_in_of(owner: Any) -> FunctionType:
    """The `_stand_in` property of a class whose constructor takes a `Definition`."""
    if "_own_stand_in" not in vars(owner):
        _adopt(owner, FunctionType(_empty.__code__, {}))
    return vars(owner)["_own_stand_in"]  # type: ignore[no-any-return]


def reduced(owner: Any, definition: Definition, state: dict[str, Any], protocol: int) -> Any:
    """Its `__reduce_ex__`. `state` has the attributes that go with the definition."""
    name = _name_in_module(owner)
    if name is None:
        return rebuild, (type(owner), *_contents(definition)), state
    if protocol < _DOTTED_NAMES:
        return name
    stand_in = stand_in_of(owner)
    stand_in.__module__, stand_in.__qualname__ = owner.__module__, f"{name}._stand_in"
    vars(stand_in)["contents"] = _contents(definition), state
    return revive, (type(owner), stand_in)


def _empty() -> None:
    pass


def _adopt(owner: Any, stand_in: FunctionType) -> None:
    _owners[id(vars(owner).setdefault("_own_stand_in", stand_in))] = owner


def _name_in_module(value: Any) -> str | None:
    """The name by which its function's module holds it, which may not be the function's."""
    module, own_name = sys.modules.get(value.__module__), str(value.__qualname__)
    with suppress(AttributeError):
        if functools.reduce(getattr, own_name.split("."), module) is value:
            return own_name
    held = list(vars(module).items()) if module else []
    return next((name for name, other in held if other is value), None)


def _contents(definition: Definition) -> tuple[Any, ...]:
    function = definition.function
    files = {fingerprint(f.__code__): _file_of(f) for f in _functions_of_scripts(function)}
    options = definition.name, definition.strict, definition.checked, definition.reserved
    return files, function, *options, definition.annotations, definition.follows_numpy


def _file_of(function: FunctionType) -> tuple[str, str]:
    """The name and the text of the file that holds its source, if any does."""
    try:
        source = source_of(function)
    except Mistake:  # which is raised again if the function is ever compiled
        return function.__code__.co_filename, ""
    return source.file, sys.intern("\n".join(source.lines))


def rebuild(
    kind: Any, files: dict[str, tuple[str, str]], *definition: Any, blank: Any = None
) -> Any:
    supply_files({key: (name, text) for key, (name, text) in files.items() if text})
    made = kind.__new__(kind) if blank is None else blank
    kind.__init__(made, Definition(*definition))
    return made


def revive(kind: Any, stand_in: FunctionType) -> Any:
    """If its contents refer back to it, this is first called before the stand-in has them."""
    owner = _owners.get(id(stand_in))
    if owner is None:
        owner = kind.__new__(kind)
        _adopt(owner, stand_in)
    if "__wrapped__" not in vars(owner) and "contents" in vars(stand_in):
        contents, state = vars(stand_in).pop("contents")
        vars(rebuild(kind, *contents, blank=owner)).update(state)
    return owner


def _functions_of_scripts(function: FunctionType) -> list[FunctionType]:
    """It, and the functions that it may call whose source another process may not have."""
    found: dict[int, Any] = {}
    pending: list[Any] = [function]
    modules = {"__main__", function.__module__}
    while pending:
        value = pending.pop()
        if id(value) not in found:
            found[id(value)] = value
            pending += _named_by(value, modules)
    functions = (value for value in found.values() if isinstance(value, FunctionType))
    return [value for value in functions if value.__module__ in modules]


def _named_by(value: Any, modules: set[str]) -> Iterator[Any]:
    if isinstance(value, FunctionType):
        if value.__module__ in modules:
            names = (name for code in nested_code(value.__code__) for name in code.co_names)
            yield from map(value.__globals__.get, names)
        yield from (value.__defaults__, *(value.__kwdefaults__ or {}).values())
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                yield cell.cell_contents
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, *value.keywords.values())
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, tuple):
        yield from (*value, type(value))
    elif hasattr(type(value), "_stand_in"):
        return  # an operator brings its own texts
    elif getattr(value, "__module__", None) in modules:
        yield from (*getattr(value, "__dict__", {}).values(), type(value))
