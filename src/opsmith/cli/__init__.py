"""The `opsmith` command."""

from __future__ import annotations

import io
import platform
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from .. import __version__, _native
from ..backends.cpu.target import TARGETS
from ..compiler import cache, driver, host, settings
from ..language.errors import CompileError
from ..runtime.devices import describe_gpus
from ..runtime.installed import INCLUDE
from ..runtime.os_text import from_os
from . import profiling
from .demo import run_demo
from .wrapping import wrapped

app = typer.Typer(
    help="Write tensor operators as plain Python loops, and run them at SIMD, multi-core speed.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
cache_app = typer.Typer(help="Manage the cache of compiled operators.", no_args_is_help=True)
app.add_typer(cache_app, name="cache")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"opsmith {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    device: Annotated[str, typer.Option(help="cpu, auto, cuda[:n] or opencl[:n].")] = "cpu",
) -> None:
    """Compile loops, a product, NumPy code and a gradient, check them and time them."""
    if not run_demo(device):
        raise typer.Exit(1)


def _summary(files: dict[Path, int]) -> str:
    noun = "entry" if len(files) == 1 else "entries"
    return f"{len(files)} {noun}, {sum(files.values()) / 2**20:.1f} MiB"


@app.command()
def info() -> None:
    """Show the CPU's features, the devices, the threads and the cache."""
    target = driver.host_target()
    present = filter(find_spec, ("numpy", "llvmlite"))  # GPUs need no llvmlite
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in present)
    used = _summary(cache.entries())
    rows = {
        "opsmith": f"{__version__} (Python {platform.python_version()}, {libraries})",
        "cpu": host.cpu_name(),
        "features": " ".join(host.cpu_features()),
        "code": f"{target.simd} ({target.name}), {target.vector_bits // 32} float32 lanes",
        **dict(describe_gpus()),
        "threads": settings.thread_count(),
        "cache": f"{settings.cache_folder()} ({used} of {cache.MAX_BYTES >> 20} MiB)",
        "headers": INCLUDE,
        "memory": f"up to {_native.MAX_RETAINED_BYTES >> 20} MiB of freed results are reused",
    }
    for name, value in rows.items():
        print(wrapped(f"{name:9} {value}", indent=10))


@app.command()
def build(
    folder: Annotated[Path, typer.Argument(help="Python and C++ operators, with their helpers.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, NAME.opspkg.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="As in NAME::operator. By default, the folder's.")
    ] = None,
    compile: Annotated[
        list[str] | None,
        typer.Option(help="A call to compile into it, such as 'add_one(float32[:, :])'."),
    ] = None,
) -> None:
    """Check a folder of operators, and make a package of it."""
    from ..graph.package_build import build_package

    print(build_package(folder, output, name and from_os(name), list(map(from_os, compile or []))))


@app.command()
def export(
    source: Annotated[str, typer.Argument(help="A Python file, or the name of a module.")],
    specialisations: Annotated[
        list[str], typer.Argument(help="Calls such as 'softmax(float32[:, :], dim=1)'.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    name: Annotated[
        str | None, typer.Option(help="Names the files and starts each C function's name.")
    ] = None,
    cpu: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(TARGETS)}. By default, this machine's.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Also link a library.")] = False,
) -> None:
    """Write operators as an object file and a C header, to run without Python."""
    from ..extensions.export import export as write

    for path in write(source, list(map(from_os, specialisations)), output, name, cpu, shared):
        typer.echo(bytes(path))


app.command(context_settings=profiling.PASSES_FLAGS_ON)(profiling.profile)
app.command(context_settings=profiling.PASSES_FLAGS_ON)(profiling.simulate)
app.command()(profiling.report)
app.command()(profiling.diff)


@cache_app.command()
def clear() -> None:
    """Delete compiled code and tuning choices. They are made again when needed."""
    print(f"Deleted {_summary(cache.clear())} from {settings.cache_folder()}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as Python sets up stderr
    try:
        app()
    except (OSError, ValueError, TypeError, SyntaxError, RuntimeError, CompileError) as error:
        sys.exit(f"opsmith: {error}")
