"""Builds a module's library, again only when something that went into it has changed.

Changes are told by content, since a copied or restored file may keep an old time. Commands write in
a folder of their own and results are moved into place, so a killed build leaves nothing half made.
"""

from __future__ import annotations

import atexit
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .. import progress
from ..compiler import cache as disk_cache
from ..runtime import cuda
from .toolchain import BuildError, compiler, nvcc, read_dependencies, run_commands

_ENVIRONMENT = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH")
_NOT_SOURCES = {".o", ".a", ".so", ".cuh", ".h", ".hpp"}
_NVCC_ONLY = tuple(
    """-arch= -gencode= --gpu-architecture= --generate-code= --use_fast_math -use_fast_math --expt-
    --extended-lambda -lineinfo -Xptxas= -Xcompiler= --maxrregcount= --fmad=""".split()
)
_LINKED = "linked"
_KEPT_LIBRARIES = 8  # from earlier builds, whose paths someone may hold

# For a product: its command's digest, and each file that it came from or is, with its fingerprint.
Record = dict[str, Any]


class Recipe(NamedTuple):
    name: str
    sources: list[Path]
    cflags: list[str]
    ldflags: list[str]
    working_folder: Path
    backend: str


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


@contextmanager
def built(recipe: Recipe, build_dir: Path | None) -> Iterator[Path]:
    """The library's path. No other process replaces it until this ends."""
    for source in recipe.sources:
        if not source.is_file():
            raise FileNotFoundError(f"{recipe.name}: there is no source file {source}")
        if source.suffix.lower() in _NOT_SOURCES:
            raise ValueError(
                f"{recipe.name}: {source.name} is not C or C++ source. Objects and libraries go in "
                "ldflags, and the folders of headers in include_paths"
            )
        if source.suffix.lower() == ".cu" and recipe.backend != "cuda":
            raise ValueError(f'{recipe.name}: {source.name} needs backend="CUDA"')
    name = f"{recipe.name}-{_digest([recipe.sources, recipe.backend])}"
    with ExitStack() as stack:

        def build_in(folder: Path) -> Path:
            stack.enter_context(_locked(folder))
            return _Build(recipe, folder).run()

        try:
            library = build_in((build_dir or disk_cache.modules_folder()) / name)
        except (OSError, BuildError) as error:
            if build_dir or (isinstance(error, BuildError) and "No space left" not in str(error)):
                raise
            library = build_in(_spare_folder() / name)  # the cache is only a shortcut
        yield library
    if not build_dir:
        disk_cache.trim_modules()


