"""`opsmith build`: checks a folder of operators, and makes a package of it."""

from __future__ import annotations

import os
import re
import sys
import traceback
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ..compiler import driver
from ..extensions.export import specialised
from ..extensions.signatures import read_signature
from ..extensions.toolchain import BuildError
from ..frontend.definition import definition_of
from ..language.errors import CompileError
from ..runtime.operator import Operator
from ..runtime.os_text import from_os, to_os
from .package import operators_of
from .package_file import MAX_BYTES, MAX_FILES, Contents, CppModule, is_inside, packed
from .package_import import shown_folder

_CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu")
_MODULE_MACRO = re.compile(rb"(?m)^\s*(OPSMITH_MODULE|PYBIND11_MODULE)\s*\(")
_LEFT_OUT = re.compile(r"\..*|__pycache__|.*(\.pyc|\.opspkg|~)", re.IGNORECASE)
_NOT_IMPORTED = re.compile(r"test_.*|.*_test|conftest|setup|__main__")


def build_package(folder: Path, output: Path | None, name: str | None, wanted: list[str]) -> str:
    """Says what it wrote. It writes nothing unless all goes well."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    folder = Path(os.path.abspath(folder))
    folder_name = from_os(folder.name)
    name = name or re.sub(r"\W", "_", folder_name)
    if not re.fullmatch(r"\w{1,128}", name):
        raise ValueError(f"--name must be letters, digits and _, got {name!r}")
    output = output or Path(f"{to_os(name)}.opspkg")
    if output.is_dir():
        raise ValueError(f"{output} is a folder; give -o the package's file name")
    if output.is_file() and output.stat().st_size and not _may_be_package(output):
        raise ValueError(f"{output} is not a package, so it is not replaced; give -o another name")
    sources = _read_folder(folder, Path(os.path.abspath(output)))
    python = [file for file in sources if file.lower().endswith(".py")]
    modules = [file for file in python if not _NOT_IMPORTED.fullmatch(PurePosixPath(file).stem)]
    contents = Contents(name, folder_name, modules, _cpp_modules(sources, modules), [], sources, {})
    try:
        operators = _checked_operators(contents, folder)
        contents.operators, contents.compiled = list(operators), _compiled(operators, wanted)
    except (CompileError, BuildError) as error:  # which should name the author's own files
        copies = rf"{re.escape(shown_folder(contents))}|\S*/package-{contents.digest}"
        error.args = (re.sub(copies, lambda _: str(folder), str(error)),)
        raise
    partial = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(packed(contents))
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)
    return f"{output}: {', '.join(operators)}"


def _may_be_package(file: Path) -> bool:
    return file.suffix.lower() == ".opspkg" or zipfile.is_zipfile(file)


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _LEFT_OUT.fullmatch(path.name) or (path / "pyvenv.cfg").exists():
            continue
        if path.is_symlink() and not path.is_file():
            raise ValueError(
                f"{path} is a link to a folder or to nothing; copy it in, or remove it"
            )
        if path.is_dir():
            yield from _files(path)
        elif path.is_file():
            yield path


def _read_folder(folder: Path, output: Path) -> dict[str, bytes]:
    sources, room = dict[str, bytes](), MAX_BYTES
    for path in _files(folder):
        name, room = from_os(path.relative_to(folder).as_posix()), room - path.stat().st_size
        if room < 0 or len(sources) >= MAX_FILES:
            limit = f"{MAX_BYTES >> 20} MiB or {MAX_FILES} files"
            raise ValueError(f"{folder} passes a package's limit of {limit}, at {name}")
        if not is_inside(name):
            raise ValueError(
                f"a package cannot hold a file named {name!r}; rename it, to printable UTF-8 "
                "with no backslash or drive letter"
            )
        if path != output:
            sources[name] = path.read_bytes()
    return sources


def _cpp_modules(sources: dict[str, bytes], modules: list[str]) -> list[CppModule]:
    """Each file with a module macro, and the helpers. Python builds a file that it names."""

    def is_named(file: str) -> bool:
        quoted = rb"[\"'/]" + re.escape(PurePosixPath(file).name.encode()) + rb"[\"']"
        return any(re.search(quoted, sources[module]) for module in modules)

    files = [f for f in sources if f.lower().endswith(_CPP_SUFFIXES) and not is_named(f)]
    mains = [f for f in files if _MODULE_MACRO.search(sources[f].removeprefix(b"\xef\xbb\xbf"))]
    found = []
    for main in mains:
        is_cuda = main.lower().endswith(".cu")
        helpers = [
            f for f in files if f not in mains and (is_cuda or not f.lower().endswith(".cu"))
        ]
        name = re.sub(r"\W|^(?=\d)", "_", PurePosixPath(main).stem, flags=re.ASCII)[:128]
        found.append(CppModule(name, "CUDA" if is_cuda else "CPU", [main, *helpers]))
    return found


@contextmanager
def _without_local_modules(folder: Path) -> Iterator[None]:
    """What is beside the folder will not be where the package is loaded."""
    saved = list(sys.path)
    sys.path[:] = [p for p in saved if Path(p).resolve() not in (Path.cwd(), folder, folder.parent)]
    try:
        yield
    finally:
        sys.path[:] = saved


def _checked_operators(contents: Contents, folder: Path) -> dict[str, Operator]:
    try:
        with _without_local_modules(folder):
            operators = operators_of(contents)
    except BuildError:
        raise
    except SyntaxError as error:
        if error.filename:  # The message would leave out the file's folder.
            error.msg += f" in {error.filename.replace(shown_folder(contents), str(folder))}"
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(shown_folder(contents))]
        if not own:
            raise ValueError(str(error)) from None
        place = f"{folder / own[-1].filename.partition('/')[2]}:{own[-1].lineno}"
        raise ValueError(f"{place}: importing it raises {type(error).__name__}: {error}") from None
    if not operators:
        raise ValueError(f"{folder} has no operator: no @om.op function, and no C++ module")
    for definition in filter(None, map(definition_of, operators.values())):
        _ = definition.source, definition.parameters  # which raise what is wrong with them
    return operators


def _compiled(operators: dict[str, Operator], wanted: list[str]) -> dict[str, bytes]:
    with driver.recording() as compiled:
        for text in wanted:
            signature = read_signature(text, operators)
            driver.compile_program(specialised(signature, driver.host_target()).program)
    return compiled
