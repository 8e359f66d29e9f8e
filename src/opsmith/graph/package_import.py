"""Runs a package's Python files as modules of their own, apart from any other package's."""

from __future__ import annotations

import atexit
import builtins
import importlib
import io
import os
import posixpath
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, find_spec
from itertools import accumulate
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType
from typing import Any, SupportsIndex

from ..compiler import cache
from ..runtime.os_text import to_os
from .package_file import Contents


def unpacked(contents: Contents) -> Path:
    """A folder with its sources, for compilers and for data files that its modules read."""
    folder = cache.packages_folder() / f"package-{contents.digest}"
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(contents, folder)
        cache.trim_modules()
    except OSError:
        folder, process = Path(tempfile.mkdtemp(prefix="opsmith-")), os.getpid()
        atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == process else None)
        _write(contents, folder)
    return folder


def _write(contents: Contents, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    os.utime(folder)  # the least recently used go first
    for name, data in contents.sources.items():
        path = folder / to_os(name)
        with suppress(OSError):
            if path.read_bytes() == data:
                continue
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{secrets.token_hex(8)}")
        partial.write_bytes(data)
        partial.replace(path)  # another process may be reading it


def shown_folder(contents: Contents) -> str:
    """The folder in its code's file names. Keys of compiled code hold those, so it never varies."""
    return to_os(f"{contents.name}-{contents.digest[:8]}")


class Importer:
    """A finder of modules. Within them, `import helpers` means the package's own helpers.py."""

    def __init__(self, contents: Contents, folder: Path) -> None:
        self._contents, self._folder = contents, folder
        self.root = f"opsmith_package_{contents.digest}"
        self._files = _files_by_module([n for n in contents.sources if n.lower().endswith(".py")])
        self._modules = {file: name for name, file in self._files.items()}
        self._names = {"", *self._files}
        self._names |= {
            name.rsplit(".", k)[0] for name in self._files for k in range(name.count(".") + 1)
        }
        self._builtins = vars(builtins) | {"__import__": self._import}

    def load(self, file: str) -> ModuleType:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        return importlib.import_module(f"{self.root}.{self._modules[file]}".rstrip("."))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        root, _dot, own = name.partition(".")
        if root != self.root or own not in self._names:
            return None
        if own not in self._files:
            return ModuleSpec(name, None, is_package=True)
        file = self._files[own]
        loader = _Loader(name, str(self._folder / to_os(file)))
        loader.data, loader.builtins = self._contents.sources[file], self._builtins
        loader.shown = f"{shown_folder(self._contents)}/{to_os(file)}"
        spec = ModuleSpec(name, loader, origin=loader.path, is_package=_is_init(file))
        spec.has_location = True
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        first, _, rest = name.partition(".")
        if level or not (self._has(name, fromlist) or first == self._contents.folder):
            return builtins.__import__(name, globals, locals, fromlist, level)
        top, own = (first, name) if first in self._names else ("", rest)
        module = builtins.__import__(f"{self.root}.{own}".rstrip("."), globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.root}.{top}".rstrip(".")]

    def _has(self, name: str, fromlist: Any) -> bool:
        """As in Python, a folder with no __init__.py does not hide an installed package."""
        first = name.partition(".")[0]
        if first in self._files or first not in self._names:
            return first in self._files
        if {name, *(f"{name}.{item}" for item in fromlist or ())} & (self._names - {first}):
            return True
        installed = find_spec(first)
        return not (installed and installed.origin)


def _is_init(file: str) -> bool:
    return PurePosixPath(file).stem == "__init__"


def _files_by_module(files: list[str]) -> dict[str, str]:
    """Gives each file a module's name of its own.

    As in Python, `op` is op/__init__.py, or else op.py, or else the folder op. Whatever is hidden
    so gets a name with a slash, which no import statement and no other file can have.
    """
    stems, found = {file[:-3] for file in files}, dict[str, str]()
    for file in sorted(files, key=lambda file: (not _is_init(file), not file.endswith(".py"))):
        *folders, stem = file[:-3].split("/")
        parts = []
        for folder, path in zip(folders, accumulate(folders, posixpath.join), strict=True):
            is_hidden = path in stems and f"{path}/__init__" not in stems
            parts.append(f"{folder}/" if is_hidden else folder)
        if stem != "__init__":
            parts.append(stem)
        name = ".".join(part.replace(".", "/") for part in parts)
        while name in found:
            name += "//"  # one slash marks a hidden folder
        found[name] = file
    return found


class _Source(str):
    """linecache splits a loader's source with this method."""

    def splitlines(self, keepends: SupportsIndex = False) -> list[str]:  # type: ignore[override]
        """A form feed or U+2028 ends a line for `str`, but not for Python's parser."""
        return [line if keepends else line.removesuffix("\n") for line in io.StringIO(self)]


class _Loader(SourceFileLoader):
    data: bytes
    shown: str
    builtins: dict[str, Any]

    def get_data(self, path: str) -> bytes:
        return self.data if path == self.path else super().get_data(path)

    def get_source(self, fullname: str) -> str:
        return _Source(decode_source(self.data))

    def get_code(self, fullname: str) -> CodeType:
        if b"\0" in self.data:  # as UTF-16 has, and for which Python names no file
            raise SyntaxError(f"{self.shown} has null bytes; save it as UTF-8")
        return compile(self.data, self.shown, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)
