"""The programs that build C++, and what they say."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..compiler.driver import cached
from ..compiler.extras import extra_command, pip_command


class BuildError(RuntimeError):
    """C++ could not be built. The message has what the compiler said."""

    __module__ = "opsmith"


def compiler() -> list[str]:
    """The command, with its program's full path."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for program, *rest in [chosen] if chosen else [["g++"], ["c++"], ["clang++"]]:
        if path := shutil.which(program):
            return [os.path.abspath(path), *rest]
    problem = f"CXX names {chosen[0]!r}, which was not found" if chosen else "none was found"
    raise BuildError(
        f"Opsmith needs a C++17 compiler for this, but {problem}. Install one (`apt install g++` "
        "on Debian and Ubuntu, `dnf install gcc-c++` on Fedora), or set CXX to its path."
    )


def nvcc() -> list[str]:
    """From CUDACXX, the PATH, the toolkit's usual places or NVIDIA's wheels."""
    chosen = shlex.split(os.environ.get("CUDACXX", ""))
    homes = [
        os.environ.get("CUDA_HOME"),
        "/usr/local/cuda",
        *(f"{p}/nvidia/cu13" for p in sys.path),
    ]
    usual = [["nvcc"], *([f"{home}/bin/nvcc"] for home in homes if home)]
    for program, *rest in [chosen] if chosen else usual:
        if path := shutil.which(program):
            return [os.path.abspath(path), *rest]
    raise BuildError(
        "Opsmith needs nvcc for this, but it was not found. Install the CUDA toolkit "
        f"(`{extra_command('nvcc')}` will do), or set CUDACXX to its path."
    )


def cuda_folders() -> tuple[list[str], list[str]]:
    """Those of the toolkit's headers, and of its libraries."""
    program = nvcc()[0]
    with suppress(OSError):
        return _cuda_folders(program, os.stat(program).st_mtime_ns)
    raise BuildError(f"{program} cannot be run")


@cache
def _cuda_folders(program: str, changed: int) -> tuple[list[str], list[str]]:
    """nvcc may be a script, anywhere, so it is asked. Loading a built module must not run it."""

    def ask() -> bytes:
        command = [program, "--dryrun", "-c", "any.cu"]
        return subprocess.run(command, capture_output=True, check=False).stderr

    key = hashlib.sha256(f"nvcc {program} {changed}".encode(errors="replace")).hexdigest()
    said = os.fsdecode(cached(key, "nvcc's folders", ask))
    headers, libraries = (
        list(dict.fromkeys(re.findall(rf'"-{flag}([^"]+)"', said))) for flag in "IL"
    )
    # NVIDIA's wheels have lib where their nvcc says lib64.
    return headers, [*libraries, *(folder.removesuffix("64") for folder in libraries)]


def _ninja() -> str:
    import ninja

    if found := shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja"):
        return found
    raise BuildError(f"ninja was not found. Install it with `{pip_command('ninja')}`.")


def run_commands(commands: list[list[str]], scratch: Path, working_folder: Path) -> None:
    """Run them side by side. What the k-th prints is left in `scratch`, in k.out."""
    rules = ["rule run", "  command = $line"]
    for k, command in enumerate(commands):
        output, errors = (shlex.quote(str(scratch / f"{k}.{kind}")) for kind in ("out", "err"))
        line = (
            f"cd {shlex.quote(str(working_folder))} && {shlex.join(command)} >{output} 2>{errors}"
        )
        if found := re.search(r".{0,30}[\n\r\0].{0,30}", line):
            raise ValueError(f"a path or a flag cannot hold a line break or a zero: {found[0]!r}")
        rules += [f"build command{k}: run", f"  line = {line.replace('$', '$$')}"]
    (scratch / "build.ninja").write_bytes(os.fsencode("\n".join(rules) + "\n"))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([_ninja(), "--quiet"], cwd=scratch, **pipes) as process:  # type: ignore[call-overload]
        try:
            said, _ = process.communicate()
        except BaseException:
            process.send_signal(signal.SIGTERM)  # which ninja passes on to the compilers
            raise
    paths = [scratch / f"{k}.err" for k in range(len(commands))]
    messages = b"".join(path.read_bytes() for path in paths if path.exists())
    if process.returncode:
        raise BuildError((messages or said).decode(errors="replace").rstrip())
    if messages:  # warnings
        os.write(2, messages)


def read_dependencies(rule: Path) -> list[str]:
    """The files in the make rule that -MD wrote for the target `object`."""
    text = os.fsdecode(rule.read_bytes()).partition(":")[2].replace("\\\n", " ")
    names = re.findall(r"(?:\\[ \t]|[^ \t\n])+", text)
    return [re.sub(r"\\([ \t#:])|\$(\$)", r"\1\2", name) for name in names]
