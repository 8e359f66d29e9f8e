"""`om.CustomOpBuilder`."""

from __future__ import annotations

import os
import pickle
import shlex
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _native
from ..compiler.driver import host_target
from ..frontend.definition import NO_DEFAULT
from ..runtime import acl
from ..runtime.installed import HOST_LIBRARY, INCLUDE
from ..runtime.shared_library import SharedLibrary, warn_if_rebuilt
from . import words
from .backend import device_kind, open_backend
from .build import Recipe, built
from .foreign import ForeignOperator, ForeignParameter, ForeignVariant, python_names
from .lookup import Search
from .toolchain import cuda_folders

PathLike = str | os.PathLike[str]


class CustomOpBuilder:
    """Builds C++ sources into a module of operators, and loads it."""

    __module__ = "opsmith"

    def __init__(
        self,
        name: str,
        sources: PathLike | Iterable[PathLike],
        backend: str | None = None,
        include_paths: PathLike | Iterable[PathLike] | None = None,
        cflags: str | Iterable[str] | None = None,
        ldflags: str | Iterable[str] | None = None,
        build_dir: PathLike | None = None,
    ) -> None:
        if not (
            isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) < 129
        ):
            raise ValueError(
                f"CustomOpBuilder: the name must be up to 128 letters, digits and _, got {name!r}"
            )
        self._name, self._kind = (
            name,
            device_kind(backend, "CustomOpBuilder", ("CPU", "CUDA", "Ascend")),
        )
        self._sources = list(dict.fromkeys(_paths("sources", sources)))
        if not self._sources:
            raise ValueError("CustomOpBuilder: sources must name at least one file")
        self._include_paths = _paths("include_paths", include_paths)
        self._cflags, self._ldflags = _flags("cflags", cflags), _flags("ldflags", ldflags)
        self._folder = None if build_dir is None else _paths("build_dir", [build_dir])[0]
        self._working_folder = Path.cwd()  # which flags may count on
        if self._kind != "cuda":  # which builds without a GPU
            open_backend(self._kind)

    def build(self) -> str:
        """Compile what has changed, and give the path of the module's library."""
        with built(self._recipe(), self._folder) as library:
            return str(library)

    def load(self) -> ModuleType:
        """Build if need be, and give a module whose attributes are the operators."""
        with built(self._recipe(), self._folder) as library:
            return self._module(library)

    def _module(self, library: Path) -> ModuleType:
        module = load_module(self._name, library, self._kind)
        for name, operator in vars(module).items():
            if isinstance(operator, ForeignOperator):
                operator._origin = partial(unpickled_function, self, library, name)
        return module

    def _recipe(self) -> Recipe:
        includes, libraries, library = [*self._include_paths], HOST_LIBRARY.parent, "opsmith_acl"
        if self._kind == "ascend":
            runtime = Path(acl.cann().libraries[0].path)
            libraries, library = runtime.parent, runtime.stem.removeprefix("lib")
            includes.append(libraries.parent / "include")
        target = host_target()
        cflags = [
            *["-O3", "-g1", "-fPIC", "-fvisibility=hidden", "-pthread"],
            *([f"-march={target.cpu}"] if target.is_x86 else []),
            f"-DMS_EXTENSION_NAME={self._name}",
            *(f"-I{folder}" for folder in (*includes, INCLUDE)),
            *self._cflags,
        ]
        # Few modules call acl* themselves. -Wl, would split the folder's name at a comma.
        linking = [
            f"-L{libraries}",
            "-Xlinker",
            f"-rpath={libraries}",
            "-Wl,--as-needed",
            f"-l{library}",
        ]
        if self._kind == "ascend":
            linking.append("-lnnopbase")
        if self._kind == "cuda":
            headers, folders = cuda_folders()
            cflags += [f"-I{folder}" for folder in headers]
            linking = [*(f"-L{folder}" for folder in folders), "-lcudart_static", "-ldl", "-lrt"]
        ldflags = ["-shared", "-pthread", *self._ldflags, *linking]
        return Recipe(self._name, self._sources, cflags, ldflags, self._working_folder, self._kind)


def unpickled_function(builder: CustomOpBuilder, library: Path, name: str) -> Any:
    """A library is named by its content, so building it again must give the same name."""
    open_backend(builder._kind)
    if library.is_file():
        return getattr(builder._module(library), name)
    module = builder.load()
    if Path(module.__file__ or "").name != library.name:
        raise pickle.UnpicklingError(
            f"cannot unpickle {name}: {library} is gone, and its sources now build another library"
        )
    return getattr(module, name)


def _paths(label: str, given: Any) -> list[Path]:
    items = [] if given is None else [given] if isinstance(given, str | os.PathLike) else given
    try:
        return [Path(os.path.abspath(os.path.expanduser(item))) for item in items]
    except TypeError:
        raise TypeError(f"CustomOpBuilder: {label} takes paths, got {given!r}") from None


def _flags(label: str, given: Any) -> list[str]:
    if isinstance(given, str):
        try:
            return shlex.split(given)
        except ValueError as error:
            raise ValueError(f"CustomOpBuilder: cannot split {label}: {error}") from None
    flags = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    if not all(isinstance(flag, str | os.PathLike) for flag in flags):
        raise TypeError(f"CustomOpBuilder: {label} must be text or a list of flags, got {given!r}")
    return list(map(os.fspath, flags))


def _no_aclnn(name: str) -> bytes:
    return f'{name} cannot run with backend="CUDA"; aclnn is for "CPU" and "Ascend"'.encode()


def load_module(name: str, library: Path, kind: str) -> ModuleType:
    finder = _native.Finder(_no_aclnn if kind == "cuda" else Search(kind))
    try:
        opener = SharedLibrary(library).address("opsmith_open_module")
        if not opener:
            raise OSError(
                "no source has OPSMITH_MODULE(m) or PYBIND11_MODULE(MS_EXTENSION_NAME, m)"
            )
        doc, functions = _native.open_module(opener)
    except (OSError, RuntimeError) as error:
        raise ImportError(f"cannot load {name}: {error}", name=name, path=str(library)) from None
    warn_if_rebuilt(Path(library), is_named_by_content=True)
    module = ModuleType(name, doc or None)
    module.__file__ = str(library)
    for address, function, text, declared in functions:
        if function in vars(module):
            raise ImportError(f"cannot load {name}: it defines {function} twice", name=name)
        names = python_names((given for given, *_ in declared), f"{name}.{function}")
        parameters = [
            ForeignParameter(key, letters, [*words.decode(default), NO_DEFAULT][0], keyword_only)
            for key, (_, letters, keyword_only, default) in zip(names, declared, strict=True)
        ]
        variant = ForeignVariant(function)
        _native.load_function(variant, address, finder)
        setattr(
            module, function, ForeignOperator(variant, parameters, kind, text, f"the module {name}")
        )
    return module
