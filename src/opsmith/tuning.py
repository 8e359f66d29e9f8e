"""The thresholds by which scheduling chooses between the forms of a loop.

Each target carries one record. A threshold changes speed, and at most the order of a float sum, so
the fuzzer lowers them to send tiny tensors down the paths that are meant for large ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Split(NamedTuple):
    """When a reduction is cut into pieces that threads can share."""

    most_results: int
    fewest_terms: int


_SPLIT_ON_CPU = Split(64, 1 << 15)


@dataclass(frozen=True)
class Tuning:
    """The defaults suit a CPU."""

    tile_side: int = 64
    tile_padding: int = 0  # after each row of a tile's copy

    split_adjacent: Split = _SPLIT_ON_CPU  # if the terms are adjacent in memory
    split_apart: Split = _SPLIT_ON_CPU  # if the results' terms are adjacent instead
    split_granule: int = 64  # A piece's length is a multiple of this, so that vectors are full.

    # Only a CPU uses these.
    sweep_fewest_rows: int = 16
    sweep_fewest_columns: int = 256
    sweep_fewest_elements: int = 1 << 19
    sweep_narrowest: int = 64
    streamed_bytes: int = 32 << 20  # The next operator may find a smaller result in the L3 cache.
    shortest_stream: int = 1024  # The ends of a run share cache lines with other stores.
    least_iteration_cost: float = 0  # in instructions, when the threads' shares are cut

    # Only a GPU uses these.
    most_serial_iterations: int = 16  # One thread runs them sooner than a launch of their own.
    shortest_shared_loop: int = 32  # among the threads of a block
    most_blocks: int = 1 << 22
    most_partial_results: int = 1024
    most_steps_between_merges: int = 256  # so that a position within them fits 32 bits
    private_bytes: int = 4096  # of local arrays, which a driver reserves for every possible thread


# The padding puts a tile's column in every bank of shared memory. A result has a block of threads
# if its terms are adjacent, and otherwise one thread.
GPU_TUNING = Tuning(
    tile_side=32,
    tile_padding=1,
    split_adjacent=Split(128, 1 << 16),
    split_apart=Split(1 << 14, 1 << 10),
)
