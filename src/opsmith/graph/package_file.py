"""The package format: a ZIP file with a manifest, sources and, optionally, compiled code.

Version 1 has `manifest.json`, each file of the folder under `source/`, and each entry of compiled
code under `compiled/`. The manifest has the SHA-256 of all the others. This is a stored format: to
change it, give it a new number, go on reading the old, and add a sample to tests/graph/packages/.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import stat
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

FORMAT = 1
MAX_BYTES, MAX_FILES = 256 << 20, 10_000

_MANIFEST = "manifest.json"
_MOST_MANIFEST_BYTES = 8 << 20


@dataclass(frozen=True)
class CppModule:
    name: str
    backend: str
    sources: list[str]


@dataclass
class Contents:
    name: str
    folder: str  # the name by which its modules may import each other
    modules: list[str]  # the Python files that are imported
    cpp_modules: list[CppModule]
    operators: list[str]
    sources: dict[str, bytes]
    compiled: dict[str, bytes]

    @property
    def digest(self) -> str:
        """Of all but the compiled code, whose keys depend on this."""
        text = json.dumps([self.name, self.folder, self.modules, _hashes(self.sources)])
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _hashes(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}


def is_inside(name: str) -> bool:
    parts = name.split("/")
    if not name.isprintable() or "\\" in name or name[1:2] == ":":
        return False
    return not any(part in ("", ".", "..") or len(part.encode()) > 255 for part in parts)


def packed(contents: Contents) -> bytes:
    """Nothing is compressed, dated or left to chance, so equal contents give equal bytes."""
    files = {f"source/{name}": data for name, data in contents.sources.items()}
    files |= {f"compiled/{key}": data for key, data in contents.compiled.items()}
    manifest = {
        "format": FORMAT,
        "name": contents.name,
        "folder": contents.folder,
        "operators": contents.operators,
        "modules": contents.modules,
        "cpp_modules": list(map(asdict, contents.cpp_modules)),
        "files": _hashes(files),
    }
    text, buffer = json.dumps(manifest, indent=1) + "\n", io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in [(_MANIFEST, text.encode()), *sorted(files.items())]:
            entry = zipfile.ZipInfo(name, (1980, 1, 1, 0, 0, 0))
            entry.create_system, entry.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, data)
    if buffer.tell() > MAX_BYTES or len(files) >= MAX_FILES:
        raise ValueError(f"a package may hold {MAX_BYTES >> 20} MiB, in under {MAX_FILES} files")
    return buffer.getvalue()


def read_package(path: Path) -> Contents:
    """Raises ValueError, with the reason, for a file that is not a whole package."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; make a package of it with `opsmith build`")
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        with zipfile.ZipFile(path) as archive:
            return _contents(archive)
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError, RuntimeError) as error:
        with path.open("rb") as file:
            starts_well = b"PK\3\4".startswith(file.read(4))
        reason = f"it is cut short or damaged ({error})" if starts_well else "it is not a package"
    except ValueError as error:
        reason = str(error)
    except OSError as error:
        if error.filename:
            raise
        reason = f"it is cut short or damaged ({error})"
    raise ValueError(f"cannot load the package {path}: {reason}")


def _contents(archive: zipfile.ZipFile) -> Contents:
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise ValueError(
            f"its contents pass the limit of {MAX_BYTES >> 20} MiB or {MAX_FILES} files"
        )
    manifest = _manifest(archive)
    for entry in archive.infolist():
        if not is_inside(entry.filename.removesuffix("/")) or stat.S_ISLNK(
            entry.external_attr >> 16
        ):
            raise ValueError(f"it holds a path or a link that leads outside it: {entry.filename!r}")
    files = {e.filename: _read(archive, e) for e in entries if e.filename != _MANIFEST}
    try:
        contents = _described(manifest, files)
        listed = dict(manifest["files"])
    except (KeyError, TypeError) as error:
        raise ValueError(f"its manifest is damaged ({type(error).__name__}: {error})") from None
    for name in [*listed, *contents.modules, *(s for m in contents.cpp_modules for s in m.sources)]:
        if not is_inside(name):
            raise ValueError(f"its manifest has a path that leads outside it: {name!r}")
        if name not in files and name not in contents.sources:
            raise ValueError(f"it lacks {name}, which its manifest names")
    for name, digest in _hashes(files).items():
        if listed.get(name) != digest or not files.keys().isdisjoint(
            map(str, PurePosixPath(name).parents)
        ):
            raise ValueError(f"{name} is not what its manifest says; build the package again")
    return contents


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{entry.filename} is compressed by a method that packages do not use")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)  # its stated size bounds the work


def _manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if _MANIFEST not in archive.namelist():
        raise ValueError(f"it is not a package: it has no {_MANIFEST}")
    if (entry := archive.getinfo(_MANIFEST)).file_size > _MOST_MANIFEST_BYTES:
        raise ValueError(
            f"its manifest is larger than the limit of {_MOST_MANIFEST_BYTES >> 20} MiB"
        )
    try:
        manifest = json.loads(_read(archive, entry))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its manifest is damaged ({error})") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("its manifest is damaged: it has no format version")
    if version > FORMAT:
        raise ValueError(
            f"it has the newer format {version}, and this Opsmith reads up to {FORMAT}. Upgrade it"
        )
    return dict(manifest)


def _described(manifest: dict[str, Any], files: dict[str, bytes]) -> Contents:
    def texts(*values: Any) -> list[str]:
        if not all(isinstance(value, str) for value in values):
            raise TypeError(f"expected text, got {values!r:.100}")
        return list(values)

    def under(prefix: str) -> dict[str, bytes]:
        return {k.removeprefix(prefix): data for k, data in files.items() if k.startswith(prefix)}

    name, folder = texts(manifest["name"], manifest["folder"])
    texts(*manifest["files"])
    cpp_modules = [
        CppModule(*texts(module["name"], module["backend"]), texts(*module["sources"]))  # type: ignore[call-arg, arg-type]
        for module in manifest["cpp_modules"]
    ]
    modules, operators = texts(*manifest["modules"]), texts(*manifest["operators"])
    return Contents(
        name, folder, modules, cpp_modules, operators, under("source/"), under("compiled/")
    )
