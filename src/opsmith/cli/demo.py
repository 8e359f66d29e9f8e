"""`opsmith demo`. The build installs the files of examples/ beside this one."""

from __future__ import annotations

import ctypes
import importlib
import inspect
import re
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table

from ..compiler import driver, settings
from ..runtime.devices import Device, find_device
from ..runtime.stream import Stream
from ..runtime.tensor import tensor
from ..runtime.timing import Sample, median_sample, take_sample
from .wrapping import wrapped

_EXAMPLES = {
    "add_one": "loop",
    "vector_addition": "loop",
    "mandelbrot": "loop",
    "matmul": "product",
    "heat": "NumPy",
    "gravity": "gradient",
}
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


def _source(example: ModuleType) -> str:
    """Each example has its operator first, and then its reference."""
    text = inspect.getsource(example)
    return re.split(r"\n(?:def )?reference\b", text[text.index("@om.") :])[0].rstrip()


def _verdict(example: ModuleType, result: Any, expected: Any) -> tuple[bool, str]:
    """An example says how its result may differ from NumPy's. By default it may not."""
    if bound := getattr(example, "RELATIVE_ERROR", 0):
        error = np.max(np.abs(result - expected)) / np.max(np.abs(expected))
        return bool(error <= bound), f"error {error:.0e}" if error else "equal"
    differing = float(np.mean(result != expected))
    is_right = differing <= getattr(example, "SHARE_THAT_MAY_DIFFER", 0)
    return is_right, f"{1 - differing:.1%} equal" if differing else "equal"


def _show(console: Console, name: str, table: Table, device: Device) -> bool:
    example = importlib.import_module(f"{__package__}.examples.{name}")
    operator = getattr(example, name)
    console.rule(name)
    console.print(f"{example.__doc__}\n")
    console.print(Syntax(_source(example), "python", background_color="default", word_wrap=True))
    arguments = placed = example.large_arguments()
    lines = operator.explain(*arguments, device=device.name).splitlines()
    explanation = "\n".join(wrapped(line, indent=8, width=console.width) for line in lines)
    console.print(f"\n{explanation}\n", style="dim")
    if device.gpu:  # so that no copy is timed
        placed = tuple(tensor(a, device.name) if np.ndim(a) else a for a in arguments)
        operator = partial(operator, stream=Stream(device.name))
    np.asarray(operator(*placed))
    example.main()
    with console.status(f"Timing {name}"):
        result, ours = _timed(operator, placed)
    with console.status("Timing NumPy"):
        expected, theirs = _timed(example.reference, arguments)
    is_right, verdict = _verdict(example, np.asarray(result), expected)
    times = _milliseconds(ours), _milliseconds(theirs), f"{theirs.seconds / ours.seconds:.1f}x"
    table.add_row(name, _EXAMPLES[name], verdict if is_right else f"WRONG: {verdict}", *times)
    return is_right


def run_demo(device_name: str) -> bool:
    """Whether every result was right."""
    _keep_freed_memory()
    console = Console(markup=False, highlight=False)
    device = find_device(device_name, "--device")
    threads = settings.thread_count()
    cpu = f"{driver.host_target().simd}, {threads} {'thread' if threads == 1 else 'threads'}"
    title = f"{device.gpu.description if device.gpu else cpu}, bounds checks on"
    caption = "NumPy uses one thread, except in its BLAS. Both sides reuse freed memory."
    table = Table(title=title, caption=caption, box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in "Example", "Kind", "Against NumPy":
        table.add_column(heading, overflow="fold")
    for heading in "Opsmith", "NumPy", "Speed-up":
        table.add_column(heading, justify="right", overflow="fold")
    verdicts = [_show(console, name, table, device) for name in _EXAMPLES]
    console.print()
    console.print(table)
    return all(verdicts)
