"""Transformations from IR to IR. Each back end's `schedule` lists the ones that it runs.

A pass takes a program whose pool is active, and changes it in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..ir.nodes import Program
from .constants import propagate_constants
from .dead_code import remove_dead_code
from .hoist import hoist_checks
from .prove import remove_proved_checks


class Pass(NamedTuple):
    name: str
    run: Callable[[Program], None]


# These come first on every target.
CHECK_PASSES = (
    Pass("constants", propagate_constants),
    Pass("dead_code", remove_dead_code),
    Pass("prove", remove_proved_checks),
    Pass("hoist", hoist_checks),
    Pass("dead_code", remove_dead_code),
)


def run_passes(program: Program, passes: Iterable[Pass]) -> Iterator[str]:
    """Runs them one by one, and yields each one's name after it."""
    for name, run in passes:
        with program.pool.active():
            run(program)
        yield name
