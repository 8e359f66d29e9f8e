"""The disk cache. It is only ever a shortcut: whatever is wrong with it counts as a miss."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .settings import cache_folder

MAX_BYTES = 256 << 20
MAX_MODULES = 256

# Each folder keeps to its share of the limit, so a write has only one of them to scan.
_SHARDS = "0123456789abcdef"
_OURS = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")  # an entry, or one that is being written
_MODULE = re.compile(r"\w+-[0-9a-f]{16}")


def _shard(letter: str) -> Path:
    return cache_folder() / "kernels" / letter


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def read(key: str) -> bytes | None:
    path = _shard(key[0]) / key
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    return data[32:] if data[:32] == _checksum(key, data[32:]) else None


def write(key: str, payload: bytes) -> None:
    folder = _shard(key[0])
    partial = folder / f"{key}.{secrets.token_hex(8)}"
    with suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries are code that we run
        folder.mkdir(exist_ok=True)
        try:
            partial.write_bytes(_checksum(key, payload) + payload)
            partial.replace(folder / key)
        finally:
            partial.unlink(missing_ok=True)
        _trim(folder)


def _files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as found:
        for file in found:
            if _OURS.fullmatch(file.name):
                with suppress(FileNotFoundError):  # another process may be trimming too
                    yield file.path, file.stat()


def _trim(folder: Path) -> None:
    room = MAX_BYTES // len(_SHARDS)
    for path, status in sorted(_files(folder), key=lambda file: -file[1].st_mtime):
        room -= status.st_size
        if room < 0:
            Path(path).unlink(missing_ok=True)


def modules_folder() -> Path:
    """Where C++ modules are built, each in a folder of its own."""
    return cache_folder() / "modules"


def packages_folder() -> Path:
    """Where packages are unpacked, likewise."""
    return cache_folder() / "packages"


def _modules() -> list[Path]:
    folders = (*modules_folder().glob("*"), *packages_folder().glob("*"))
    return [path for path in folders if _MODULE.fullmatch(path.name)]


def trim_modules() -> None:
    with suppress(OSError):
        if len(folders := _modules()) > MAX_MODULES:
            for folder in sorted(folders, key=lambda path: -path.stat().st_mtime)[MAX_MODULES:]:
                shutil.rmtree(folder)


def entries() -> dict[Path, int]:
    """Each file and each module's folder, with its size."""
    found = {Path(p): status.st_size for letter in _SHARDS for p, status in _files(_shard(letter))}
    for folder in _modules():
        with suppress(FileNotFoundError):
            found[folder] = sum(path.stat().st_size for path in folder.rglob("*"))
    return found


def clear() -> dict[Path, int]:
    """Delete our files, and nothing else that the folder holds."""
    found = entries()
    for path in found:
        with suppress(FileNotFoundError):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
    return found