@cache
def _spare_folder() -> Path:
    folder, maker = tempfile.mkdtemp(prefix="opsmith-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == maker:
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    # What it holds is code that we run.
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # a file system may have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # which the system releases if we are killed
            os.utime(folder)  # the least recently used go first
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        os.close(descriptor)


def _stamp(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _content(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _is_for_host(flag: str) -> bool:
    return not flag.startswith(_NVCC_ONLY)


def _for_nvcc(flags: list[str]) -> list[str]:
    """Without a choice, it is machine code for each GPU here, as a driver that is older than nvcc
    cannot compile its PTX. Where there is none, it is PTX for any."""
    is_chosen = any(
        flag.startswith(("-arch", "-gencode", "--gpu-arch", "--generate-code")) for flag in flags
    )
    own = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in cuda.architectures()]
    architecture = [] if is_chosen else own or ["-arch=sm_75"]
    return ["-std=c++17", "--forward-unknown-to-host-compiler", *architecture, *flags]


class _Build:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe, self.folder, self.compiler = recipe, folder, compiler()
        self.nvcc = nvcc() if recipe.backend == "cuda" else []
        found = map(shutil.which, self.compiler + self.nvcc)
        self.programs = [os.path.realpath(program) for program in found if program]
        self.manifest = folder / "manifest.json"
        self.records: dict[str, Record] = {}
        with suppress(OSError, ValueError, TypeError):
            self.records = dict(json.loads(self.manifest.read_bytes()))

    def run(self) -> Path:
        recipe = self.recipe
        commands = {f"{_digest(source)}.o": self._compiling(source) for source in recipe.sources}
        linking = [*self.compiler, *(str(self.folder / name) for name in commands), *recipe.ldflags]
        stale = {name: c for name, c in commands.items() if not self._is_current(name, c)}
        if not stale and self._is_current(_LINKED, linking):
            return self.folder / str(self.records[_LINKED]["product"])
        for leftover in self.folder.glob("scratch-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            with progress.shown(f"building {recipe.name}"):
                if stale:
                    self._compile(stale)
                return self._link(linking)
        except BuildError as error:
            raise BuildError(f"cannot build {recipe.name}:\n{error}") from None

    def _compiling(self, source: Path) -> list[str]:
        if source.suffix.lower() == ".cu":
            flags = _for_nvcc(self.recipe.cflags)
            return [*self.nvcc, "-ccbin", self.compiler[-1], "-x", "cu", *flags, "-c", str(source)]
        language = ["-x", "c"] if source.suffix == ".c" else ["-x", "c++", "-std=c++17"]
        return [
            *self.compiler,
            *language,
            *filter(_is_for_host, self.recipe.cflags),
            "-c",
            str(source),
        ]

    def _identity(self, command: list[str]) -> str:
        return _digest([command, self.programs, [os.environ.get(name) for name in _ENVIRONMENT]])

    def _is_current(self, name: str, command: list[str]) -> bool:
        try:
            record = self.records[name]
            files = (
                (os.path.join(self.recipe.working_folder, path), *known)
                for path, known in record["files"].items()
            )
            return record["command"] == self._identity(command) and all(
                _stamp(path) == stamp or _content(path) == content for path, stamp, content in files
            )
        except (OSError, LookupError, TypeError, ValueError, AttributeError):
            return False

    @contextmanager
    def _scratch(self) -> Iterator[tuple[Path, int]]:
        """A new folder, and the time on its file system's clock."""
        with tempfile.TemporaryDirectory(
            prefix="scratch-", dir=self.folder, ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder), os.stat(folder).st_ctime_ns

    def _compile(self, stale: dict[str, list[str]]) -> None:
        with self._scratch() as (scratch, started):
            commands = [
                [*command, "-MD", "-MT", "object", "-MF", f"{made}.d", "-o", str(made)]
                for made, command in ((scratch / name, c) for name, c in stale.items())
            ]
            run_commands(commands, scratch, self.recipe.working_folder)
            for name, command in stale.items():
                product = (scratch / name).replace(self.folder / name)
                self._record(
                    name, command, product, read_dependencies(scratch / f"{name}.d"), started
                )

    def _link(self, command: list[str]) -> Path:
        name = self.recipe.name
        with self._scratch() as (scratch, started):
            made = scratch / f"{name}.so"
            run_commands(
                [[*command, "-Wl,--trace", "-o", str(made)]], scratch, self.recipe.working_folder
            )
            traced = list(map(os.fsdecode, (scratch / "0.out").read_bytes().splitlines()))
            # The loader takes a path that it has seen for the library that it has.
            library = made.replace(self.folder / f"{name}-{_content(str(made))[:16]}.so")
        inputs = [path for path in traced if (self.recipe.working_folder / path).is_file()]
        objects = [word for word in command if word.startswith(str(self.folder))]
        self._record(_LINKED, command, library, [*objects, *inputs], started)
        others = set(self.folder.glob(f"{name}-*.so")) - {library}
        for older in sorted(others, key=os.path.getmtime)[:-_KEPT_LIBRARIES]:
            older.unlink(missing_ok=True)
        return library

    def _record(
        self, name: str, command: list[str], product: Path, inputs: Iterable[str], started: int
    ) -> None:
        files: dict[str, Any] = {}
        for given in dict.fromkeys([str(product), *self.programs, *inputs]):
            path = os.path.join(self.recipe.working_folder, given)
            files[given] = [None, None]  # which never matches
            with suppress(OSError):
                content, stamp = _content(path), _stamp(path)
                # The command may have read a file before it was changed.
                if given == str(product) or stamp[-1] <= started:
                    files[given] = [stamp, content]
        self.records[name] = {
            "command": self._identity(command),
            "product": product.name,
            "files": files,
        }
        partial = self.manifest.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(self.records))
        partial.replace(self.manifest)
