"""Reads the suite's kernels, and times them. The peers' own environments import this too."""

from __future__ import annotations

import copy
import json
import runpy
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np


@dataclass
class Kernel:
    folder: Path
    name: str

    def __post_init__(self) -> None:
        text = (self.folder / "bench_info" / f"{self.name}.json").read_text()
        self.info: dict[str, Any] = json.loads(text)["benchmark"]
        self.home = self.folder / "npbench" / "benchmarks" / self.info["relative_path"]

    def variants(self, family: str) -> list[Path]:
        return sorted(self.home.glob(f"{self.info['module_name']}_{family}*.py"))

    def function(self, source: Path | None = None) -> Any:
        """The one in that file, or else NumPy's. It leaves no bytecode in the suite's folder."""
        source = source or self.variants("numpy")[0]
        module = sys.modules[source.stem] = ModuleType(source.stem)
        module.__file__ = str(source)
        exec(compile(source.read_text(), source, "exec", dont_inherit=True), vars(module))
        return getattr(module, self.info["func_name"])

    def values(self, preset: str) -> dict[str, Any]:
        """The sizes, and the data made from them."""
        values = dict(self.info["parameters"][preset])
        if init := self.info.get("init"):
            make = runpy.run_path(self.home / f"{self.info['module_name']}.py")[init["func_name"]]
            made, names = make(*(values[name] for name in init["input_args"])), init["output_args"]
            values.update(zip(names, made if names[1:] else [made], strict=True))
        return values

    def arguments(self, values: dict[str, Any]) -> list[Any]:
        return [values[name] for name in self.info["input_args"]]

    def is_close(self, want: Any, have: Any) -> bool:
        """By the suite's tolerances."""
        if np.allclose(want, have, self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)):
            return True
        error = np.linalg.norm(want - have) / np.linalg.norm(want)
        return bool(error < self.info.get("norm_error", 1e-5))


def run(function: Callable[..., Any], arguments: list[Any]) -> tuple[float, list[Any]]:
    """Its time on fresh arguments, and its results followed by those."""
    own = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*own)
    elapsed = time.perf_counter() - start
    return elapsed, [*(result if isinstance(result, tuple) else [result]), *own]


def best_time(function: Callable[..., Any], arguments: list[Any]) -> float:
    time.sleep(0.15)  # The other side's threads spin for a while.
    times = [run(function, arguments)[0]]
    while sum(times) < 0.1 and len(times) < 5:
        times.append(run(function, arguments)[0])
    return min(times)
