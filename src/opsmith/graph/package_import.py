"""Runs a package's Python files as modules of their own, apart from any other package's."""

from __future__ import annotations

import atexit
import builtins
import importlib
import os
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..compiler import cache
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
        with suppress(OSError):
            if (folder / name).read_bytes() == data:
                continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        partial = (folder / name).with_name(f".{secrets.token_hex(8)}")
        partial.write_bytes(data)
        partial.replace(folder / name)  # another process may be reading it


class Importer:
    """A finder of modules. Within them, `import helpers` means the package's own helpers.py."""

    def __init__(self, contents: Contents, folder: Path) -> None:
        self._contents, self._folder = contents, folder
        self.root = f"opsmith_package_{contents.digest}"
        # The same wherever it is loaded, since the keys of compiled code hold the files' names.
        self._shown_folder = f"{contents.name}-{contents.digest[:8]}"
        self._files = {_module_name(n): n for n in contents.sources if n.lower().endswith(".py")}
        self._names = {"", *self._files}
        self._names |= {
            name.rsplit(".", k)[0] for name in self._files for k in range(name.count(".") + 1)
        }
        self._builtins = vars(builtins) | {"__import__": self._import}

    def load(self, file: str) -> ModuleType:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        return importlib.import_module(f"{self.root}.{_module_name(file)}".rstrip("."))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        root, _dot, own = name.partition(".")
        if root != self.root or own not in self._names:
            return None
        if own not in self._files:
            return ModuleSpec(name, None, is_package=True)
        file = self._files[own]
        loader = _Loader(name, str(self._folder / file))
        loader.data, loader.builtins = self._contents.sources[file], self._builtins
        loader.shown = f"{self._shown_folder}/{file}"
        spec = ModuleSpec(name, loader, origin=loader.path, is_package=file.endswith("__init__.py"))
        spec.has_location = True
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        first, _, rest = name.partition(".")
        if level or not (first in self._names or first == self._contents.folder):
            return builtins.__import__(name, globals, locals, fromlist, level)
        top, own = (first, name) if first in self._names else ("", rest)
        module = builtins.__import__(f"{self.root}.{own}".rstrip("."), globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.root}.{top}".rstrip(".")]


def _module_name(file: str) -> str:
    parts = [part.replace(".", "-") for part in file[:-3].split("/")]
    return ".".join(parts[: -1 if parts[-1] == "__init__" else None])


class _Loader(SourceFileLoader):
    data: bytes
    shown: str
    builtins: dict[str, Any]

    def get_data(self, path: str) -> bytes:
        return self.data if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.data, self.shown, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)
