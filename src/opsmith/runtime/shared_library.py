"""dlopen itself, since ctypes.CDLL cannot bind lazily. Libraries stay loaded."""

from __future__ import annotations

import ctypes
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_C = ctypes.CDLL(None)
_dlopen = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)(("dlopen", _C))
_dlsym = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(("dlsym", _C))
_dlerror = ctypes.CFUNCTYPE(ctypes.c_char_p)(("dlerror", _C))


class SharedLibrary:
    def __init__(self, path: str | os.PathLike[str], mode: int = os.RTLD_NOW) -> None:
        self.path = os.fspath(path)
        self._handle = _dlopen(os.fsencode(path), mode)
        if not self._handle:
            raise OSError(os.fsdecode(_dlerror()))

    def address(self, symbol: str) -> int:
        """0 if neither it nor a library that it needs has the symbol."""
        return _dlsym(self._handle, symbol.encode()) or 0

    def make_global(self) -> None:
        """Let libraries that are loaded later use its symbols without linking to it."""
        SharedLibrary(self.path, os.RTLD_LAZY | os.RTLD_GLOBAL)


def global_address(symbol: str) -> int:
    return _dlsym(None, symbol.encode()) or 0


def first_address(libraries: Iterable[SharedLibrary], symbol: str) -> int:
    return next(filter(None, (library.address(symbol) for library in libraries)), 0)


def warn_if_rebuilt(path: Path, is_named_by_content: bool = False) -> None:
    """The loader never reads a path twice, whether it is this library's or one that it needs."""
    with suppress(OSError):
        mapped = re.findall(rb" (/.*\.so[.\d]*) \(deleted\)", Path("/proc/self/maps").read_bytes())
        for old in (Path(os.fsdecode(name)) for name in set(mapped)):
            is_needed = os.fsencode(old.name) + b"\0" in path.read_bytes()
            is_used = is_needed or (old == path.resolve() and not is_named_by_content)
            if is_used and old.exists():
                message = f"{old} has changed, but its old code runs until Python is restarted"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
