"""`opsmith demo`. The build installs the files of examples/ beside this one."""

from __future__ import annotations

import importlib
import inspect
import statistics
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table

from ..compiler import driver, settings
from ..runtime.devices import Device, find_device
from ..runtime.stream import Stream
from ..runtime.tensor import tensor
from ..runtime.timing import wait_for_devices

_EXAMPLES = ("add_one", "vector_addition", "mandelbrot")
_SECONDS_OF_TIMING = 0.3


def _timed(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, float]:
    """The result, and the median time in milliseconds."""
    times: list[float] = []
    while sum(times) < _SECONDS_OF_TIMING:
        started = time.perf_counter()
        result = function(*arguments)
        wait_for_devices()
        times.append(time.perf_counter() - started)
    return result, 1000 * statistics.median(times)


def _show(console: Console, name: str, example: ModuleType, table: Table, device: Device) -> bool:
    operator = getattr(example, name)
    console.rule(name)
    console.print(
        Syntax(inspect.getsource(operator).rstrip(), "python", background_color="default")
    )
    with console.status(f"Compiling {name}"):
        arguments = placed = example.large_arguments()
        if device.gpu:  # so that no copy is timed
            placed = tuple(tensor(a, device.name) if np.ndim(a) else a for a in arguments)
            operator = partial(operator, stream=Stream(device.name))
        explanation = getattr(example, name).explain(*arguments, device=device.name)
        np.asarray(operator(*placed))
    console.print(f"\n{explanation}\n", style="dim")
    example.main()
    with console.status(f"Timing {name}"):
        result, ours = _timed(operator, placed)
    with console.status("Timing NumPy"):
        expected, theirs = _timed(example.reference, arguments)
    differing = float(np.mean(np.asarray(result) != expected))
    is_right = differing <= getattr(example, "SHARE_THAT_MAY_DIFFER", 0)
    verdict = f"{1 - differing:.1%} equal" if differing else "equal"
    size = " x ".join(map(str, result.shape))
    times = f"{ours:.1f} ms", f"{theirs:.1f} ms", f"{theirs / ours:.1f}x"
    table.add_row(name, size, verdict if is_right else f"WRONG: {verdict}", *times)
    return is_right


def run_demo(device_name: str) -> bool:
    """Whether every result was right."""
    console = Console(markup=False, highlight=False)
    device = find_device(device_name, "--device")
    cpu = f"{driver.host_target().simd}, {settings.thread_count()} threads"
    title = f"{device.gpu.description if device.gpu else cpu}, bounds checks on"
    table = Table("operator", "size", "result", title=title)
    for heading in ("Opsmith", "NumPy", "speed-up"):
        table.add_column(heading, justify="right")
    modules = {
        name: importlib.import_module(f"{__package__}.examples.{name}") for name in _EXAMPLES
    }
    verdicts = [_show(console, name, example, table, device) for name, example in modules.items()]
    console.print()
    console.print(table)
    return all(verdicts)
