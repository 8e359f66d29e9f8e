"""`om.load_package`."""

from __future__ import annotations

import difflib
import os
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType
from typing import Any

from ..compiler import driver
from ..extensions.builder import CustomOpBuilder, PathLike
from ..extensions.foreign import ForeignOperator
from ..frontend.definition import definition_of
from ..runtime.operator import Operator
from ..runtime.os_text import to_os
from .package_file import Contents, read_package
from .package_import import Importer, unpacked

_lock = threading.RLock()  # a package may load another
_loaded: dict[Path, Package] = {}
_operators: dict[str, dict[str, Operator]] = {}  # by digest


class Package:
    """Its attributes are its operators."""

    def __init__(self, name: str, path: Path, operators: dict[str, Operator]) -> None:
        self._name, self._path, self._operators = name, path, operators

    def __getattr__(self, name: str) -> Operator:
        operators: dict[str, Operator] = vars(self).get("_operators", {})
        if name not in operators:
            nearest = difflib.get_close_matches(name, operators, 1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"it has {', '.join(operators)}"
            raise AttributeError(f"the package {vars(self).get('_name')} has no {name}; {hint}")
        return operators[name]

    def __dir__(self) -> list[str]:
        return list(self._operators)

    def __repr__(self) -> str:
        return f"<package {self._name}: {', '.join(self._operators)}>"


def load_package(path: PathLike) -> Any:
    """A package from `opsmith build`, with its operators as attributes. Its code is run."""
    package = open_package(path)
    _loaded[package._path] = package
    return package


def open_package(path: PathLike) -> Package:
    """The same, but only the caller will find its names."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a package is given by its path, got {path!r}")
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    contents = read_package(whole)
    with _lock:
        operators = operators_of(contents)
        if missing := [name for name in contents.operators if name not in operators]:
            raise ValueError(
                f"cannot load the package {whole}: here it does not define {missing[0]}"
            )
        driver.supplied.update(contents.compiled)
        for name, operator in operators.items():
            operator._origin = partial(unpickled_operator, whole, contents.digest, name)
        return Package(contents.name, whole, operators)


def unpickled_operator(path: Path, digest: str, name: str) -> Operator:
    if digest not in _operators:
        open_package(path)
    if digest not in _operators:
        raise UnpicklingError(f"cannot unpickle {name}: the package {path} has changed since")
    return _operators[digest][name]


def loaded_packages() -> list[Package]:
    return list(_loaded.values())


def operators_of(contents: Contents) -> dict[str, Operator]:
    if contents.digest not in _operators:
        found: dict[str, tuple[Operator, str]] = {}
        for operator, file in _defined(contents):
            first, other = found.setdefault(operator.name, (operator, file))
            if first is not operator:
                raise ValueError(
                    f"{other} and {file} both define an operator named {operator.name}; rename "
                    "one, or use @om.op(name=...)"
                )
            operator._is_listed = False  # it is found through its package alone
            operator._rule_at_origin = operator._gradient_rule
        _operators[contents.digest] = {name: found[name][0] for name in sorted(found)}
    return _operators[contents.digest]


def _defined(contents: Contents) -> Iterator[tuple[Operator, str]]:
    folder = unpacked(contents)
    importer = Importer(contents, folder)
    for file in contents.modules:
        for value in list(vars(importer.load(file)).values()):
            if isinstance(value, ModuleType):
                yield from ((operator, file) for operator in _foreign(value))
            elif isinstance(value, ForeignOperator):
                yield value, file
            elif isinstance(value, Operator) and (definition := definition_of(value)):
                # One that it has imported from elsewhere is not the package's.
                if definition.function.__module__.partition(".")[0] == importer.root:
                    yield value, file
    for module in contents.cpp_modules:
        sources = [folder / to_os(source) for source in module.sources]
        built = CustomOpBuilder(module.name, sources, module.backend, [folder]).load()
        yield from ((operator, module.sources[0]) for operator in _foreign(built))


def _foreign(module: ModuleType) -> list[Operator]:
    return [value for value in vars(module).values() if isinstance(value, ForeignOperator)]
