"""Loads random source, and compiles it with random settings."""

import runpy
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from opsmith.tuning import Locality, Split
from support import gpus
from support.levels import LEVELS, compiling_for

TINY_LOCALITY = Locality(
    fewest_merged_bytes=0,
    fewest_rows=2,
    fewest_row_bytes=0,
    rows_in_a_piece=3,
    fewest_pieces=1,
    fewest_steps=1,
    fewest_bytes=0,
    share_of_cache=1e-6,
    pivots=3,
    rows_for_pivots=2,
    fewest_pivots=2,
)

# With these, tiny tensors take the paths that are meant for large ones.
AS_IF_LARGE = [
    {"least_iteration_cost": 3e4},
    {"tile_side": 9},
    {"split_adjacent": Split(64, 2), "split_apart": Split(64, 2), "split_granule": 3},
    {
        "sweep_narrowest": 9,
        "sweep_fewest_rows": 1,
        "sweep_fewest_columns": 2,
        "sweep_fewest_elements": 1,
    },
    {"most_serial_iterations": 0},
    {"most_blocks": 2, "most_partial_results": 3},
    {"private_bytes": 0},
    {"most_steps_between_merges": 2},
    {"streamed_bytes": 1},
    {"shortest_stream": 1},
    {"shortest_aligned_row": 2},
    {"locality": TINY_LOCALITY},
    {"locality": replace(TINY_LOCALITY, fewest_steps=2, share_of_cache=0.005, pivots=5)},
    {"fewest_gathered_terms": 5},
]


def load(case, folder, seed, names=None):
    path = Path(folder) / f"random_{seed}.py"
    path.write_text(case.source)
    return runpy.run_path(str(path), names)["operator"]


@contextmanager
def random_settings(random, device):
    """An instruction set or a kind of GPU code, and some lowered thresholds."""
    levels = list(LEVELS.values())
    level = random.choice([*levels, *levels[2:]])
    if device != "cpu":
        as_a_gpu, shares_short_loops = random.random() < 0.8, random.random() < 0.7
    lowered = {}
    for thresholds in AS_IF_LARGE:
        if random.random() < 0.5:
            lowered |= thresholds
    with ExitStack() as stack:
        stack.enter_context(compiling_for(replace(level, tuning=replace(level.tuning, **lowered))))
        if device != "cpu":
            stack.enter_context(gpus.calling_on(device, as_a_gpu, shares_short_loops, **lowered))
        yield
