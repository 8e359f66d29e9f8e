"""Finds an aclnn operator's two functions, in the places and the order that CANN uses."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import _native
from ..runtime import acl
from ..runtime.installed import HOST_LIBRARY
from ..runtime.shared_library import SharedLibrary, warn_if_rebuilt
from .backend import open_backend

_IN_A_VENDOR = "op_api/lib/libcust_opapi.so"
_OLDER_GROUPS = ("ops_infer", "ops_train", "math", "sparse", "fft", "rand")
_MOST_CONFIG_BYTES = 1 << 20

_warned: set[Path] = set()


class Search:
    """The environment is read when this is made. Libraries are opened as they are needed."""

    def __init__(self, kind: str) -> None:
        self._kind, self._acl = kind, open_backend(kind)
        self._places = [Path(os.path.abspath(p)) for p in (*_vendors(), *_built_in(kind))]

    def __call__(self, name: str) -> tuple[_native.AclApi, int, int, int] | bytes:
        """What native/python/extensions.cpp asks for."""
        symbols, searched = (f"{name}GetWorkspaceSize", name), []
        for place in self._places:
            library = self._open(place)
            if isinstance(library, str):
                searched.append(f"{place} ({library})")
                continue
            first, second = map(library.address, symbols)
            # A vendor library also shows the symbols of the libraries that it is linked to.
            is_built_in = second == self._acl.address(name)
            if first and second and not (is_built_in and place.match(_IN_A_VENDOR)):
                if not is_built_in:
                    warn_if_rebuilt(place)
                return self._acl.api, first, second, self._kinds(name) if is_built_in else 0
            present = symbols[0] if first else symbols[1]
            half = f" (it has {present} alone)" if bool(first) != bool(second) else ""
            searched.append(f"{place}{half}")
        lines = [
            f"{name} was not found. The search for it and {symbols[0]} went through",
            *searched,
        ]
        lines.append(
            "To add a vendor's folder, put it in ASCEND_CUSTOM_OPP_PATH before loading. Its "
            'functions must be extern "C".'
        )
        return os.fsencode("\n  ".join(lines[:-1]) + "\n" + lines[-1])

    def _kinds(self, name: str) -> int:
        ask = self._acl.address("opsmith_acl_parameter_kinds")
        return ask and (ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(ask)(name.encode()) or 0)

    def _open(self, place: Path) -> SharedLibrary | str:
        """Or else why not."""
        try:
            owner = place.stat().st_uid
        except OSError as error:
            return (error.strerror or "cannot be read").lower()
        try:
            if place.match(_IN_A_VENDOR) and owner not in (0, os.geteuid()):
                raise OSError("it belongs to another user")
            if place != HOST_LIBRARY and not self._acl.make_global():
                raise OSError("CANN is in this process, and it would use CANN's acl* functions")
            # A library for the NPU needs symbols that the host library lacks: find out now.
            library = SharedLibrary(place, os.RTLD_NOW if self._kind == "cpu" else os.RTLD_LAZY)
            if not self._acl.owns(library):
                raise OSError("it was built for the other backend")
            return library
        except OSError as error:
            if place not in _warned:  # what serves in its place may compute something else
                _warned.add(place)
                print(f"opsmith: passing over {place}: {error}", file=sys.stderr)
            return f"passed over: {error}"


def _vendors() -> Iterator[Path]:
    for entry in os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":"):
        if entry.strip():
            yield Path(entry, _IN_A_VENDOR)
    if operators := os.environ.get("ASCEND_OPP_PATH"):
        folder = Path(operators, "vendors")
        yield from (folder / name / _IN_A_VENDOR for name in load_priority(folder / "config.ini"))


def load_priority(config: Path) -> list[str]:
    try:
        with config.open("rb") as file:
            data = file.read(_MOST_CONFIG_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return []
    if len(data) > _MOST_CONFIG_BYTES:
        raise ValueError(f"{config} is over 1 MiB, which no list of vendors is")
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    for line in data.decode(
        encoding, "surrogateescape" if "8" in encoding else "replace"
    ).splitlines():
        if match := re.match(r"\s*load_priority\s*=([^#;\0]*)", line, re.IGNORECASE):
            return list(filter(None, (name.strip(" \t\"'") for name in match[1].split(","))))
    return []


def _built_in(kind: str) -> Iterator[Path]:
    home = acl.cann_home()
    folder = home / "lib64" if home else None
    # A real CANN's operators are for the NPU alone.
    if folder and (kind != "cpu" or not any((folder / name).exists() for name in acl.RUNTIMES)):
        yield from sorted(folder.glob("libopapi_*.so"))
        yield folder / "libopapi.so"
        yield from filter(Path.exists, (folder / f"libaclnn_{name}.so" for name in _OLDER_GROUPS))
    if kind == "cpu":
        yield HOST_LIBRARY
