"""The programs that build C++, and what they say."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path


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
        "(`pip install 'cuda-toolkit[nvcc,cudart,cccl]'` will do), or set CUDACXX to its path."
    )


def _ninja() -> str:
    import ninja

    if found := shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja"):
        return found
    raise BuildError("ninja was not found. Install it with `pip install ninja`.")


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
    text = os.fsdecode(rule.read_bytes()).removeprefix("object:").replace("\\\n", " ")
    names = re.findall(r"(?:\\[ \t]|[^ \t\n])+", text)
    return [re.sub(r"\\([ \t#:])|\$(\$)", r"\1\2", name) for name in names]
