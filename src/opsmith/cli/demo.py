"""`opsmith demo`. The build installs the files of examples/ beside this one."""

from __future__ import annotations

import ctypes
import importlib
import inspect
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
from ..runtime.timing import Sample, median_sample, take_sample

_EXAMPLES = ("add_one", "vector_addition", "mandelbrot", "matmul")
_SECONDS_OF_TIMING = 0.3
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # These are from glibc's <malloc.h>.


def _keep_freed_memory() -> None:
    """Makes malloc reuse large blocks as our pool does, so that NumPy gets warm memory too."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _timed(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Sample]:
    """Gives the result, and the median of the calls that follow a warm-up."""
    call = partial(function, *arguments)
    take_sample(call)
    samples = [take_sample(call)]
    while sum(sample.seconds for sample in samples) < _SECONDS_OF_TIMING:
        samples.append(take_sample(call))
    return call(), median_sample(samples)


def _milliseconds(sample: Sample) -> str:
    text = f"{1000 * sample.seconds:.1f} ms"
    return f"{text}\n{sample.faults:.0f} faults" if sample.is_faulting else text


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
    times = _milliseconds(ours), _milliseconds(theirs), f"{theirs.seconds / ours.seconds:.1f}x"
    table.add_row(name, size, verdict if is_right else f"WRONG: {verdict}", *times)
    return is_right


def run_demo(device_name: str) -> bool:
    """Whether every result was right."""
    _keep_freed_memory()
    console = Console(markup=False, highlight=False)
    device = find_device(device_name, "--device")
    threads = settings.thread_count()
    cpu = f"{driver.host_target().simd}, {threads} {'thread' if threads == 1 else 'threads'}"
    title = f"{device.gpu.description if device.gpu else cpu}, bounds checks on"
    caption = (
        "NumPy runs on the CPU, on one thread but for its BLAS. Both sides reuse freed memory."
    )
    table = Table("operator", "size", "result", title=title, caption=caption)
    for heading in ("Opsmith", "NumPy", "speed-up"):
        table.add_column(heading, justify="right")
    modules = {
        name: importlib.import_module(f"{__package__}.examples.{name}") for name in _EXAMPLES
    }
    verdicts = [_show(console, name, example, table, device) for name, example in modules.items()]
    console.print()
    console.print(table)
    return all(verdicts)
