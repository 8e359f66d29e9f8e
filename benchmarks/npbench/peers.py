"""Times one kernel's variants for one peer, in a process of their own, and prints them as JSON.

Usage: python -m benchmarks.npbench.peers FOLDER NAME PRESET FAMILY [VARIANT]
What they compile is kept in build/npbench. A variant that fails or disagrees is left out.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .suite import Kernel, best_time, run

BUILT = Path(__file__).parents[2] / "build" / "npbench"
Prepared = tuple[Callable[..., Any], list[Any]]


def _numba(kernel: Kernel, source: Path, values: dict[str, Any]) -> Prepared:
    os.environ["NUMBA_CACHE_DIR"] = str(BUILT / "numba")
    function = kernel.function(source)
    if "_numba_n" in source.stem:  # Object mode cannot be cached.
        function.enable_caching()
    return function, kernel.arguments(values)


def _jax(kernel: Kernel, source: Path, values: dict[str, Any]) -> Prepared:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_compilation_cache_dir", str(BUILT / "jax"))
    function, given = kernel.function(source), kernel.arguments(values)
    arguments = [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in given]
    # JAX writes to none of them, so every call can have the same ones.
    return lambda: jax.block_until_ready(function(*arguments)), []


def _pythran(kernel: Kernel, source: Path, values: dict[str, Any]) -> Prepared:
    built = BUILT / "pythran" / f"{source.stem}.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        flags = "-DUSE_XSIMD -fopenmp -march=native -O3 --config compiler.blas=openblas".split()
        command = [sys.executable, "-m", "pythran.run", str(source), "-o", str(built), *flags]
        subprocess.run(command, check=True, stdout=sys.stderr)
    sys.path.append(str(built.parent))
    return getattr(import_module(source.stem), kernel.info["func_name"]), kernel.arguments(values)


def _dace(kernel: Kernel, source: Path, values: dict[str, Any]) -> Prepared:
    import dace
    from dace.sdfg.utils import load_precompiled_sdfg
    from dace.transformation.auto.auto_optimize import auto_optimize

    folder = BUILT / "dace" / source.stem
    if not list(folder.glob("build/*.so")):
        dace.Config.set("library", "blas", "default_implementation", value="OpenBLAS")
        program = kernel.function(source.resolve())
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(folder):  # DaCe leaves a graph that fails in the current folder.
            graph = auto_optimize(program.to_sdfg(simplify=True), dace.DeviceType.CPU)
            graph.build_folder = str(folder)
            graph.compile()
    compiled, names = load_precompiled_sdfg(str(folder)), kernel.info["input_args"]
    sizes = {name: values[name] for name in kernel.info["parameters"]["S"]}

    def function(*arguments: Any) -> Any:
        return compiled(**sizes | dict(zip(names, arguments, strict=True)))

    return function, kernel.arguments(values)


FAMILIES = {"numba": _numba, "jax": _jax, "pythran": _pythran, "dace": _dace}


def _agrees(kernel: Kernel, given: list[Any], expected: list[Any], got: list[Any]) -> bool:
    """JAX's variants return what the others write, so each result may be anywhere."""
    results, arguments = expected[: -len(given)], expected[-len(given) :]
    written = [new for old, new in zip(given, arguments, strict=True) if np.any(old != new)]
    found = [np.asarray(x) for x in got if x is not None]
    return all(
        any(x.size == np.size(want) and kernel.is_close(np.ravel(want), x.ravel()) for x in found)
        for want in [*results, *written]
        if want is not None
    )


def main(folder: str, name: str, preset: str, family: str, only: str = "") -> None:
    kernel, times = Kernel(Path(folder), name), {}
    values = kernel.values(preset)
    expected = run(kernel.function(), kernel.arguments(values))[1]
    for source in kernel.variants(family):
        variant = family + source.stem.partition(f"_{family}")[2]
        try:
            if only in ("", variant):
                prepared = FAMILIES[family](kernel, source, values)
                if _agrees(kernel, kernel.arguments(values), expected, run(*prepared)[1]):
                    times[variant] = best_time(*prepared)
        except Exception:
            traceback.print_exc()
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
