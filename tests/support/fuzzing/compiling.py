"""Loads random source, and compiles it with random settings."""

import runpy
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from opsmith.backends.cpu import emit, foreach, memory, sweeps
from opsmith.backends.gpu import emit as gpu_emit
from opsmith.backends.gpu import launches, loops
from opsmith.ir import expr, types
from opsmith.passes import split, tile
from support import gpus
from support.levels import LEVELS, compiling_for

# With these, tiny tensors take the paths that are meant for large ones.
AS_IF_LARGE = [
    (foreach, {"_work": lambda *_: expr.const(3e4, types.F64)}),
    (tile, {"_SIDE": 9, "_SIDE_ON_GPU": 9}),
    (
        split,
        dict.fromkeys(["_ON_CPU", "_FOR_BLOCKS", "_FOR_THREADS"], (64, 2)) | {"_WHOLE_VECTORS": 3},
    ),
    (sweeps, {"_NARROWEST": 9, "_LEAST_ROWS": 1, "_LEAST_COLUMNS": 2, "_LEAST_ELEMENTS": 1}),
    (gpu_emit, {"_FEW_ITERATIONS": 0}),
    (launches, {"_MOST_BLOCKS": 2, "_MOST_PARTIALS": 3}),
    (launches, {"MAX_PRIVATE_BYTES": 0}),
    (loops, {"_MOST_STEPS": 2}),
    (emit, {"STREAMED_BYTES": 1}),
    (memory, {"_SHORTEST_STREAM": 1}),
]


def load(case, folder, seed, names=None):
    path = Path(folder) / f"random_{seed}.py"
    path.write_text(case.source)
    return runpy.run_path(str(path), names)["operator"]


@contextmanager
def random_settings(random, device):
    """An instruction set or a kind of GPU code, and some lowered thresholds."""
    levels = list(LEVELS.values())
    with ExitStack() as patches:
        patches.enter_context(compiling_for(random.choice([*levels, *levels[2:]])))
        if device != "cpu":
            as_a_gpu, shares_short_loops = random.random() < 0.8, random.random() < 0.7
            patches.enter_context(gpus.calling_on(device, as_a_gpu, shares_short_loops))
        for module, values in AS_IF_LARGE:
            if random.random() < 0.5:
                patches.enter_context(mock.patch.multiple(module, **values))
        yield
