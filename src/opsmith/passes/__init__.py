"""Transformations of the IR that suit every target, and their order."""

from __future__ import annotations

from ..ir.nodes import Program
from ..ir.verifier import verify
from .collapse import collapse_axes
from .constants import propagate_constants
from .dead_code import remove_dead_code
from .fuse import fuse_multiply_add
from .hoist import hoist_checks
from .nests import merge_nests, order_axes
from .prove import remove_proved_checks
from .scalarise import scalarise_vectors
from .split import split_reductions
from .tile import tile_loops

PASSES = (
    propagate_constants,
    remove_dead_code,
    remove_proved_checks,
    hoist_checks,
    remove_dead_code,
    scalarise_vectors,
    merge_nests,
    order_axes,
    tile_loops,
    collapse_axes,
    fuse_multiply_add,
    split_reductions,
)


def optimise(program: Program, verifying: bool = False) -> None:
    with program.pool.active():
        for transform in PASSES:
            transform(program)
            if verifying:
                verify(program, program.body)
